"""Extend the proof of a plan with open sizes from its typical sizes to all that its guards admit.

The other modules compare expressions, so what they show holds wherever the guards do. Only the
tables of bands are numbers. A run with fewer rows cuts each band short, so it reads and writes some
of the same rows in the same order, provided that the conditions here hold.
"""

from collections import defaultdict

from nbpasses.errors import PlanError
from nbpasses.ir.sizes import SizeTrace, at_most_typical, is_open, typical
from nbpasses.ops import Reach
from nbpasses.ops.ramps import keeps_its_start
from nbpasses.plan.loops import Loop
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Kernel
from nbpasses.plan.tensors import Buffer, Rows


def check_ranges(plan: Plan, trace: SizeTrace) -> None:
    for step in plan.steps:
        if step.kernel not in (Kernel.REFERENCE, Kernel.COPY):  # Only these take empty tensors.
            for size in {size for tensor in step.inputs + step.outputs for size in tensor.shape}:
                if is_open(size) and not typical(size):
                    raise PlanError(f"`{step.node.name}` has a kernel, but an empty tensor")
                trace.require(size - min(typical(size), 1))
    for loop in plan.loops:
        for step in plan.steps[loop.first : loop.last + 1]:
            at_most_typical(step.rows)
        _check_scales(plan, loop)


def _check_scales(plan: Plan, loop: Loop) -> None:
    """All who share a buffer's rows in the loop must count them in the same proportion."""
    body = plan.steps[loop.first : loop.last + 1]
    written: dict[Buffer, list[Rows]] = defaultdict(list)
    for step in body:
        if rows := step.written_rows:
            written[step.output.buffer].append(rows)
    taken = {place.takes_over for place in plan.placements.values()}
    for step in body:
        uses = [*zip(step.inputs, step.reaches, strict=True)]
        uses += [(step.output, Reach(step.written_axis))] if step.written_axis is not None else []
        for tensor, reach in uses:
            if reach is None or not (tensor.buffer in written or tensor.buffer in taken):
                continue
            others = list(written.get(tensor.buffer, ()))
            if (place := plan.placements.get(tensor.buffer)) and place.ring:
                others.append(Rows(place.ring.span, place.ring.pitch, 0))
            # `hazards.py` refuses a use that meets a writer whose items have another span.
            pairs = [(tensor.rows_along(reach.axis, other.span), other) for other in others]
            is_to_scale = all(rows is None or rows.is_to_scale_with(other) for rows, other in pairs)
            if not (is_to_scale and keeps_its_start(reach.first) and keeps_its_start(reach.stop)):
                raise PlanError(
                    f"the rows of `{tensor.name}` that `{step.node.name}` uses move with the sizes"
                )
