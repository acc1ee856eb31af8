"""What the kernel language lacks for a runtime: text, symbols, changing records and errors."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from nbpasses.kernels.emit.access import store
from nbpasses.kernels.emit.control import loop, when
from nbpasses.kernels.emit.records import Record, read, word_count
from nbpasses.kernels.emit.values import I32, I64, Flag, Index, Int, builder, integer
from nbpasses.program.export.records import DESCRIPTION, MESSAGE_BYTES, Description, Status
from nbpasses.program.libc import call_c

# Linux's numbers, which are the same on x86-64 and AArch64.
_READ_WRITE, _PRIVATE_ANONYMOUS = 3, 0x22
MAP_FAILED = -1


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


def refuse(condition: Flag, error: Int, status: Status, message: str, *arguments: Index) -> None:
    """If the condition holds, explain and return."""
    with when(condition, likely=False):
        explain(error, message, *arguments)
        leave(int(status))


def new_pages(nbytes: Index) -> Int:
    """Zeros that take memory only once they are written, or `MAP_FAILED`."""
    return call_c("mmap", 0, nbytes, _READ_WRITE, _PRIVATE_ANONYMOUS, -1, 0)
