"""A context's helper threads. As in the notebook, they sleep between runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from nbpasses.kernels.emit import control
from nbpasses.kernels.emit.access import load_int, store
from nbpasses.kernels.emit.control import Variable, loop, repeat, stack, when
from nbpasses.kernels.emit.records import read, word_count
from nbpasses.kernels.emit.values import I64, Int, builder, integer, intrinsic, select
from nbpasses.program.dispatch import RUNNING, acquire, release
from nbpasses.program.export.records import HELPER_BYTES, ContextRecord, Helper
from nbpasses.program.export.runtime.language import address_of, description, field, write
from nbpasses.program.libc import call_c
from nbpasses.tuning.export import HELPER_STACK_BYTES

HELPER = "nbpasses.helper"
# Room for a `sigset_t`, a `cpu_set_t` or a `pthread_attr_t`.
_SET_BYTES = 128
_SET_MASK = 2


def _board(context: Int) -> Int:
    return context + integer(description().board_offset)


def _helper_at(context: Int, index: Int) -> Int:
    return context + integer(description().helpers_offset) + index * HELPER_BYTES


def _semaphore(record: Int) -> Int:
    return record + 8 * word_count(Helper)


def usable_cores() -> Int:
    """Or any number, where there are more than a `cpu_set_t` holds."""
    cores, count = stack(_SET_BYTES), Variable(integer(8 * _SET_BYTES))
    with when(call_c("sched_getaffinity", 0, _SET_BYTES, cores).equals(0)):
        count.value = integer(0)
        for offset in loop(0, _SET_BYTES, 8):
            count.value += Int(intrinsic("ctpop.i64", I64, load_int(cores, offset).raw))
    return count.value


def helper(record: Int) -> Int:
    context, number, _ = read(Helper, record)
    with repeat(lambda: acquire(field(ContextRecord, context, "closing")).equals(0)):
        call_c("sem_wait", _semaphore(record))
        control.call(description().server, _board(context), number)
    return integer(0)


def start_helpers(context: Int) -> None:
    """If some cannot start, the others take their parts. None gets the host's signals."""
    write(ContextRecord, context, started=0, process=call_c("getpid"))
    attributes, blocked, before = (stack(_SET_BYTES) for _ in range(3))
    call_c("pthread_attr_init", attributes)
    call_c("pthread_attr_setstacksize", attributes, HELPER_STACK_BYTES)
    call_c("sigfillset", blocked)
    call_c("pthread_sigmask", _SET_MASK, blocked, before)
    main = address_of(builder().module.globals[HELPER])
    for _ in loop(1, read(ContextRecord, context).threads):
        started = read(ContextRecord, context).started
        record = _helper_at(context, started)
        write(Helper, record, context=context, number=started + 1)
        call_c("sem_init", _semaphore(record), 0, 0)
        failure = call_c(
            "pthread_create", field(Helper, record, "thread"), attributes, main, record
        )
        write(ContextRecord, context, started=select(failure.equals(0), started + 1, started))
    call_c("pthread_sigmask", _SET_MASK, before, 0)
    call_c("pthread_attr_destroy", attributes)


def stop_helpers(context: Int) -> None:
    state = read(ContextRecord, context)
    release(integer(1), field(ContextRecord, context, "closing"))
    for index in loop(0, select(state.process.equals(call_c("getpid")), state.started, 0)):
        record = _helper_at(context, index)
        call_c("sem_post", _semaphore(record))
        call_c("pthread_join", read(Helper, record).thread, 0)


@contextmanager
def helping(context: Int, threads: Int, process: Int) -> Iterator[Int]:
    """Wake the helpers for a run on `threads` threads. Gives the board that they share."""
    about, board = description(), _board(context)
    with when(threads > 1):
        # A fork leaves no threads, and maybe half a run's marks.
        with when(~read(ContextRecord, context).process.equals(process)):
            for offset in loop(about.board_offset, about.helpers_offset, 8):
                store(integer(0), context, offset)
            start_helpers(context)
        release(integer(1), board + RUNNING)
        for index in loop(0, read(ContextRecord, context).started):
            semaphore = _semaphore(_helper_at(context, index))
            call_c("sem_trywait", semaphore)  # A call that it has not answered yet.
            call_c("sem_post", semaphore)
    yield board
    release(integer(0), board + RUNNING)
