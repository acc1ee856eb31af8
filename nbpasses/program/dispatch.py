"""The compiled loop that runs a plan's calls, and shares each among threads.

The leader posts a stretch of calls, and every thread walks through it, taking its own part of each
call and then waiting for the others' parts. A part that stays unclaimed for long is taken by
whoever waits for it, so a thread that is late, or is never scheduled, costs only its help.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from nbpasses.kernels.emit import control
from nbpasses.kernels.emit.access import load_int, pointer, store
from nbpasses.kernels.emit.control import Variable, loop, repeat, stack, when
from nbpasses.kernels.emit.records import Box, Word, read, word_count
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import (
    I32,
    I64,
    Flag,
    Index,
    Int,
    builder,
    integer,
    intrinsic,
    select,
)
from nbpasses.program.waiting import SPINS, wait

# The board that threads share: a cache line for the post, then `LINES_A_THREAD` for each.
LINE, LINES_A_THREAD = 128, 4
TICKET, STRETCH, TEAM, FIRINGS, RUNNING = range(0, 40, 8)
# The last ticket that a thread joined and left, and the last firing claimed and done of its part.
_JOINED, _LEFT, _CLAIMED, _DONE = range(LINE, 5 * LINE, LINE)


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
    parts: Word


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


def _mark(board: Int, thread: Index, which: int) -> Int:
    return board + thread * (LINES_A_THREAD * LINE) + which


def _acquire(address: Int) -> Int:
    return Int(builder().load_atomic(pointer(I64, address), "acquire", 8))


def _release(value: Int, address: Int) -> None:
    builder().store_atomic(value.raw, pointer(I64, address), "release", 8)


def _wins(mark: Int, number: Int) -> Flag:
    """Of all the threads that raise the mark to `number`, the first wins."""
    return Int(builder().atomic_rmw("max", pointer(I64, mark), number.raw, "acq_rel")) < number


def _wait_for(mark: Int, number: Int) -> None:
    tries = Variable(integer(0))
    with repeat(lambda: _acquire(mark) < number):
        wait(tries.value)
        tries.value += 1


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


class _Firing(NamedTuple):
    """One call on one window."""

    team: Team
    call: CallArgs
    top: Int
    bottom: Int
    number: Int
    thread: Int

    def run(self, part: Int, parts: Int) -> None:
        call, box, zero = self.call, stack(8 * word_count(Box)), integer(0)
        whole = (self.top, self.bottom, zero, call.columns, zero, call.channels)
        for index, word in enumerate((*whole, self.thread, self.team.bases)):
            store(word, box, 8 * index)
        edges = box + call.split * 16
        with when(parts > 1):
            start, stop = load_int(edges), load_int(edges, 8)
            units = (stop - start).divided_up(call.unit)
            for side in (0, 1):
                edge = start + (units * (part + side)).divided_up(parts) * call.unit
                store(edge.at_most(stop), edges, 8 * side)
        with when(load_int(edges) < load_int(edges, 8)):
            control.call(call.kernel, call.args, box)

    def share(self, patience: Variable[Int]) -> None:
        """Returns once every part is done."""
        parts = self.call.parts.at_most(self.team.threads)
        for offset in loop(0, parts):
            part = (self.thread + offset) % parts
            claimed, done = (_mark(self.team.board, part, which) for which in (_CLAIMED, _DONE))
            claim_at = select(part.equals(self.thread), integer(0), patience.value)
            tries = Variable(integer(0))
            with repeat(lambda: _acquire(done) < self.number):  # noqa: B023
                # Looking at another's claim takes its cache line away, so that is the last resort.
                with when(tries.value.equals(claim_at)):
                    won = _wins(claimed, self.number)
                    with when(won):
                        self.run(part, parts)
                        _release(self.number, done)
                    with when(~part.equals(self.thread)):
                        patience.value = select(won, integer(0), SPINS)
                with when(~tries.value.equals(claim_at)):
                    wait(tries.value)
                tries.value += 1


def _walk(stretch_address: Int, team_address: Int, thread: Int, firings: Int) -> Int:
    """Gives the number of the last firing."""
    stretch, team = read(Stretch, stretch_address), read(Team, team_address)
    number, patience = Variable(firings), Variable(integer(SPINS))
    for turn in loop(stretch.first_turn, stretch.stop_turn):
        for address in loop(stretch.first_call, stretch.stop_call, 8 * word_count(CallArgs)):
            call = read(CallArgs, address)
            rows = (load_int(call.bounds, (turn + side) * 8) - call.first_row for side in (0, 1))
            top, bottom = (
                row.at_least(0).divided_up(call.row_step).at_most(call.rows) for row in rows
            )
            with when(top < bottom):
                number.value += 1
                _Firing(team, call, top, bottom, number.value, thread).share(patience)
    return number.value


def lead(stretch: Int, team_address: Int) -> None:
    team = read(Team, team_address)
    board, ticket = team.board, load_int(team.board, TICKET) + 1
    store(stretch, board, STRETCH)
    store(team_address, board, TEAM)
    _release(ticket, board + TICKET)
    with _denormals_as_zero():
        firings = _walk(stretch, team_address, integer(0), load_int(board, FIRINGS))
    # The post must stay as it is for each helper that has joined; the others no longer can.
    for helper in loop(1, team.threads):
        with when(~_wins(_mark(board, helper, _JOINED), ticket)):
            _wait_for(_mark(board, helper, _LEFT), ticket)
    store(firings, board, FIRINGS)


def serve(board: Int, thread: Int) -> None:
    """Join each stretch that is posted. Returns when the run ends."""
    seen, idle = Variable(integer(0)), Variable(integer(0))
    with _denormals_as_zero(), repeat(lambda: _acquire(board + RUNNING) > 0):
        ticket = _acquire(board + TICKET)
        fresh = ticket > seen.value
        seen.value, idle.value = ticket, select(fresh, integer(0), idle.value + 1)
        with when(fresh), when(_wins(_mark(board, thread, _JOINED), ticket)):
            stretch, team, firings = (load_int(board, at) for at in (STRETCH, TEAM, FIRINGS))
            _walk(stretch, team, thread, firings)
            _release(ticket, _mark(board, thread, _LEFT))
        wait(idle.value)


class AbreastArgs(NamedTuple):
    lead: Word
    stretches: Word  # the address of their addresses
    length: Word
    teams: Word  # of one thread each: an address for each row


def abreast(args_address: Int, box_address: Int) -> None:
    """Each row is a whole run of a nested plan."""
    args, box = read(AbreastArgs, args_address), read(Box, box_address)
    for row in loop(box.top, box.bottom):
        for index in loop(0, args.length):
            stretch, team = load_int(args.stretches, index * 8), load_int(args.teams, row * 8)
            control.call(args.lead, stretch, team)
