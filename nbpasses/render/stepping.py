"""Displays of a stepper: where it is, the arena's bytes, and one tensor."""

import numpy as np
from markupsafe import Markup

from nbpasses.debug.comparison import tolerance_for
from nbpasses.debug.stepper import Stepper
from nbpasses.errors import InputError
from nbpasses.ir import Node, Value
from nbpasses.plan.paths import OpPath, ops_by_path
from nbpasses.plan.poolmap import MapStep
from nbpasses.render import markup
from nbpasses.render.axes import Scale, marks
from nbpasses.render.markup import code, tag
from nbpasses.render.pool_map import BUFFER_LIMIT, buffer_style
from nbpasses.render.runs import outputs_verdict
from nbpasses.render.svg import Picture, label, rectangle
from nbpasses.render.tensors import heat_image, heat_map, statistics, typical_magnitude

_STRIP = 24


def position_text(stepper: Stepper) -> str:
    if stepper.current is None:
        return "not started"
    step = stepper.plan.map.steps[stepper.current.step]
    call = f"Call {stepper.position:,}, step {step.index}: {markup.clip(step.name)} ({step.label})"
    remarks = ["in place"] * step.in_place + ["finished"] * stepper.done
    return ", ".join([call, *map(markup.clip, stepper.where), *remarks])


def arena_picture(stepper: Stepper, width: int = 860) -> Picture:
    """The arena's own bytes read as floats, under what was just written and over what is live."""
    plan = stepper.plan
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


def written_value(node: Node, step: MapStep | None) -> Value:
    """The largest that a step of the op writes. A copy may write one of the op's operands."""
    names = step.results if step else ()
    written = [value for value in (*node.outputs, *node.inputs) if value.name in names]
    results = [value for value in written if value in node.outputs]
    return max(results or written or node.outputs, key=lambda value: value.nbytes)


def tensor_view(
    stepper: Stepper, value: Value, region: OpPath, width: int, check: bool
) -> tuple[Markup, Picture | None]:
    """The facts of what the arena now holds of a value, and its heat map.

    `region` is the path of the loop body or branch that has the value; () is the main graph.
    """
    if region and region != stepper.region:
        absent = f"`{value.name}` is shown while the ops beside it in `{region[-2]}` run."
        return markup.note(markup.prose(absent)), None
    if (snapshot := stepper.tensor(value.name, in_region=bool(region))) is None:
        return markup.note(markup.prose(f"`{value.name}` is not in memory now.")), None
    array, shape = snapshot.array, value.dims if value.is_static else snapshot.array.shape
    held = markup.shape_text(array.shape)
    held += f" of {markup.shape_text(shape)}" if array.shape != shape else ""
    rows = [("value", code(value.name, 26)), ("holds", held), *statistics(array)]
    verdict = _verdict(stepper, value, region) if check else None
    facts = markup.join([markup.properties(rows), verdict])
    return facts, heat_map(array, snapshot.index, shape, width)


def _verdict(stepper: Stepper, value: Value, region: OpPath) -> Markup:
    if region:
        return markup.note(markup.prose(f"Not checked until `{region[0]}` ends."))
    try:
        errors = {value.name: stepper.check(value.name)}
        return tag("div", outputs_verdict(errors, tolerance_for(stepper.plan.graph)))
    except InputError as error:
        return markup.note("Not checked: ", markup.prose(str(error)), ".")


def stepper_html(stepper: Stepper) -> Markup:
    plan, parts = stepper.plan, []
    if stepper.current is not None:
        parts.append(tag("div", arena_picture(stepper).image(), style="margin-top:6px"))
        step = plan.map.steps[stepper.current.step]
        if node := ops_by_path(plan.graph).get(step.path):
            value = written_value(node, step)
            facts, picture = tensor_view(stepper, value, stepper.region, 570, check=False)
            parts.append(markup.columns(facts, picture.image() if picture else None))
    return markup.card("Stepper", [position_text(stepper)], parts)
