"""A run in which dead bytes are spoilt at once."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nbpasses.debug.walk import Walk

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Executor
    from nbpasses.runtime.frame import Frame

_POISON = 0xFF  # NaN as a float, -1 as an integer


def poisoned_run(executor: Executor, frame: Frame) -> None:
    """Any read of bytes that the plan calls dead then shows in the results."""
    frame.arena[:] = _POISON
    for event in Walk(executor, frame):
        places = event.scope.plan.placements
        heirs = {place.takes_over: place for place in places.values()}
        for buffer, place in places.items():
            passing = place.ring is not None and not place.ring.carried
            if place.last == event.index and (event.is_last_iteration or passing):
                kept = place.shared_with(heirs[buffer]) if buffer in heirs else range(0)
                # What a result has taken over is the lowest part.
                event.scope.arena[place.offset + len(kept) : place.offset + place.size] = _POISON
