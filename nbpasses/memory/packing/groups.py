"""Pack groups of buffers whose offsets are fixed relative to each other, by first fit."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nbpasses.memory.packing.problem import descending
from nbpasses.tuning import planner as tuning


class Piece(NamedTuple):
    """Live on `[lower, upper)`, at `offset` from its group's own."""

    lower: int
    upper: int
    size: int
    offset: int = 0


Group = Sequence[Piece]


def pack_groups(groups: Sequence[Group], bound: int) -> tuple[list[int], int]:
    """Each group's offset, and the height.

    Largest first; then again, with those that ended up above `bound` taken earlier.
    """
    urgency = [float(max(piece.size for piece in group)) for group in groups]
    tops = [max(piece.offset + piece.size for piece in group) for group in groups]
    tried = []
    for _ in range(tuning.FIRST_FIT_ATTEMPTS):
        offsets = _first_fit(groups, descending([(key,) for key in urgency]))
        heights = list(map(operator.add, offsets, tops))
        tried.append((offsets, max(heights)))
        if max(heights) <= bound:
            break
        for index, height in enumerate(heights):
            urgency[index] *= tuning.FIRST_FIT_PROMOTION if height > bound else 1
    return min(tried, key=operator.itemgetter(1))


def _buckets(piece: Piece) -> range:
    return range(
        piece.lower // tuning.STEPS_PER_BUCKET, (piece.upper - 1) // tuning.STEPS_PER_BUCKET + 1
    )


def _first_fit(groups: Sequence[Group], order: Iterable[int]) -> list[int]:
    placed: dict[int, list[Piece]] = defaultdict(list)
    offsets = [0] * len(groups)
    for index in order:
        barred = {
            (other.offset - piece.offset - piece.size, other.offset + other.size - piece.offset)
            for piece in groups[index]
            for bucket in _buckets(piece)
            for other in placed[bucket]
            if other.lower < piece.upper and piece.lower < other.upper
        }
        base = 0
        for low, high in sorted(barred):
            if low >= base:
                break
            base = max(base, high)
        offsets[index] = base
        for piece in groups[index]:
            for bucket in _buckets(piece):
                placed[bucket].append(piece._replace(offset=base + piece.offset))
    return offsets
