"""The compiled loop that runs a plan's calls, and shares each among threads.

The leader posts a call under a new ticket. Each helper claims its own part; the leader takes any
part that is still unclaimed once it has done its own, so a helper that is late or never scheduled
costs nothing but its help.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from llvmlite import ir

from nbpasses.runtime.compiler import MAX_THREADS
from nbpasses.runtime.kernels.access import load_int, pointer, store
from nbpasses.runtime.kernels.control import Variable, either, loop, repeat, stack, when
from nbpasses.runtime.kernels.records import Box, Word, read, word_count
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import I32, I64, Flag, Int, builder, integer, intrinsic, select

# A part must be worth this many nanoseconds to be given to another thread.
SMALLEST_PART = 700
_IDLE_SPINS = 20_000
# The board that threads share, in cache lines: the posted call, then two for each part.
LINE = 128
TICKET, CALL, TOP, BOTTOM, BASES, RUN = range(0, 48, 8)


class Split(IntEnum):
    ROWS = 0
    COLUMNS = 1
    CHANNELS = 2


class CallArgs(NamedTuple):
    """The kernel's row j is the step's row `j * row_step + first_row`, for j below `rows`."""

    kernel: Word
    args: Word
    bounds: Word  # the address of the step's row after each turn
    row_step: Word
    first_row: Word
    rows: Word
    columns: Word
    channels: Word
    split: Word
    unit: Word  # parts start at multiples of this
    row_nanoseconds: Word


class Stretch(NamedTuple):
    """Some turns of some calls."""

    first_call: Word
    stop_call: Word
    first_turn: Word
    stop_turn: Word


class Team(NamedTuple):
    board: Word
    threads: Word
    bases: Word


def _claim_line(board: Int, part: Int) -> Int:
    return board + (2 * part + 1) * LINE


def _acquire(address: Int) -> Int:
    return Int(builder().load_atomic(pointer(I64, address), "acquire", 8))


def _release(value: Int, address: Int) -> None:
    builder().store_atomic(value.raw, pointer(I64, address), "release", 8)


def _claims(board: Int, part: Int, ticket: Int) -> Flag:
    line = pointer(I64, _claim_line(board, part))
    return Int(builder().atomic_rmw("max", line, ticket.raw, "acq_rel")) < ticket


def _pause() -> None:
    if TARGET.x86:
        intrinsic("x86.sse2.pause", ir.VoidType())


@contextmanager
def _denormals_as_zero() -> Iterator[None]:
    """On some x86 cores each denormal costs a hundred cycles."""
    if not TARGET.x86:
        yield
        return
    saved, changed = (pointer(ir.IntType(8), stack(4)) for _ in range(2))
    intrinsic("x86.sse.stmxcsr", ir.VoidType(), saved)
    flags = builder().or_(builder().load(builder().bitcast(saved, I32.as_pointer())), I32(0x8040))
    builder().store(flags, builder().bitcast(changed, I32.as_pointer()))
    intrinsic("x86.sse.ldmxcsr", ir.VoidType(), changed)
    yield
    intrinsic("x86.sse.ldmxcsr", ir.VoidType(), saved)


def _run_part(
    call: CallArgs, top: Int, bottom: Int, bases: Int, part: Int, parts: Int, thread: Int
) -> None:
    box, zero = stack(8 * word_count(Box)), integer(0)
    for index, word in enumerate(
        Box(top, bottom, zero, call.columns, zero, call.channels, thread, bases)
    ):
        store(word, box, 8 * index)
    edges = box + call.split * 16
    with when(parts > 1):
        start, stop = load_int(edges), load_int(edges, 8)
        units = (stop - start).divided_up(call.unit)
        for side in (0, 1):
            edge = start + (units * (part + side)).divided_up(parts) * call.unit
            store(edge.at_most(stop), edges, 8 * side)
    with when(load_int(edges) < load_int(edges, 8)):
        kernel = builder().inttoptr(
            call.kernel.raw, ir.FunctionType(ir.VoidType(), [I64, I64]).as_pointer()
        )
        builder().call(kernel, [call.args.raw, box.raw])


def lead(stretch_address: Int, team_address: Int) -> None:
    stretch, team = read(Stretch, stretch_address), read(Team, team_address)
    with _denormals_as_zero():
        for turn in loop(stretch.first_turn, stretch.stop_turn):
            for address in loop(stretch.first_call, stretch.stop_call, 8 * word_count(CallArgs)):
                call = read(CallArgs, address)
                top, bottom = (
                    (load_int(call.bounds, (turn + side) * 8) - call.first_row)
                    .at_least(0)
                    .divided_up(call.row_step)
                    .at_most(call.rows)
                    for side in (0, 1)
                )
                with when(top < bottom):
                    worth = (bottom - top) * call.row_nanoseconds // SMALLEST_PART
                    _share(
                        team, address, call, top, bottom, worth.at_most(team.threads).at_least(1)
                    )


def _share(team: Team, address: Int, call: CallArgs, top: Int, bottom: Int, parts: Int) -> None:
    board, zero = team.board, integer(0)
    for alone in either(parts.equals(1)):
        if alone:
            _run_part(call, top, bottom, team.bases, zero, parts, zero)
            continue
        for offset, word in ((CALL, address), (TOP, top), (BOTTOM, bottom), (BASES, team.bases)):
            store(word, board, offset)
        ticket = (load_int(board, TICKET) // MAX_THREADS + 1) * MAX_THREADS + parts - 1
        _release(ticket, board + TICKET)
        _run_part(call, top, bottom, team.bases, zero, parts, zero)
        for part in loop(1, parts):
            done = _claim_line(board, part) + LINE
            with when(_acquire(done) < ticket):
                for own in either(_claims(board, part, ticket)):
                    if own:
                        _run_part(call, top, bottom, team.bases, part, parts, zero)
                    else:
                        with repeat(lambda: _acquire(done) < ticket):  # noqa: B023
                            _pause()


def serve(board: Int, thread: Int) -> None:
    """Take this thread's part of each posted call. Returns when the run ends or goes quiet."""
    seen, idle = Variable(integer(0)), Variable(integer(0))
    with (
        _denormals_as_zero(),
        repeat(lambda: (idle.value < _IDLE_SPINS) & (_acquire(board + RUN) > 0)),
    ):
        ticket = _acquire(board + TICKET)
        parts, fresh = ticket % MAX_THREADS + 1, ticket > seen.value
        seen.value, idle.value = ticket, select(~fresh, idle.value + 1, 0)
        # The leader cannot move on from a claimed part, so the posted call stays as it is.
        with when(fresh & (thread < parts)), when(_claims(board, thread, ticket)):
            call, top, bottom, bases = (load_int(board, at) for at in (CALL, TOP, BOTTOM, BASES))
            _run_part(read(CallArgs, call), top, bottom, bases, thread, parts, thread)
            _release(ticket, _claim_line(board, thread) + LINE)
        _pause()
