"""What the kernel language lacks for a runtime: text, symbols, changing records and errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from nbpasses.kernels.emit.access import pointer, store
from nbpasses.kernels.emit.control import loop, when
from nbpasses.kernels.emit.records import Record, read, word_count
from nbpasses.kernels.emit.values import I32, I64, Flag, Index, Int, builder, integer
from nbpasses.program.dispatch import release
from nbpasses.program.export.records import DESCRIPTION, MESSAGE_BYTES, Description, Status
from nbpasses.program.libc import call_c


def address_of(symbol: Any) -> Int:
    return Int(builder().ptrtoint(symbol, I64))


def constant(data: bytes) -> Any:
    module, kind = builder().module, ir.ArrayType(ir.IntType(8), len(data))
    variable = ir.GlobalVariable(module, kind, module.get_unique_name("constant"))
    variable.linkage, variable.global_constant = "private", True
    variable.initializer = kind(bytearray(data))
    return variable


def text(string: str) -> Int:
    return address_of(constant(string.encode() + b"\0"))


def description() -> Description:
    module = builder().module
    symbol = module.globals.get(DESCRIPTION) or ir.GlobalVariable(module, I64, DESCRIPTION)
    return read(Description, address_of(symbol))


def field(kind: type[Any], address: Int, name: str) -> Int:
    """The address of one field of the record at `address`."""
    return address + 8 * int(kind._fields.index(name))


def write(kind: type[Any], address: Int, **fields: Index) -> None:
    for name, word in fields.items():
        store(integer(word), field(kind, address, name))


def each(kind: type[Record], address: Int, count: Int) -> Iterator[Record]:
    for index in loop(0, count):
        yield read(kind, address + index * (8 * word_count(kind)))


def leave(status: Index) -> None:
    builder().ret(builder().trunc(integer(status).raw, I32))


def explain(error: Int, message: str, *arguments: Index) -> None:
    """`message` is a format of `printf`, so text from a model must come as an argument."""
    with when(~error.equals(0)):
        call_c("snprintf", error, MESSAGE_BYTES, text(message), *arguments)


def explain_more(error: Int, message: str, *arguments: Index) -> None:
    with when(~error.equals(0)):
        used = call_c("strlen", error)
        call_c("snprintf", error + used, integer(MESSAGE_BYTES) - used, text(message), *arguments)


def refuse(condition: Flag, error: Int, status: Status, message: str, *arguments: Index) -> None:
    """If the condition holds, explain and return."""
    with when(condition, likely=False):
        explain(error, message, *arguments)
        leave(int(status))


@contextmanager
def holding(flag: Int, what: str, error: Int) -> Iterator[Int]:
    """Keep other threads out. The function returns where this ends. Gives the process id."""
    # By the id, a fork is not held up by a call in a thread that it has left behind.
    process, emit = call_c("getpid"), builder()
    holder = Int(emit.atomic_rmw("xchg", pointer(I64, flag), process.raw, "acquire"))
    busy = f"another thread is using this {what}: give each thread its own"
    refuse(holder.equals(process), error, Status.BUSY, busy)
    earlier = {block for block in emit.function.blocks if block.is_terminated}
    yield process
    if not emit.block.is_terminated:
        leave(int(Status.OK))
    for block in emit.function.blocks:
        if block not in earlier and block.terminator.opname == "ret":
            with emit.goto_block(block):
                release(integer(0), flag)
