"""How a `for_each` cuts a batch into slices.

Each region takes as many items as its entry in `sizes`. A second region takes the items that are
left over, as the last of the `slices`.
"""

from collections.abc import Iterator, Sequence
from typing import Any


def repeats(slices: int, sizes: Sequence[int], **attrs: Any) -> tuple[int, ...]:
    """How many slices each region runs."""
    return (slices - 1, 1) if sizes[1:] else (slices,)


def batch_items(slices: int, sizes: Sequence[int], **attrs: Any) -> int:
    return sum(count * size for count, size in zip(repeats(slices, sizes), sizes, strict=True))


def batch_slices(slices: int, sizes: Sequence[int], **attrs: Any) -> Iterator[tuple[int, slice]]:
    """The region and the items of each slice."""
    stop = 0
    for region, count in enumerate(repeats(slices, sizes)):
        for _ in range(count):
            yield region, slice(stop, stop := stop + sizes[region])
