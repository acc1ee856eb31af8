"""A plan with open sizes, as it runs at one set of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from nbpasses.ir.sizes import typical
from nbpasses.ir.sizes.filling import filled
from nbpasses.ir.sizes.trace import evaluated
from nbpasses.plan.cost import whole_seconds
from nbpasses.plan.loops import Loop
from nbpasses.plan.plan import Plan


def plan_at(plan: Plan, dims: Sequence[int] | None = None) -> Plan:
    """An ordinary plan for these dimensions of the inputs; by default, for the typical ones."""
    assert plan.trace is not None
    if dims is None:
        return replace(filled(plan, typical), trace=None)
    values = plan.trace.values_at(dims)
    number_of = cache(lambda terms: evaluated(terms, values))
    result = replace(filled(plan, lambda size: number_of(size.terms)), trace=None)
    _cut_short(result, plan)
    return result


def _cut_short(plan: Plan, original: Plan) -> None:
    """End its loops with its rows, and scale its estimates."""
    plan.loops = [_with_fewer_rows(loop, plan) for loop in plan.loops]
    for plans, originals in zip(plan.nested.values(), original.nested.values(), strict=True):
        for pair in zip(plans, originals, strict=True):
            _cut_short(*pair)
    now, before = (_amounts(each) for each in (plan, original))
    plan.seconds *= now[0] / (before[0] or 1)
    plan.whole_bound_bytes = plan.whole_bound_bytes * now[1] // (before[1] or 1)


def _amounts(plan: Plan) -> tuple[float, int]:
    """The work of its steps, and the bytes of its buffers."""
    inner = [_amounts(child) for children in plan.nested.values() for child in children]
    return (
        sum(map(whole_seconds, plan.steps)) + sum(seconds for seconds, _ in inner),
        sum(typical(buffer.nbytes) for buffer in plan.placements) + sum(n for _, n in inner),
    )


def _with_fewer_rows(loop: Loop, plan: Plan) -> Loop:
    bounds = np.minimum(loop.bounds, [[plan.steps[index].rows] for index in loop.indices])
    moves = np.concatenate([[True], np.diff(bounds).any(axis=0)])
    return replace(loop, bounds=bounds[:, moves])
