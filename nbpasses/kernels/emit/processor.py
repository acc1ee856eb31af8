"""The processor that kernels are compiled for: the host's, unless the environment names one."""

import os

from llvmlite import binding

TRIPLE: str = binding.get_process_triple()


def _host_features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them.
        return ""


_NAMED = os.environ.get("NBPASSES_CPU_NAME")
CPU: str = _NAMED or binding.get_host_cpu_name()
FEATURES = os.environ.get("NBPASSES_CPU_FEATURES", "" if _NAMED else _host_features()).split(",")
