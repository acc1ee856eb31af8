"""Loops, branches and variables of the emitted code. Each body runs once, to be emitted."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from llvmlite import ir

from nbpasses.kernels.emit.values import I64, Flag, Index, Int, T, builder, integer

Case = TypeVar("Case", bound=int)


class Variable(Generic[T]):
    """A value that changes across loops and branches. LLVM keeps it in a register."""

    def __init__(self, initial: T) -> None:
        with builder().goto_entry_block():
            self._slot = builder().alloca(initial.raw.type)
        self._kind = type(initial)
        self.value = initial

    @property
    def value(self) -> T:
        return self._kind(builder().load(self._slot))

    @value.setter
    def value(self, new: T) -> None:
        builder().store(new.raw, self._slot)


def stack(nbytes: int) -> Int:
    """The address of a small fixed area in the kernel's frame."""
    with builder().goto_entry_block():
        area = builder().alloca(ir.IntType(8), nbytes)
        area.align = 64
        return Int(builder().ptrtoint(area, I64))


def call(kernel: Int, first: Int, second: Int) -> None:
    """Call the kernel at this address."""
    signature = ir.FunctionType(ir.VoidType(), [I64, I64])
    builder().call(builder().inttoptr(kernel.raw, signature.as_pointer()), [first.raw, second.raw])


@contextmanager
def repeat(condition: Callable[[], Flag]) -> Iterator[None]:
    emit = builder()
    test, body, done = (emit.append_basic_block(name) for name in ("test", "body", "done"))
    emit.branch(test)
    emit.position_at_end(test)
    emit.cbranch(condition().raw, body, done)
    emit.position_at_end(body)
    yield
    emit.branch(test).set_metadata("llvm.loop", _as_written(emit.module))
    emit.position_at_end(done)


def _as_written(module: Any) -> Any:
    """Kernels unroll and vectorise themselves; LLVM doing so again only slows compilation."""
    options = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.isvectorized", ir.IntType(32)(1)]),
    ]
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, *options)
    return node


def loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Int]:
    counter = Variable(integer(start))
    with repeat(lambda: counter.value < stop):
        index = counter.value
        yield index
        counter.value = index + step


@contextmanager
def when(condition: Flag, likely: bool | None = None) -> Iterator[None]:
    with builder().if_then(condition.raw, likely):
        yield


def either(condition: Flag) -> Iterator[bool]:
    """Emit the body twice: for where the condition holds, and for where it does not."""
    with builder().if_else(condition.raw) as branches:
        for holds, branch in zip((True, False), branches, strict=True):
            with branch:
                yield holds


def cases(chooser: Int, keys: Iterable[Case]) -> Iterator[Case]:
    """Emit the body once for each key. The last one also takes every value not listed."""
    emit, listed = builder(), list(keys)
    blocks = [emit.append_basic_block("case") for _ in listed]
    done = emit.append_basic_block("done")
    switch = emit.switch(chooser.raw, blocks[-1])
    for key, block in zip(listed, blocks, strict=True):
        switch.add_case(I64(int(key)), block)
        emit.position_at_end(block)
        yield key
        emit.branch(done)
    emit.position_at_end(done)
