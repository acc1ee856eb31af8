"""Compile each kernel once, or load it from the cache."""

import ctypes
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from nbpasses.forks import forks_deferred
from nbpasses.kernels.emit.processor import host
from nbpasses.kernels.emit.target import TARGET, targeting
from nbpasses.kernels.emit.values import BUILDER, I64, Int
from nbpasses.kernels.launch import Variant
from nbpasses.program import cache, native
from nbpasses.progress import show
from nbpasses.tuning.runtime import QUIET_COMPILING_SECONDS

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)


class Compiled(NamedTuple):
    address: int
    #: Calls the kernel without the GIL.
    ctypes: Callable[[int, int], None]
    nbytes: int


_lock = threading.Lock()
_compiled: dict[Variant, Compiled] = {}


class ObjectFile(NamedTuple):
    #: The name of its function.
    symbol: str
    code: bytes


@contextmanager
def function_body(module: Any, name: str, result: Any, count: int) -> Iterator[list[Int]]:
    """Emit a function of `count` words. Where the body ends, it returns zero or nothing."""
    function = ir.Function(module, ir.FunctionType(result, [I64] * count), name)
    function.attributes.add("nounwind")
    entry, body = function.append_basic_block("entry"), function.append_basic_block("body")
    ir.IRBuilder(entry).branch(body)
    token = BUILDER.set(emit := ir.IRBuilder(body))
    try:
        yield list(map(Int, function.args))
    finally:
        BUILDER.reset(token)
    if result == ir.VoidType():
        emit.ret_void()
    elif not emit.block.is_terminated:
        emit.ret(result(0))


def emit_function(module: Any, name: str, variant: Variant) -> None:
    emitter, *constants = variant
    with function_body(module, name, ir.VoidType(), 2) as arguments:
        emitter(*arguments, *constants)


def cached_code(name: str, emit: Callable[[Any], None]) -> bytes:
    """The object file, for the target, of a module that `emit` fills."""
    file = cache.CacheFile(name)
    entry = file.read()
    if entry is not None and entry.sources == cache.SOURCES:
        return entry.code
    emit(module := ir.Module())
    text = str(module)
    digest = cache.digest(text, native.RECIPE)
    code = entry.code if entry and entry.llvm_ir == digest else native.object_code(text)
    file.write(cache.Entry(cache.SOURCES, digest, code))
    return code


def _object_file(variant: Variant) -> ObjectFile:
    emitter, *constants = variant
    family = emitter.__module__.removeprefix("nbpasses.").replace(".", "_")
    name = "_".join([family, emitter.__name__, *map(str, map(int, constants))])
    if not emitter.__module__.startswith("nbpasses."):  # Its source is not among `cache.SOURCES`.
        emit_function(module := ir.Module(), name, variant)
        name += f"_{cache.digest(str(module)).hex()[:16]}"
    return ObjectFile(name, cached_code(name, lambda module: emit_function(module, name, variant)))


@contextmanager
def compiling() -> Iterator[None]:
    """LLVM serves one thread at a time."""
    with forks_deferred(), _lock:
        yield


def object_files(variants: Sequence[Variant]) -> Iterator[ObjectFile]:
    """For the target, inside `compiling`. Shows progress once it has taken a while."""
    cpu = "this CPU" if TARGET.processor == host() else "the export"
    start, shown = time.monotonic(), False
    for done, variant in enumerate(variants):
        if time.monotonic() - start > QUIET_COMPILING_SECONDS:
            shown = True
            show(f"compiling kernels for {cpu}, once only: {done} of {len(variants)}")
        yield _object_file(variant)
    if shown:
        show(f"compiled {len(variants)} kernels for {cpu}; later runs load them from disk\n")


def compiled(variant: Variant) -> Compiled:
    if variant not in _compiled:
        compile_all([variant])
    return _compiled[variant]


def compile_all(variants: Iterable[Variant]) -> None:
    """Load them into this process."""
    with compiling(), targeting(host()):
        missing = [variant for variant in dict.fromkeys(variants) if variant not in _compiled]
        for variant, (symbol, code) in zip(missing, object_files(missing), strict=True):
            address = native.load(code, symbol)
            _compiled[variant] = Compiled(address, _SIGNATURE(address), len(code))
