"""The emitted loop that runs a launch's calls, and shares each among threads.

The leader posts a range of calls, and every thread walks through it, taking its own part of each
call and then waiting for the others' parts. A part that stays unclaimed for long is taken by
whoever waits for it, so a thread that is late, or is never scheduled, costs only its help.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from nbpasses.kernels.emit import control
from nbpasses.kernels.emit.access import load_int, pointer, store
from nbpasses.kernels.emit.control import Variable, either, loop, repeat, stack, when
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
from nbpasses.program.commands import CONTEXT_BYTES, Context
from nbpasses.program.waiting import wait
from nbpasses.tuning.runtime import SPINS

# The board that threads share: a cache line for the post, then `LINES_A_THREAD` for each.
LINE, LINES_A_THREAD = 128, 4
_TICKET, _CALLS, _CONTEXT, _TASKS, RUNNING = range(0, 40, 8)
# The last ticket that a thread joined and left, and the last task claimed and done of its part.
_JOINED, _LEFT, _CLAIMED, _DONE = range(LINE, 5 * LINE, LINE)
_FLUSH_BITS = 0x8040  # of MXCSR: flush to zero, and denormals are zero
_ARM_FLUSH_BIT = 1 << 24  # of FPCR, for both


class CallArgs(NamedTuple):
    """The kernel's row j is the step's row `j * row_step + first_row`, for j below `rows`."""

    kernel: Word
    args: Word
    bounds: Word  # the address of the step's row after each iteration
    row_step: Word
    first_row: Word
    rows: Word
    columns: Word
    channels: Word
    split: Word
    unit: Word  # parts start at multiples of this
    parts: Word


class CallRange(NamedTuple):
    """Some iterations of some calls."""

    first_call: Word
    stop_call: Word
    first_iteration: Word
    stop_iteration: Word


def board_bytes(threads: int) -> int:
    return (LINES_A_THREAD * threads + 1) * LINE


def _mark(board: Int, thread: Index, which: int) -> Int:
    return board + thread * (LINES_A_THREAD * LINE) + which


def acquire(address: Int) -> Int:
    return Int(builder().load_atomic(pointer(I64, address), "acquire", 8))


def release(value: Int, address: Int) -> None:
    builder().store_atomic(value.raw, pointer(I64, address), "release", 8)


def _wins(mark: Int, number: Int) -> Flag:
    """Of all the threads that raise the mark to `number`, the first wins."""
    return Int(builder().atomic_rmw("max", pointer(I64, mark), number.raw, "acq_rel")) < number


def _wait_for(mark: Int, number: Int) -> None:
    tries = Variable(integer(0))
    with repeat(lambda: acquire(mark) < number):
        wait(tries.value)
        tries.value += 1


@contextmanager
def denormal_mode(keeps_denormals: Int) -> Iterator[None]:
    """Otherwise they count as zero: on some x86 cores each one costs a hundred cycles."""
    if not TARGET.x86:
        control_word = Int(intrinsic("aarch64.get.fpcr", I64))
        flags = control_word.apply("or_", _ARM_FLUSH_BIT) - keeps_denormals * _ARM_FLUSH_BIT
        intrinsic("aarch64.set.fpcr", ir.VoidType(), flags.raw)
        yield
        intrinsic("aarch64.set.fpcr", ir.VoidType(), control_word.raw)
        return
    saved, changed = stack(4), stack(4)
    intrinsic("x86.sse.stmxcsr", ir.VoidType(), pointer(ir.IntType(8), saved))
    flushing = load_int(saved, 0, 4).apply("or_", _FLUSH_BITS)
    flags = flushing - keeps_denormals * _FLUSH_BITS
    builder().store(builder().trunc(flags.raw, I32), pointer(I32, changed))
    intrinsic("x86.sse.ldmxcsr", ir.VoidType(), pointer(ir.IntType(8), changed))
    yield
    intrinsic("x86.sse.ldmxcsr", ir.VoidType(), pointer(ir.IntType(8), saved))


class _Task(NamedTuple):
    """One call on one window."""

    context: Int
    call: CallArgs
    top: Int
    bottom: Int
    thread: Int

    def run(self, part: Int, parts: Int) -> None:
        call, box, zero = self.call, stack(8 * word_count(Box)), integer(0)
        whole = (self.top, self.bottom, zero, call.columns, zero, call.channels)
        for index, word in enumerate((*whole, self.thread, self.context + CONTEXT_BYTES)):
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

    def share(self, number: Int, patience: Variable[Int]) -> None:
        """Returns once every part is done."""
        board, threads = read(Context, self.context)[:2]
        parts = self.call.parts.at_most(threads)
        for offset in loop(0, parts):
            part = (self.thread + offset) % parts
            claimed, done = (_mark(board, part, which) for which in (_CLAIMED, _DONE))
            claim_at = select(part.equals(self.thread), integer(0), patience.value)
            tries = Variable(integer(0))
            with repeat(lambda: acquire(done) < number):  # noqa: B023
                # Looking at another's claim takes its cache line away, so that is the last resort.
                with when(tries.value.equals(claim_at)):
                    won = _wins(claimed, number)
                    with when(won):
                        self.run(part, parts)
                        release(number, done)
                    with when(~part.equals(self.thread)):
                        patience.value = select(won, integer(0), SPINS)
                with when(~tries.value.equals(claim_at)):
                    wait(tries.value)
                tries.value += 1


def _windows(calls_address: Int) -> Iterator[tuple[CallArgs, Int, Int]]:
    """Each call in each iteration, with its top and bottom rows, unless it is empty."""
    calls = read(CallRange, calls_address)
    for iteration in loop(calls.first_iteration, calls.stop_iteration):
        for address in loop(calls.first_call, calls.stop_call, 8 * word_count(CallArgs)):
            call = read(CallArgs, address)
            rows = (load_int(call.bounds, (iteration + side) * 8) for side in (0, 1))
            top, bottom = (
                (row - call.first_row).at_least(0).divided_up(call.row_step).at_most(call.rows)
                for row in rows
            )
            with when((top < bottom) & (call.columns > 0) & (call.channels > 0)):
                yield call, top, bottom


def _share_all(calls: Int, context: Int, thread: Int, tasks: Int) -> Int:
    """Tasks are numbered on from `tasks`. Gives the number of the last."""
    number, patience = Variable(tasks), Variable(integer(SPINS))
    for window in _windows(calls):
        number.value += 1
        _Task(context, *window, thread).share(number.value, patience)
    return number.value


def lead(calls: Int, context: Int) -> None:
    """Run a `CallRange`, with whichever of the pool's threads join in."""
    board, threads = read(Context, context)[:2]
    for alone in either(threads.equals(1)):
        if alone:
            for window in _windows(calls):
                _Task(context, *window, integer(0)).run(integer(0), integer(1))
            continue
        ticket = load_int(board, _TICKET) + 1
        store(calls, board, _CALLS)
        store(context, board, _CONTEXT)
        release(ticket, board + _TICKET)
        tasks = _share_all(calls, context, integer(0), load_int(board, _TASKS))
        # The post must stay as it is for each helper that has joined; the others no longer can.
        for helper in loop(1, threads):
            with when(~_wins(_mark(board, helper, _JOINED), ticket)):
                _wait_for(_mark(board, helper, _LEFT), ticket)
        store(tasks, board, _TASKS)


def serve(board: Int, thread: Int) -> None:
    """Join each launch that is posted. Returns when the run ends."""
    seen, idle = Variable(integer(0)), Variable(integer(0))
    with repeat(lambda: acquire(board + RUNNING) > 0):
        ticket = acquire(board + _TICKET)
        fresh = ticket > seen.value
        seen.value, idle.value = ticket, select(fresh, integer(0), idle.value + 1)
        with when(fresh), when(_wins(_mark(board, thread, _JOINED), ticket)):
            calls, context, tasks = (load_int(board, at) for at in (_CALLS, _CONTEXT, _TASKS))
            with denormal_mode(read(Context, context).keeps_denormals):
                _share_all(calls, context, thread, tasks)
            release(ticket, _mark(board, thread, _LEFT))
        wait(idle.value)
