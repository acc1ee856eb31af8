"""Offsets for open sizes: each buffer lies on top of those that it was packed above."""

from dataclasses import replace

from nbpasses.ir.sizes import larger, largest, smaller, typical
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
    placed: dict[Buffer | None, Placement] = {}
    takers = {place.takes_over: buffer for buffer, place in plan.placements.items()}
    for buffer, place in sorted(plan.placements.items(), key=lambda item: _rank(item[1])):
        nbytes, during = arenas.get(buffer, buffer.nbytes), slice(place.first, place.last + 1)
        if ring := place.ring:
            # Once it holds the whole tensor, more slots would stay empty.
            ring = replace(ring, rows=smaller(ring.rows, ring.full_rows))
            nbytes = nbytes // ring.full_rows * ring.rows
        floor, tops = skyline[during], skyline[during]
        shared = range(0)
        if below := placed.get(takers.get(buffer)):  # In their loop, it need only clear the shift.
            shared = range(max(0, below.first - place.first), len(floor))
            least = below.offset // ALIGNMENT + smaller(_units(below.shift), _units(below.size))
            floor[shared.start :] = [least] * len(shared)
        bottom, units = largest(floor), _units(nbytes)
        skyline[during] = [
            larger(top, bottom + units) if step in shared else bottom + units
            for step, top in enumerate(tops)
        ]
        placed[buffer] = replace(
            place, offset=bottom * ALIGNMENT, size=units * ALIGNMENT, ring=ring
        )
    placements = {buffer: placed[buffer] for buffer in plan.placements}
    return replace(plan, placements=placements, nested=nested)


def _rank(place: Placement) -> tuple[int, int]:
    """Lowest first. A buffer is below the one that it takes over, even at the same offset."""
    return typical(place.offset), -place.first


def _units(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT)
