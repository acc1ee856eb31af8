"""Displays of a stepper: where it is, the arena's bytes, and one tensor."""

import numpy as np
from markupsafe import Markup

from nbpasses.errors import InputError
from nbpasses.ir import Value
from nbpasses.memory import Plan
from nbpasses.render import markup
from nbpasses.render.axes import Scale, marks
from nbpasses.render.markup import code, tag
from nbpasses.render.pool_map import BUFFER_LIMIT, buffer_style
from nbpasses.render.svg import Picture, label, rectangle
from nbpasses.render.tensors import heat_image, heat_map, statistics, typical_magnitude
from nbpasses.runtime.stepper import Stepper

#: The largest error, relative to the largest expected magnitude, that counts as agreement.
TOLERANCE = 1e-3
_STRIP = 24


def agreement(error: float) -> Markup:
    if error <= TOLERANCE:
        return tag("span", f"✓ matches the reference (error {error:.1g})", class_="agrees")
    return tag("b", f"✗ differs from the reference (error {error:.2g})", class_="differs")


def position_text(plan: Plan, stepper: Stepper) -> str:
    if stepper.current is None:
        return "not started"
    firing, step = stepper.current, plan.map.steps[stepper.current.step]
    parts = [
        f"Call {stepper.position:,}, step {step.index}: {markup.clip(step.name)} ({step.label})"
    ]
    if firing.item is not None:
        parts.append(f"slice {firing.item}")
    if firing.rows is not None:
        parts.append(f"rows {firing.rows[0]} to {firing.rows[1] - 1}")
    parts += ["in place"] * step.in_place + ["finished"] * stepper.done
    return ", ".join(parts)


def arena_picture(plan: Plan, stepper: Stepper, width: int = 860) -> Picture:
    """The arena's own bytes read as floats, under what was just written and over what is live."""
    x, y = Scale(0, plan.arena_bytes or 1, 62, width - 24), Scale(0, 1, 22 + _STRIP + 12, 0)
    columns, floats = int(x.stop - x.start), stepper.arena[: plan.arena_bytes // 4 * 4].view("f4")
    parts = [
        label(text, 56, top, "small end")
        for text, top in (("written", 14), ("arena", 34), ("live", 55))
    ]
    parts.append(rectangle(x.start, 18, columns, _STRIP, class_="tile"))
    if floats.size:
        cells = np.arange(columns // 2 * (_STRIP // 2))  # Each is two pixels square.
        sample = floats[cells * floats.size // cells.size].reshape(-1, _STRIP // 2).T
        parts.append(heat_image(sample, typical_magnitude(sample), x.start, 18, columns, _STRIP))

    def span(start: int, stop: int, top: int, style: str) -> Markup:
        return rectangle(x(start), top, max(1.5, x(stop) - x(start)), 8, class_=style)

    parts += [span(start, stop, 7, "dot hue7") for start, stop in stepper.written[:BUFFER_LIMIT]]
    at = stepper.current.step if stepper.current else -1
    live = [buffer for buffer in plan.map.buffers if buffer.first <= at <= buffer.last]
    parts += [
        span(b.offset, b.offset + b.size, 47, f"key {buffer_style(b)}") for b in live[:BUFFER_LIMIT]
    ]
    body = markup.join([parts, marks(x.byte_ticks(90), x, y)])
    return Picture(width, 78, body, "The bytes of the arena")


def tensor_view(
    stepper: Stepper, value: Value, width: int, check: bool
) -> tuple[Markup, Picture | None]:
    """The facts of what the arena now holds of a value, and its heat map."""
    snapshot = stepper.tensor(value.name)
    if snapshot is None:
        return markup.note(markup.prose(f"`{value.name}` is not in memory now.")), None
    array, shape = snapshot.array, value.dims if value.is_static else snapshot.array.shape
    held = markup.shape_text(array.shape)
    held += f" of {markup.shape_text(shape)}" if array.shape != shape else ""
    rows = [("value", code(value.name, 26)), ("holds", held), *statistics(array)]
    verdict = None
    if check:
        try:
            verdict = tag("div", agreement(stepper.check(value.name)))
        except InputError:
            verdict = markup.note("Values inside a branch or a loop are not checked.")
    facts = markup.join([markup.properties(rows), verdict])
    return facts, heat_map(array, snapshot.index, shape, width)


def stepper_html(stepper: Stepper) -> Markup:
    plan, parts = stepper.plan, []
    if stepper.current is not None:
        parts.append(tag("div", arena_picture(plan, stepper).image(), style="margin-top:6px"))
        name = plan.map.steps[stepper.current.step].name
        nodes = (node for block in plan.graph.walk() for node in block.nodes)
        if node := next((node for node in nodes if node.name == name), None):
            facts, picture = tensor_view(stepper, node.output, 570, check=False)
            parts.append(markup.columns(facts, picture.image() if picture else None))
    return markup.card("Stepper", [position_text(plan, stepper)], parts)
