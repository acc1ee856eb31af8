"""The processor that kernels are compiled for: the host's, unless the environment names one."""

import os
from dataclasses import dataclass

from llvmlite import binding

CACHE_LINE = 64
TRIPLE: str = binding.get_process_triple()


def _host_features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them.
        return ""


_NAMED = os.environ.get("NBPASSES_CPU_NAME")
CPU: str = _NAMED or binding.get_host_cpu_name()
FEATURES = os.environ.get("NBPASSES_CPU_FEATURES", "" if _NAMED else _host_features()).split(",")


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
    if not TRIPLE.startswith("x86"):
        return Target(lanes=4, registers=32, x86=False)
    # A feature implies the older ones, which need not be listed.
    if any(feature.startswith("+avx512") for feature in FEATURES):
        return Target(lanes=16, registers=32, cheap_masks=True)
    lanes = 8 if {"+avx", "+avx2"} & {*FEATURES} else 4
    return Target(lanes, registers=16, converts_halves="+f16c" in FEATURES)


TARGET = _detect()
