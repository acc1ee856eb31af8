"""How an emitted thread waits: it spins, then offers its core to others, and then sleeps.

Spinning is quickest while every thread has a core. With fewer cores, it would keep the thread that
is waited for from running.
"""

from llvmlite import ir

from nbpasses.kernels.emit.control import either
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import I32, Int, intrinsic
from nbpasses.program.libc import call_c
from nbpasses.tuning.runtime import LONGEST_NAP_MICROSECONDS, SPINS, YIELDS

_FULL_SYSTEM = 15


def wait(tries: Int) -> None:
    """Wait a little, having looked in vain this many times."""
    for spinning in either(tries < SPINS):
        if spinning:
            _pause()
            continue
        for yielding in either(tries < SPINS + YIELDS):
            if yielding:
                call_c("SwitchToThread" if _on_windows() else "sched_yield")
            else:
                _nap((tries - SPINS - YIELDS + 1).at_most(LONGEST_NAP_MICROSECONDS))


def _pause() -> None:
    if TARGET.x86:
        intrinsic("x86.sse2.pause", ir.VoidType())
    else:  # `yield` takes no time on most Arm cores, so the spins would be over at once.
        intrinsic("aarch64.isb", ir.VoidType(), I32(_FULL_SYSTEM))


def _on_windows() -> bool:
    return "windows" in TARGET.processor.triple


def _nap(microseconds: Int) -> None:
    if _on_windows():
        call_c("Sleep", 1)
    else:
        call_c("usleep", microseconds)
