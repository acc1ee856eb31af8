"""Compile each kernel once, or load it from the cache."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from llvmlite import ir

from nbpasses.forks import forks_deferred
from nbpasses.kernels.emit.values import BUILDER, I64, Int
from nbpasses.kernels.launch import Variant
from nbpasses.program import cache, native
from nbpasses.tuning.runtime import QUIET_COMPILING_SECONDS

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)


class Compiled(NamedTuple):
    address: int
    #: Calls the kernel without the GIL.
    ctypes: Callable[[int, int], None]
    nbytes: int


_lock = threading.Lock()
_compiled: dict[Variant, Compiled] = {}


def emit_function(module: Any, name: str, variant: Variant) -> Any:
    emitter, *constants = variant
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64, I64]), name)
    function.attributes.add("nounwind")
    entry, body = function.append_basic_block("entry"), function.append_basic_block("body")
    ir.IRBuilder(entry).branch(body)
    token = BUILDER.set(ir.IRBuilder(body))
    emitter(*map(Int, function.args), *constants)
    BUILDER.get().ret_void()
    BUILDER.reset(token)
    return function


def _object_code(variant: Variant, name: str) -> bytes:
    file = cache.CacheFile(name)
    entry = file.read()
    if entry is not None and entry.sources == cache.SOURCES:
        return entry.code
    module = ir.Module()
    emit_function(module, name, variant)
    text = str(module)
    digest = cache.digest(text, native.RECIPE)
    code = entry.code if entry and entry.llvm_ir == digest else native.object_code(text)
    file.write(cache.Entry(cache.SOURCES, digest, code))
    return code


def _compile(variant: Variant) -> Compiled:
    emitter, *constants = variant
    family = emitter.__module__.removeprefix("nbpasses.").replace(".", "_")
    name = "_".join([family, emitter.__name__, *map(str, map(int, constants))])
    if not emitter.__module__.startswith("nbpasses."):  # Its source is not among `cache.SOURCES`.
        emit_function(module := ir.Module(), name, variant)
        name += f"_{cache.digest(str(module)).hex()[:16]}"
    code = _object_code(variant, name)
    address = native.load(code, name)
    return Compiled(address, _SIGNATURE(address), len(code))


def compiled(variant: Variant) -> Compiled:
    if variant not in _compiled:
        compile_all([variant])
    return _compiled[variant]


def compile_all(variants: Iterable[Variant]) -> None:
    """Shows progress once it has taken a while."""
    with forks_deferred(), _lock:
        missing = [variant for variant in dict.fromkeys(variants) if variant not in _compiled]
        start, shown = time.monotonic(), False
        for done, variant in enumerate(missing):
            if time.monotonic() - start > QUIET_COMPILING_SECONDS:
                shown = True
                _show(f"compiling kernels for this CPU, once only: {done} of {len(missing)}")
            _compiled[variant] = _compile(variant)
        if shown:
            _show(f"compiled {len(missing)} kernels for this CPU; later runs load them from disk\n")


def _show(message: str) -> None:
    sys.stderr.write(f"\rnbpasses: {message}")
    sys.stderr.flush()
