"""Offsets for open sizes: each buffer lies on top of those that it was packed above."""

from dataclasses import replace

from nbpasses.ir.sizes import largest, smaller, typical
from nbpasses.plan.placement import ALIGNMENT, Placement
from nbpasses.plan.plan import Plan
from nbpasses.plan.tensors import Buffer


def stacked(plan: Plan) -> Plan:
    """A plan that was packed at its typical sizes, with sizes and offsets that follow the run's."""
    nested = {step: list(map(stacked, plans)) for step, plans in plan.nested.items()}
    arenas = {
        step.scratch: step.workers * largest(child.arena_bytes for child in plans)
        for step, plans in nested.items()
    }
    # For each step, the top of what is placed so far, in units of the alignment.
    skyline = [0] * len(plan.steps)
    placed: dict[Buffer, Placement] = {}
    for buffer, place in sorted(plan.placements.items(), key=lambda item: typical(item[1].offset)):
        nbytes, during = arenas.get(buffer, buffer.nbytes), slice(place.first, place.last + 1)
        if ring := place.ring:
            # Once it holds the whole tensor, more slots would stay empty.
            ring = replace(ring, rows=smaller(ring.rows, ring.full_rows))
            nbytes = nbytes // ring.full_rows * ring.rows
        bottom, units = largest(skyline[during]), -(-nbytes // ALIGNMENT)
        skyline[during] = [bottom + units] * (place.last + 1 - place.first)
        placed[buffer] = replace(
            place, offset=bottom * ALIGNMENT, size=units * ALIGNMENT, ring=ring
        )
    placements = {buffer: placed[buffer] for buffer in plan.placements}
    return replace(plan, placements=placements, nested=nested)
