"""What kernels need to know of the processor. LLVM is loaded only once one of them asks."""

from functools import cached_property

CACHE_LINE = 64


class Target:
    @cached_property
    def x86(self) -> bool:
        from nbpasses.kernels.emit.processor import TRIPLE

        return TRIPLE.startswith("x86")

    @cached_property
    def features(self) -> frozenset[str]:
        """A feature implies the older ones, which need not be listed."""
        from nbpasses.kernels.emit.processor import FEATURES

        return frozenset(FEATURES)

    @cached_property
    def lanes(self) -> int:
        """The floats in a vector."""
        if not self.x86:
            return 4
        if any(feature.startswith("+avx512") for feature in self.features):
            return 16
        return 8 if {"+avx", "+avx2"} & self.features else 4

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
