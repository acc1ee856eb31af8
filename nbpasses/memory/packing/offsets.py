"""Give each buffer an offset in one arena, so that buffers that live together do not overlap.

The problem is NP-hard, but a network's buffers are nearly always easy. A greedy sweep in a few
orders usually meets the live-size bound; a search runs only when it does not, for a number of
steps that grows with the space at stake. No clock is read, so the result is repeatable.
"""

import operator
from collections.abc import Iterable

from nbpasses.errors import InputError
from nbpasses.memory.packing.greedy import pack_greedily
from nbpasses.memory.packing.problem import Buffer, Problem
from nbpasses.memory.packing.search import improve


def pack(buffers: Iterable[Buffer], alignment: int = 64) -> list[int]:
    """Return an offset, a multiple of `alignment`, for each `(lower, upper, size)`.

    A buffer is live on `[lower, upper)`. One with no bytes or no lifetime gets offset 0.
    """
    checked = _checked(buffers, alignment)
    problem = Problem.of(checked, alignment)
    offsets = [0] * len(checked)
    for index, units in zip(problem.indices, improve(problem, pack_greedily(problem)), strict=True):
        offsets[index] = units * alignment
    return offsets


def live_bound(buffers: Iterable[Buffer], alignment: int = 1) -> int:
    """The most bytes that are live together, with sizes rounded up: no arena can be smaller."""
    return Problem.of(_checked(buffers, alignment), alignment).bound * alignment


def _checked(buffers: Iterable[Buffer], alignment: int) -> list[Buffer]:
    if not isinstance(alignment, int) or alignment < 1:
        raise InputError(f"alignment must be a positive int, such as 64, not {alignment!r}")
    if not isinstance(buffers, Iterable):
        raise InputError(f"buffers must be a list of (lower, upper, size), not {buffers!r}")
    checked = []
    for index, buffer in enumerate(buffers):
        try:
            lower, upper, size = map(operator.index, buffer)
        except (TypeError, ValueError):
            raise InputError(
                f"buffer {index} is {buffer!r}; expected three integers (lower, upper, size)"
            ) from None
        if upper < lower:
            raise InputError(
                f"buffer {index} ends at {upper}, before it starts at {lower}; "
                "give it as (lower, upper, size)"
            )
        if size < 0:
            raise InputError(f"buffer {index} has size {size}; sizes must be 0 or more bytes")
        checked.append((lower, upper, size))
    return checked
