"""What kernels need to know of the processor. LLVM is loaded only once one of them asks.

An export changes the processor for a while, so nothing may keep what it has read from `TARGET`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nbpasses.kernels.emit.processor import Processor, host

CACHE_LINE = 64
_CHOSEN: ContextVar[Processor | None] = ContextVar("processor", default=None)


@contextmanager
def targeting(processor: Processor) -> Iterator[None]:
    """Inside, on this thread, weights are packed and code is emitted for `processor`."""
    token = _CHOSEN.set(processor)
    try:
        yield
    finally:
        _CHOSEN.reset(token)


class Target:
    @property
    def processor(self) -> Processor:
        return _CHOSEN.get() or host()

    @property
    def x86(self) -> bool:
        return self.processor.x86

    @property
    def features(self) -> tuple[str, ...]:
        return self.processor.features

    @property
    def lanes(self) -> int:
        return (_CHOSEN.get() or host()).lanes

    @property
    def registers(self) -> int:
        return 16 if self.x86 and self.lanes < 16 else 32

    @property
    def cheap_masks(self) -> bool:
        return self.lanes == 16

    @property
    def converts_halves(self) -> bool:
        return not self.x86 or self.lanes == 16 or "+f16c" in self.features

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def tile_rows(self) -> dict[int, int]:
        """For each width of a matrix tile, in vectors, the most rows that stay in registers."""
        return {4: 6, 3: 8, 2: 10, 1: 10} if self.registers == 32 else {3: 4, 2: 6, 1: 8}


TARGET = Target()
