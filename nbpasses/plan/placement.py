"""Where and when a buffer lies in the arena."""

from dataclasses import dataclass

from nbpasses.plan.loops import Ring
from nbpasses.plan.tensors import Buffer

ALIGNMENT = 64


@dataclass(frozen=True)
class Placement:
    """Bytes `offset` to `offset + size` hold the buffer from step `first` to step `last`.

    In the loop that writes it, it shares bytes with the buffer that it `takes_over`.
    """

    offset: int
    size: int
    first: int
    last: int
    ring: Ring | None = None
    takes_over: Buffer | None = None
    #: How far below that buffer it must start.
    shift: int = 0

    def shared_with(self, other: "Placement") -> range:
        top = min(self.offset + self.size, other.offset + other.size)
        return range(max(self.offset, other.offset), top)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
