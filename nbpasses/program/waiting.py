"""How an emitted thread waits: it spins, then offers its core to others, and then sleeps.

Spinning is quickest while every thread has a core. With fewer cores, it would keep the thread that
is waited for from running.
"""

import os
from typing import Any

from llvmlite import ir

from nbpasses.kernels.emit.control import either
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import I32, Int, builder, intrinsic
from nbpasses.tuning.runtime import LONGEST_NAP_MICROSECONDS, SPINS, YIELDS


def wait(tries: Int) -> None:
    """Wait a little, having looked in vain this many times."""
    for spinning in either(tries < SPINS):
        if spinning:
            _pause()
            continue
        for yielding in either(tries < SPINS + YIELDS):
            if yielding:
                _call_system("SwitchToThread" if os.name == "nt" else "sched_yield")
            else:
                _nap((tries - SPINS - YIELDS + 1).at_most(LONGEST_NAP_MICROSECONDS))


def _pause() -> None:
    if TARGET.x86:
        intrinsic("x86.sse2.pause", ir.VoidType())
    else:  # Keeps the spins from being over at once.
        builder().fence("seq_cst")


def _nap(microseconds: Int) -> None:
    if os.name == "nt":
        _call_system("Sleep", I32(1))
    else:
        _call_system("usleep", builder().trunc(microseconds.raw, I32))


def _call_system(name: str, *arguments: Any) -> None:
    module = builder().module
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)
