"""The emitted interpreter that runs every Program."""

from typing import NamedTuple

from nbpasses.kernels.emit import control
from nbpasses.kernels.emit.access import load_int, move_bytes, store
from nbpasses.kernels.emit.control import Variable, cases, loop, repeat, stack, when
from nbpasses.kernels.emit.records import ENDLESS, Box, Word, read, word_count
from nbpasses.kernels.emit.values import Int, integer, select
from nbpasses.program import commands
from nbpasses.program.commands import (
    COMMAND_BYTES,
    CONTEXT_BYTES,
    KINDS,
    NEXT_COMMAND,
    PAUSED,
    STATUS,
    THREADS,
    Context,
)
from nbpasses.program.dispatch import CallRange, denormal_mode, lead

# Every command counts as some work, so that even an empty endless loop can be interrupted.
_COMMAND_NANOSECONDS = 20
_COPIED_BYTES_A_NANOSECOND = 8


def interpret(context: Int, nanoseconds: Int) -> None:
    """Run commands until one suspends, or their estimated time exceeds `nanoseconds`."""
    left = Variable(nanoseconds)
    store(integer(PAUSED), context, 8 * STATUS)
    with denormal_mode(read(Context, context).keeps_denormals), repeat(lambda: left.value >= 0):
        address = load_int(context, 8 * NEXT_COMMAND)
        distance = Variable(integer(1))
        left.value -= _COMMAND_NANOSECONDS
        for opcode in cases(load_int(address), range(len(KINDS))):
            _execute(read(KINDS[opcode], address + 8), context, distance, left)
        store(address + distance.value * COMMAND_BYTES, context, 8 * NEXT_COMMAND)


def _execute(command: object, context: Int, distance: Variable[Int], left: Variable[Int]) -> None:
    slots = context + CONTEXT_BYTES

    def slot(number: Int) -> Int:
        return load_int(slots, number * 8)

    match command:
        case commands.Launch(first_call, stop_call, counter, first, stop, iterations, nanoseconds):
            calls, done = stack(8 * word_count(CallRange)), slot(counter)
            fields = first_call, stop_call, done + first, (done + stop).at_most(iterations)
            for index, word in enumerate(fields):
                store(word, calls, 8 * index)
            lead(calls, context)
            left.value -= nanoseconds
        case commands.SetSlot(number, base, offset, counter, stride):
            store(slot(base) + offset + slot(counter) * stride, slots, number * 8)
        case commands.Copy(source_base, source_offset, target_base, target_offset, nbytes):
            move_bytes(nbytes, slot(source_base) + source_offset, slot(target_base) + target_offset)
            left.value -= nbytes // _COPIED_BYTES_A_NANOSECOND
        case commands.Jump(far):
            distance.value = far
        case commands.JumpIfZero(base, offset, nbytes, top_mask, far):
            distance.value = far
            for byte in loop(0, nbytes):
                mask = select(byte.equals(nbytes - 1), top_mask, integer(-1))
                bits = load_int(slot(base) + offset, byte, 1).apply("and_", mask)
                with when(~bits.equals(0)):
                    distance.value = integer(1)
        case commands.Repeat(counter, step, stop, far):
            count = slot(counter) + step
            store(count, slots, counter * 8)
            distance.value = select(count < stop, far, integer(1))
        case commands.Suspend(status):
            store(status, context, 8 * STATUS)
            left.value = integer(-1)


class SlicesArgs(NamedTuple):
    interpreter: Word
    counter: Word  # the slot of the slice's number; the next slot has the worker's
    slices: Word
    context_bytes: Word  # the workers' contexts follow the run's own, this far apart


#: From the launch of `run_slices` to the commands of a slice. Between them is a jump past those.
SLICE_DISTANCE = 2


def run_slices(args_address: Int, box_address: Int) -> None:
    """A kernel whose rows are workers: each runs one slice of a batch, alone on its thread."""
    args, box = read(SlicesArgs, args_address), read(Box, box_address)
    parent = box.bases - CONTEXT_BYTES
    first = load_int(box.bases, args.counter * 8)
    body = load_int(parent, 8 * NEXT_COMMAND) + SLICE_DISTANCE * COMMAND_BYTES
    for worker in loop(box.top, box.bottom.at_most(args.slices - first)):
        context = parent + (worker + 1) * args.context_bytes
        move_bytes(args.context_bytes, parent, context)
        store(integer(1), context, 8 * THREADS)
        store(body, context, 8 * NEXT_COMMAND)
        counters = context + CONTEXT_BYTES + args.counter * 8
        store(first + worker, counters)
        store(worker, counters, 8)
        control.call(args.interpreter, context, integer(ENDLESS))
