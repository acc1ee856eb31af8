"""The vector unit that Numba compiles for, which its CPU settings can change."""

from dataclasses import dataclass

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

CACHE_LINE = 64
_CHOSEN = config.CPU_FEATURES
FEATURES = (get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")


@dataclass(frozen=True)
class Target:
    lanes: int
    registers: int
    cheap_masks: bool = False
    x86: bool = True
    converts_halves: bool = True

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def tile_rows(self) -> dict[int, int]:
        """For each width of a matrix tile, in vectors, the most rows that stay in registers."""
        return {4: 6, 3: 8, 2: 10, 1: 10} if self.registers == 32 else {3: 4, 2: 6, 1: 8}


def _detect() -> Target:
    if not binding.get_process_triple().startswith("x86"):
        return Target(lanes=4, registers=32, x86=False)
    # A feature implies the older ones, which need not be listed.
    if any(feature.startswith("+avx512") for feature in FEATURES):
        return Target(lanes=16, registers=32, cheap_masks=True)
    lanes = 8 if {"+avx", "+avx2"} & {*FEATURES} else 4
    return Target(lanes, registers=16, converts_halves="+f16c" in FEATURES)


TARGET = _detect()
