"""The interpreter's instruction set.

A run has a table of slots, each holding a base address or a loop counter. A place in memory is a
slot's number and an offset. A jump's `distance` counts commands from the jump itself.
"""

from typing import Any, NamedTuple, TypeAlias

# An `int` when a command is built, an `Int` when the interpreter reads it.
Word: TypeAlias = Any
#: The first slots. `ZERO` always holds 0. The inputs and the outputs follow `ARENA`.
ZERO, ARENA = 0, 1


class Launch(NamedTuple):
    """Run some calls, on all threads, for the iterations `first` to `stop` past a counter."""

    first_call: Word
    stop_call: Word
    counter: Word = ZERO
    first: Word = 0
    stop: Word = 1
    iterations: Word = 1  # of the whole loop
    nanoseconds: Word = 0  # as estimated


class SetSlot(NamedTuple):
    """`slots[slot] = slots[base] + offset + slots[counter] * stride`."""

    slot: Word
    base: Word = ZERO
    offset: Word = 0
    counter: Word = ZERO
    stride: Word = 0


class Copy(NamedTuple):
    source_base: Word
    source_offset: Word
    target_base: Word
    target_offset: Word
    nbytes: Word


class Jump(NamedTuple):
    distance: Word = 1


class JumpIfZero(NamedTuple):
    """Test a number in memory. `top_mask` picks the bits of its last byte that count."""

    base: Word
    offset: Word
    nbytes: Word
    top_mask: Word
    distance: Word = 1


class Repeat(NamedTuple):
    """Add `step` to a counter, and jump if it is still below `stop`."""

    counter: Word
    step: Word
    stop: Word
    distance: Word


class Suspend(NamedTuple):
    """Return to the host with a status: `FINISHED`, or the number of a step for NumPy to run."""

    status: Word


#: `PAUSED` lets the host look for an interrupt.
FINISHED, PAUSED = -1, -2

Command = Launch | SetSlot | Copy | Jump | JumpIfZero | Repeat | Suspend
#: In the order of their opcodes.
KINDS = (Launch, SetSlot, Copy, Jump, JumpIfZero, Repeat, Suspend)
_COMMAND_WORDS = 1 + max(len(kind._fields) for kind in KINDS)
COMMAND_BYTES = 8 * _COMMAND_WORDS


def encoded(command: Command) -> tuple[int, ...]:
    padding = [0] * (_COMMAND_WORDS - 1 - len(command))
    return (KINDS.index(type(command)), *command, *padding)


class Context(NamedTuple):
    """The state of one run, which its slots follow in memory."""

    board: Word  # the address of what the pool's threads share
    threads: Word
    keeps_denormals: Word
    next_command: Word
    status: Word


CONTEXT_WORDS = len(Context._fields)
CONTEXT_BYTES = 8 * CONTEXT_WORDS
THREADS, NEXT_COMMAND, STATUS = map(Context._fields.index, ("threads", "next_command", "status"))
