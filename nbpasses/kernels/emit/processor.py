"""The processors that kernels can be compiled for."""

import os
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module

_X86_LINUX, _ARM_LINUX = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


@dataclass(frozen=True)
class Processor:
    """In LLVM's terms. A feature implies the older ones, which need not be listed."""

    triple: str
    cpu: str
    features: tuple[str, ...]
    #: Code for a shared library is position-independent.
    for_library: bool = False

    @property
    def x86(self) -> bool:
        return self.triple.startswith("x86")

    @cached_property
    def lanes(self) -> int:
        """The floats in a vector."""
        if not self.x86:
            return 4
        if any(feature.startswith("+avx512") for feature in self.features):
            return 16
        return 8 if {"+avx", "+avx2"} & set(self.features) else 4

    @property
    def baseline(self) -> "Processor":
        """The oldest of its architecture."""
        return replace(self, cpu="generic", features=())


_V3 = "sse3 ssse3 sse4.1 sse4.2 popcnt avx avx2 bmi bmi2 f16c fma lzcnt movbe"
#: What a model can be exported for, besides the host.
NAMED = {
    "x86-64-v3": Processor(_X86_LINUX, "x86-64-v3", tuple(f"+{name}" for name in _V3.split())),
    "aarch64-linux": Processor(_ARM_LINUX, "generic", ("+neon", "+dotprod")),
    "armv8.0-linux": Processor(_ARM_LINUX, "generic", ("+neon",)),
}


@cache
def host() -> Processor:
    """This machine's, unless the environment names another. Asking loads LLVM."""
    from llvmlite import binding

    named = os.environ.get("NBPASSES_CPU_NAME")
    try:
        found = "" if named else binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them.
        found = ""
    seen_by_numpy = import_module("numpy._core._multiarray_umath").__cpu_features__
    if not named and seen_by_numpy.get("ASIMDDP"):  # LLVM does not look for this one.
        found = ",".join(filter(None, (found, "+dotprod")))
    features = os.environ.get("NBPASSES_CPU_FEATURES", found).split(",")
    cpu = named or binding.get_host_cpu_name()
    return Processor(binding.get_process_triple(), cpu, tuple(features))
