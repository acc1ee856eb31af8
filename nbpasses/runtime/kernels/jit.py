"""Compile kernels with Numba, which also caches them on disk."""

import hashlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import BUILDER, I64, Int

# A function that emits a kernel from two addresses, and the constants it is specialised for.
Variant = tuple[Callable[..., None], *tuple[int, ...]]

_SIGNATURE = "void(int64, int64)"
_PATIENCE_SECONDS = 2.0
_lock = threading.Lock()
_variants: dict[str, Variant] = {}
_compiled: dict[Variant, Any] = {}

if hasattr(os, "register_at_fork"):  # A child must not inherit a compilation that is half done.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@cache
def _edition() -> str:
    """Numba only watches this file for changes, so each name carries a digest of them all."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(sources + repr(TARGET).encode()).hexdigest()[:12]


def emit_function(module: Any, name: str, variant: Variant) -> Any:
    emitter, *constants = variant
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64, I64]), name)
    function.attributes.add("noinline")
    entry, body = function.append_basic_block("entry"), function.append_basic_block("body")
    ir.IRBuilder(entry).branch(body)
    token = BUILDER.set(ir.IRBuilder(body))
    emitter(*map(Int, function.args), *constants)
    BUILDER.get().ret_void()
    BUILDER.reset(token)
    return function


def _emit(context: Any, caller: Any, signature: Any, arguments: Any) -> None:
    name = signature.args[0].literal_value
    function = emit_function(caller.module, name, _variants[name])
    function.linkage = "internal"
    caller.call(function, arguments[1:])


def _typed(context: Any, name: Any, first: Any, second: Any) -> Any:
    return numba.void(name, first, second), _emit


_body = intrinsic(prefer_literal=True)(_typed)


def _compile(variant: Variant) -> Any:
    emitter, *constants = variant
    name = "_".join([emitter.__name__, *map(str, map(int, constants)), _edition()])
    _variants[name] = variant

    def entry(first: int, second: int) -> None:
        _body(name, first, second)

    entry.__qualname__ = name  # A cache file of its own, so processes never rewrite a shared one.
    try:
        return numba.cfunc(_SIGNATURE, cache=True)(entry)
    except (RuntimeError, OSError):  # No folder can be written, or the disk is full.
        return numba.cfunc(_SIGNATURE)(entry)


def compiled(variant: Variant) -> Any:
    """The kernel: its `address`, and `ctypes` to call it without the GIL."""
    if variant not in _compiled:
        compile_all([variant])
    return _compiled[variant]


def compile_all(variants: Iterable[Variant]) -> None:
    """Shows progress once it has taken a while."""
    with _lock:
        missing = [variant for variant in dict.fromkeys(variants) if variant not in _compiled]
        start, shown = time.monotonic(), False
        for done, variant in enumerate(missing):
            if time.monotonic() - start > _PATIENCE_SECONDS:
                shown = True
                _show(f"compiling kernels for this CPU, once only: {done} of {len(missing)}")
            _compiled[variant] = _compile(variant)
        if shown:
            _show(f"compiled {len(missing)} kernels for this CPU; later runs load them from disk\n")


def _show(message: str) -> None:
    sys.stderr.write(f"\rnbpasses: {message}")
    sys.stderr.flush()
