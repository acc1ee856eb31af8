"""A packing problem reduced to what the greedy sweep and the search need."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from nbpasses.analysis.live_bytes import live_bytes

Buffer = tuple[int, int, int]


@dataclass(frozen=True)
class Problem:
    """Buffers with sizes in units of the alignment, and lifetimes in sections.

    A section is a moment at which the live set is not part of a larger one. Two buffers overlap
    in time exactly if they share a section.
    """

    indices: list[int]  # where each buffer stood in the caller's list
    lower: list[int]
    upper: list[int]
    size: list[int]
    load: list[int]  # the live size in each section

    @classmethod
    def of(cls, buffers: Sequence[Buffer], alignment: int) -> Self:
        indices = [i for i, (lower, upper, size) in enumerate(buffers) if size and lower < upper]
        kept = [buffers[i] for i in indices]
        starts = sorted({buffer[0] for buffer in kept})
        # Each section is the last start before some buffer ends.
        moments = sorted({starts[bisect_right(starts, buffer[1] - 1) - 1] for buffer in kept})
        lower = [bisect_right(moments, buffer[0] - 1) for buffer in kept]
        upper = [bisect_right(moments, buffer[1] - 1) for buffer in kept]
        size = [-(-buffer[2] // alignment) for buffer in kept]
        load = live_bytes(zip(lower, upper, size, strict=True), len(moments))
        return cls(indices, lower, upper, size, load)

    @property
    def bound(self) -> int:
        return max(self.load, default=0)

    @property
    def length(self) -> list[int]:
        return [end - first for first, end in zip(self.lower, self.upper, strict=True)]

    def height(self, offsets: Sequence[int]) -> int:
        """The size of the arena that these offsets need."""
        tops = (offset + size for offset, size in zip(offsets, self.size, strict=True))
        return max(tops, default=0)


def descending(keys: Sequence[tuple[float, ...]]) -> list[int]:
    """The positions of `keys`, largest first, with ties in their given order."""
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=True)
