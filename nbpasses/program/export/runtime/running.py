"""One run: check the arrays, fill the interpreter's slots, and run it with the helpers."""

from collections.abc import Iterator
from contextlib import contextmanager

from nbpasses.kernels.emit import control
from nbpasses.kernels.emit.access import load_int, move_bytes, pointer, store
from nbpasses.kernels.emit.control import Variable, loop, repeat, when
from nbpasses.kernels.emit.records import read, word_count
from nbpasses.kernels.emit.values import I64, Int, builder, integer, select
from nbpasses.program.commands import ARENA, CONTEXT_BYTES, FINISHED, PAUSED, Context
from nbpasses.program.dispatch import release
from nbpasses.program.export.records import ContextRecord, Message, ProgramRecord, Status, Tensor
from nbpasses.program.export.runtime.language import (
    description,
    explain,
    field,
    leave,
    refuse,
    write,
)
from nbpasses.program.export.runtime.tensors import Ports
from nbpasses.program.export.runtime.threads import helping
from nbpasses.program.libc import call_c
from nbpasses.tuning.runtime import INTERRUPT_SECONDS


@contextmanager
def _alone_in(context: Int, error: Int) -> Iterator[Int]:
    """Hold the context until the function returns, by any way. Gives the process's id."""
    refuse(context.equals(0), error, Status.BAD_ARGUMENT, "the context is NULL")
    # By the id, a fork is not held up by a call in a thread that it has left behind.
    process, flag, emit = call_c("getpid"), field(ContextRecord, context, "busy"), builder()
    holder = Int(emit.atomic_rmw("xchg", pointer(I64, flag), process.raw, "acquire"))
    busy = "another thread is using this context: give each thread its own"
    refuse(holder.equals(process), error, Status.BUSY, busy)
    earlier = {block for block in emit.function.blocks if block.is_terminated}
    yield process
    leave(int(Status.OK))
    for block in emit.function.blocks:
        if block not in earlier and block.terminator.opname == "ret":
            with emit.goto_block(block):
                release(integer(0), flag)


def _choose_program(ports: Ports, error: Int) -> ProgramRecord:
    """It also gives the outputs their shapes."""
    ports.check_shapes(error)
    for port in ports.outputs():
        move_bytes(port.info.rank * 8, port.most, port.shape)
    return read(ProgramRecord, description().programs)


def output_shapes(context: Int, inputs: Int, outputs: Int, error: Int) -> None:
    with _alone_in(context, error):
        ports = Ports(inputs, outputs)
        _choose_program(ports, error)
        for port in ports.outputs():
            write(Tensor, port.address, nbytes=port.needed_bytes())


def run(context: Int, inputs: Int, outputs: Int, error: Int) -> None:
    with _alone_in(context, error) as process:
        ports, about, state = Ports(inputs, outputs), description(), read(ContextRecord, context)
        program = _choose_program(ports, error)
        ports.check_memory(error, state.arena)
        frame = context + about.frame_offset
        arena_slot = frame + CONTEXT_BYTES + 8 * ARENA
        store(state.arena, arena_slot)
        for port in ports.all():
            store(port.tensor.data, arena_slot, (port.number + 1) * 8)

        threads = select(program.is_brief.equals(0), state.threads, 1)
        entry = context + program.words_offset + program.entry
        status = Variable(integer(int(Status.OK)))
        with helping(context, threads, process) as board:
            fields = Context(board, threads, program.keeps_denormals, entry, PAUSED)
            write(Context, frame, **fields._asdict())
            # A pause is when a fault is noticed, which might otherwise leave a loop endless.
            with repeat(
                lambda: ~read(Context, frame).status.equals(FINISHED) & status.value.equals(0)
            ):
                control.call(about.interpreter, frame, integer(int(1e9 * INTERRUPT_SECONDS)))
                _take_faults(program, context + program.faults_offset, status, error)
        with when(~status.value.equals(0)):
            leave(status.value)


def _take_faults(program: ProgramRecord, cells: Int, status: Variable[Int], error: Int) -> None:
    """Report the first, and clear them all."""
    for index in loop(0, program.fault_count):
        number = load_int(cells, index * 8)
        with when(~number.equals(0), likely=False):
            store(integer(0), cells, index * 8)
            with when(status.value.equals(0)):
                before, after = read(Message, program.messages + index * (8 * word_count(Message)))
                explain(error, "%s%ld%s", before, number, after)
                status.value = integer(int(Status.BAD_VALUE))
