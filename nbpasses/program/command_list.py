"""The commands of a Program while it is being built, with their slots and their side table."""

from collections.abc import Iterator
from contextlib import contextmanager

from nbpasses.ir.sizes import is_open
from nbpasses.plan.tensors import Buffer
from nbpasses.program.assembler import Address, Assembler
from nbpasses.program.commands import (
    CONTEXT_BYTES,
    ZERO,
    Command,
    Jump,
    JumpIfZero,
    Repeat,
    SetSlot,
)
from nbpasses.program.dispatch import LINE
from nbpasses.program.interpreter import SlicesArgs
from nbpasses.program.program import NumpyStep
from nbpasses.program.source_map import Mark


class CommandList:
    def __init__(self, slots: int) -> None:
        self.assembler = Assembler()
        self.commands: list[Command] = []
        self.marks: dict[int, Mark] = {}
        self.numpy_steps: list[NumpyStep] = []
        self.heap: dict[Buffer, int] = {}
        self.seconds = 0.0
        self._slots = slots
        self._workers: dict[Address, int] = {}

    def add(self, command: Command, mark: Mark | None = None) -> None:
        if mark is not None:
            self.marks[len(self.commands)] = mark
        self.commands.append(command)

    def note(self, mark: Mark) -> None:
        """A command that does nothing, for a debugger to stop at."""
        self.add(Jump(), mark)

    def new_slots(self, count: int = 1) -> int:
        self._slots += count
        return self._slots - count

    @contextmanager
    def skipping(self, jump: Jump | JumpIfZero) -> Iterator[None]:
        """The jump goes past the commands that are added inside."""
        start = len(self.commands)
        self.add(jump)
        yield
        self.commands[start] = jump._replace(distance=len(self.commands) - start)

    @contextmanager
    def counted(self, stop: int, step: int = 1, counter: int | None = None) -> Iterator[int]:
        """Repeat the commands that are added inside. Gives the slot of the count."""
        if not is_open(stop) and stop <= step and counter is None:
            yield ZERO
            return
        counter = counter or self.new_slots()
        self.add(SetSlot(counter))
        start = len(self.commands)
        yield counter
        self.add(Repeat(counter, step, stop, start - len(self.commands)))

    @contextmanager
    def unless_zero(self, count: int) -> Iterator[None]:
        """Skip the commands that are added inside when the count, which may be open, is 0."""
        if not is_open(count) and count:
            yield
            return
        with self.skipping(JumpIfZero(ZERO, self.assembler.append([count]), 8, 0xFF)):
            yield

    def add_workers(self, args: SlicesArgs, count: int) -> Address:
        """The address of `args`, whose `context_bytes` is filled in by `place_workers`."""
        address = self.assembler.append(args)
        self._workers[address] = count
        return address

    def place_workers(self) -> int:
        """The bytes of all contexts, now that all slots are known."""
        nbytes = CONTEXT_BYTES + 8 * self._slots
        if not self._workers:
            return nbytes
        nbytes += LINE  # No two threads write to one cache line.
        for address in self._workers:
            self.assembler.words[address // 8 + SlicesArgs._fields.index("context_bytes")] = nbytes
        return nbytes * (1 + max(self._workers.values()))
