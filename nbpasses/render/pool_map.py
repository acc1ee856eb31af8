"""The arena as address against time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from markupsafe import Markup

from nbpasses.plan.paths import path_text
from nbpasses.plan.plan import Plan
from nbpasses.plan.poolmap import MapBuffer, MapLoop, MapStep, PoolMap
from nbpasses.render.axes import Scale, marks, rules
from nbpasses.render.markup import clip, counted, join, tag
from nbpasses.render.svg import Picture, label, legend, line, rectangle, text_width
from nbpasses.units import format_bytes

#: Of more buffers than this, those that cover the least are left out until the view is narrowed.
BUFFER_LIMIT = 700
_LOOP_ROW = 16
_KINDS = {"hue0": "tensor", "hue3": "shared tensor", "hue1": "ring", "hue2": "scratch"}


def buffer_style(buffer: MapBuffer) -> str:
    shared = "hue3" if len(buffer.values) > 1 else "hue0"
    return {"ring": "hue1", "scratch": "hue2"}.get(buffer.kind, shared)


def same_scale(plans: Sequence[Plan]) -> bool:
    """Plans share an address axis, unless that would flatten one of them out of sight."""
    sizes = [plan.arena_bytes for plan in plans]
    return max(sizes) <= 12 * min(sizes)


def writer_of(pool: PoolMap, buffer: MapBuffer) -> MapStep:
    steps = (pool.steps[index] for index in range(buffer.first, buffer.last + 1))
    return next((step for step in steps if buffer.index in step.writes), pool.steps[buffer.first])


def buffer_text(pool: PoolMap, buffer: MapBuffer) -> str:
    ring = f", a ring of {buffer.rows} of {buffer.full_rows} rows" if buffer.kind == "ring" else ""
    first, last = (clip(pool.steps[step].name, 40) for step in (buffer.first, buffer.last))
    lines = [
        clip(buffer.name, 60),
        f"{format_bytes(buffer.size)} at {format_bytes(buffer.offset)}{ring}",
        f"live from {first} to {last}",
    ]
    if buffer.takes_over is not None:
        lines.append(f"written over {clip(pool.buffers[buffer.takes_over].name, 40)}")
    if len(buffer.values) > 1:
        lines.append(f"holds {clip(', '.join(buffer.values), 90)}")
    return "\n".join(lines)


def pool_picture(
    plan: Plan,
    width: int = 860,
    height: int = 290,
    *,
    window: tuple[int, int] | None = None,
    beside: Sequence[Plan] = (),
    tips: bool = False,
) -> Picture:
    """`window` is a range of steps, and `beside` the plans with which to share the address axis."""
    pool = plan.map
    start, stop = window or (0, max(1, len(pool.steps)))
    buffers = [buffer for buffer in pool.buffers if buffer.first < stop and buffer.last >= start]
    loops = _stacked([loop for loop in pool.loops if loop.first < stop and loop.last >= start])
    highest = max((b.offset + b.size for b in buffers), default=0) if window else plan.arena_bytes
    shown = sorted(buffers, key=lambda b: -b.size * (b.last - b.first + 1))[:BUFFER_LIMIT]
    # Pictures that stand together get the same margins, so that their scales are equal.
    all_loops = loops + [entry for other in beside for entry in _stacked(other.map.loops)]
    all_buffers = shown + [buffer for other in beside for buffer in other.map.buffers]
    key = legend(
        _meanings(plan, all_buffers, bool(all_loops), len(buffers) - len(shown)), width - 52
    )
    loop_rows = 1 + max((row for _, row in all_loops), default=-1)
    plans = [plan, *beside]
    top = max(other.arena_bytes for other in plans) if beside and same_scale(plans) else 0
    x = Scale(start, stop, 62, width - 10)
    y = Scale(0, max(top, highest, 1), height - key.height - 22, 18 + _LOOP_ROW * loop_rows)
    heirs = {buffer.takes_over: buffer for buffer in buffers}
    # The widget reads the time axis from this rectangle.
    plot = rectangle(x.start, y.stop, x.stop - x.start, y.start - y.stop, class_="plot")
    parts = [
        tag("g", plot, class_="timeline", data_start=start, data_stop=stop),
        rules(y.byte_ticks(32), x, y),
        marks(_step_ticks(pool, x), x, y),
        label("step", x.start - 14, y.start + 14, "small end"),
        [_loop(loop, row, x, y, tips) for loop, row in loops],
        [_buffer(pool, buffer, x, y, tips) for buffer in sorted(shown, key=lambda b: b.index)],
        _overlay(plan, x, y),
        [_caption(_clear_part(pool, buffer, heirs), x, y) for buffer in shown],
        tag("g", key.body, transform=f"translate(52 {height - key.height})"),
    ]
    return Picture(width, height, join(parts), f"An arena of {plan.gaps.figure(plan.arena_bytes)}")


def _meanings(
    plan: Plan, shown: Sequence[MapBuffer], loops: bool, left_out: int
) -> list[tuple[str, str]]:
    styles = set(map(buffer_style, shown))
    entries = [(style, meaning) for style, meaning in _KINDS.items() if style in styles]
    entries += [("heat0", "loop or branch")] * loops
    entries += [("blank", "a slope: written over as it is used up")] * any(b.shared for b in shown)
    entries += [
        ("curve", "live bytes"),
        ("curve bound", f"bound {plan.gaps.figure(plan.bound_bytes)}"),
    ]
    return entries + [("blank", f"{counted(left_out, 'small buffer')} not drawn")] * bool(left_out)


def _stacked(loops: Sequence[MapLoop]) -> list[tuple[MapLoop, int]]:
    """Each loop with the number of loops around it."""
    around: list[MapLoop] = []
    stacked = []
    for loop in loops:
        around = [outer for outer in around if outer.last >= loop.last]
        stacked.append((loop, min(len(around), 2)))
        around.append(loop)
    return stacked[:BUFFER_LIMIT]


def _loop(loop: MapLoop, row: int, x: Scale, y: Scale, tips: bool) -> Markup:
    left, right, top = x(loop.first), x(loop.last + 1), 16 + row * _LOOP_ROW
    wordings = (clip(loop.note, 60), f"×{loop.iterations}" if loop.iterations else loop.kind)
    text = next((text for text in wordings if text_width(text, 10.5) < right - left), None)
    return tag(
        "g",
        tag("title", wordings[0]) if tips else None,
        rectangle(left + 0.5, top, max(1, right - left - 1), _LOOP_ROW - 3, rx=3),
        label(text, (left + right) / 2, top + 10, "small middle") if text else None,
        class_="loop",
    )


def _place(buffer: MapBuffer, x: Scale, y: Scale) -> tuple[float, float, float, float]:
    left, top = x(buffer.first), y(buffer.offset + buffer.size)
    return left, top, max(1, x(buffer.last + 1) - left), max(1, y(buffer.offset) - top)


def _outline(pool: PoolMap, buffer: MapBuffer, x: Scale, y: Scale) -> Markup:
    """A buffer that takes over another grows into it, along a slope."""
    left, top, width, height = _place(buffer, x, y)
    if buffer.takes_over is None:
        return rectangle(left, top, width, height)
    old, right, bottom = pool.buffers[buffer.takes_over], left + width, top + height
    slope = [(left, y(old.offset)), (x(old.last + 1), top)]
    corners = [(left, bottom), *slope, (right, top), (right, bottom)]
    return tag("polygon", points=" ".join(f"{a:.1f},{b:.1f}" for a, b in corners))


def _buffer(pool: PoolMap, buffer: MapBuffer, x: Scale, y: Scale, tips: bool) -> Markup:
    return tag(
        "g",
        tag("title", buffer_text(pool, buffer)) if tips else None,
        _outline(pool, buffer, x, y),
        class_=f"buffer {buffer_style(buffer)}",
        data_buffer=buffer.index if tips else None,
        data_op=clip(path_text(writer_of(pool, buffer).path)) if tips else None,
    )


def _clear_part(
    pool: PoolMap, buffer: MapBuffer, heirs: Mapping[int | None, MapBuffer]
) -> MapBuffer:
    """Without the half of each slope in which another buffer lies across its middle."""
    first, last, heir = buffer.first, buffer.last, heirs.get(buffer.index)
    if buffer.takes_over is not None:
        first = (first + pool.buffers[buffer.takes_over].last + 1) // 2
    if heir is not None and 2 * heir.shared > buffer.size:
        last = (heir.first + last + 1) // 2 - 1
    return replace(buffer, first=first, last=last)


def _caption(buffer: MapBuffer, x: Scale, y: Scale) -> Markup | None:
    """Drawn apart from the buffer, so that the live curve passes under it."""
    left, top, width, height = _place(buffer, x, y)
    whole = buffer.name.removesuffix("_output_0")  # PyTorch's exporter ends every name so.
    name, size = clip(whole, max(3, int(width / 6.5))), format_bytes(buffer.size)
    if height < 13 or (len(name) < min(9, len(whole))):
        return None
    lines = [name, size] if height >= 28 and text_width(size, 10.5) < width else [name]
    first = top + height / 2 + 10 - 6.5 * len(lines)
    labels = [
        label(text, left + width / 2, first + 13 * row, "small middle")
        for row, text in enumerate(lines)
    ]
    return tag("g", labels, class_=f"caption {buffer_style(buffer)}")


def _step_ticks(pool: PoolMap, x: Scale) -> list[tuple[float, str]]:
    """The steps' names where they have room, else numbers."""
    letters = int((x(x.low + 1) - x.start) / 7)
    steps = pool.steps[int(x.low) : int(x.high)]
    if letters >= 10 or all(len(step.name) <= letters for step in steps):
        return [(step.index + 0.5, clip(step.name, letters)) for step in steps]
    return [(at + 0.5, f"{at:g}") for at in x.ticks(70, least=1) if at < x.high]


def _overlay(plan: Plan, x: Scale, y: Scale) -> Markup:
    """The live curve, the bound and the peak."""
    pool, start, stop = plan.map, int(x.low), int(x.high)
    if not pool.buffers:
        return label("Nothing is kept in the arena.", (x.start + x.stop) / 2, 80, "middle")
    stride = max(1, (stop - start) // int(x.stop - x.start))
    curve = [
        f"V{y(max(pool.live[step : step + stride])):.1f}H{x(step + stride):.1f}"
        for step in range(start, stop, stride)
    ]
    parts = [tag("path", d=f"M{x.start} {y(pool.live[start]):.1f}{''.join(curve)}", class_="curve")]
    if plan.bound_bytes <= y.high:
        parts.append(line(x.start, y(plan.bound_bytes), x.stop, y(plan.bound_bytes), "curve bound"))
    if start <= pool.peak < stop:
        at, name = x(pool.peak + 0.5), clip(pool.steps[pool.peak].name, 28)
        parts.append(tag("path", d=f"M{at - 4:.1f} 5h8l-4 8Z", class_="peak"))
        leftward = at > (x.start + x.stop) / 2
        style = "small end" if leftward else "small"
        parts.append(label(f"peak, at {name}", at + (-8 if leftward else 8), 12, style))
    return tag("g", parts, class_="overlay")
