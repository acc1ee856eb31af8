"""One run: check the arrays, fill the interpreter's slots, and run it with the helpers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nbpasses.kernels.emit import control
from nbpasses.kernels.emit.access import load_int, store
from nbpasses.kernels.emit.control import Variable, loop, repeat, when
from nbpasses.kernels.emit.records import read, word_count
from nbpasses.kernels.emit.values import Int, integer, select
from nbpasses.plan.steps import OVERREAD_BYTES
from nbpasses.program.commands import ARENA, CONTEXT_BYTES, FINISHED, PAUSED, Context
from nbpasses.program.export.records import ContextRecord, Message, ProgramRecord, Status, Tensor
from nbpasses.program.export.runtime import states
from nbpasses.program.export.runtime.contexts import grow_arena
from nbpasses.program.export.runtime.fitting import fit, value_at
from nbpasses.program.export.runtime.language import (
    description,
    explain,
    field,
    holding,
    leave,
    refuse,
    write,
)
from nbpasses.program.export.runtime.tensors import Ports
from nbpasses.program.export.runtime.threads import helping
from nbpasses.tuning.runtime import INTERRUPT_SECONDS


class _Call(NamedTuple):
    ports: Ports
    program: ProgramRecord
    process: Int


@contextmanager
def _fitted(context: Int, state: Int, inputs: Int, outputs: Int, error: Int) -> Iterator[_Call]:
    """Hold the context and the state, and give all tensors their shapes."""
    refuse(context.equals(0), error, Status.BAD_ARGUMENT, "the context is NULL")
    flag = field(ContextRecord, context, "busy")
    with holding(flag, "context", error) as process, states.using(state, error):
        ports = Ports(context, inputs, outputs)
        ports.check_present(error)
        states.lend_shapes(state, ports)
        ports.check_shapes(error)
        yield _Call(ports, fit(context, ports, error), process)


def output_shapes(context: Int, state: Int, inputs: Int, outputs: Int, error: Int) -> None:
    with _fitted(context, state, inputs, outputs, error) as call:
        for port in call.ports.given_outputs():
            write(Tensor, port.address, nbytes=port.needed_bytes())


def run(context: Int, state: Int, inputs: Int, outputs: Int, error: Int) -> None:
    with _fitted(context, state, inputs, outputs, error) as (ports, program, process):
        about, record = description(), read(ContextRecord, context)
        ports.check_memory(error, record.arena)
        with when(~about.resizer.equals(0)):
            grow_arena(context, value_at(context, program.arena_place) + OVERREAD_BYTES, error)
        states.lend_memory(state, ports, error)
        frame = context + about.frame_offset
        store(record.arena, frame + CONTEXT_BYTES, 8 * ARENA)
        for port in ports.all():
            store(port.tensor.data, frame + CONTEXT_BYTES, port.link.slot * 8)

        threads = select(program.is_brief.equals(0), record.threads, 1)
        entry = context + program.words_offset + program.entry
        status = Variable(integer(int(Status.OK)))
        with helping(context, threads, process) as board:
            fields = Context(board, threads, program.keeps_denormals, entry, PAUSED)
            write(Context, frame, **fields._asdict())
            # A pause is when a fault is noticed, which might otherwise leave a loop endless.
            with repeat(
                lambda: read(Context, frame).status.equals(PAUSED) & status.value.equals(0)
            ):
                control.call(about.interpreter, frame, integer(int(1e9 * INTERRUPT_SECONDS)))
                _take_faults(program, context + program.faults_offset, status, error)
        with when(~status.value.equals(0)):
            leave(status.value)
        step = read(Context, frame).status
        with when(~step.equals(FINISHED)):
            explain(error, "%s", load_int(program.dead_ends, step * 8))
            leave(int(Status.BAD_VALUE))
        states.advance(state, ports)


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
