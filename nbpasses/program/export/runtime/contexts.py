"""A context: an arena, some threads, and its own relocated copy of each Program's words."""

from nbpasses.kernels.emit.access import load_int, move_bytes, store
from nbpasses.kernels.emit.control import Variable, loop, when
from nbpasses.kernels.emit.records import read, word_count
from nbpasses.kernels.emit.values import Int, Unsigned, integer, select
from nbpasses.plan.placement import ALIGNMENT
from nbpasses.program.export.records import ContextRecord, ProgramRecord, Space, Start, Status
from nbpasses.program.export.runtime.language import (
    MAP_FAILED,
    description,
    each,
    explain,
    leave,
    new_pages,
    refuse,
    write,
)
from nbpasses.program.export.runtime.threads import start_helpers, stop_helpers, usable_cores
from nbpasses.program.libc import call_c


def arena_bytes() -> Int:
    """With room to align it."""
    return integer(description().arena_bytes) + (ALIGNMENT - 1)


def new_context(
    model: Int, threads: Int, arena: Int, given_bytes: Int, result: Int, error: Int
) -> None:
    about, wrong = description(), Status.BAD_ARGUMENT
    refuse(result.equals(0), error, wrong, "the place for the context is NULL")
    store(integer(0), result)
    refuse(model.equals(0), error, wrong, "the model is NULL")
    is_small = ~arena.equals(0) & (Unsigned(given_bytes.raw) < arena_bytes())
    small = "the arena has %lu bytes, and must have %lu"
    refuse(is_small, error, wrong, small, given_bytes, arena_bytes())

    context = new_pages(about.context_bytes)
    refuse(context.equals(MAP_FAILED), error, Status.NO_MEMORY, "there is no room for a context")
    mapped = Variable(integer(0))
    with when(arena.equals(0)):
        mapped.value = new_pages(about.arena_bytes)
    with when(mapped.value.equals(MAP_FAILED)):
        call_c("munmap", context, about.context_bytes)
        explain(error, "there is no room for an arena of %lu bytes", about.arena_bytes)
        leave(int(Status.NO_MEMORY))

    wanted = Unsigned(select(threads.equals(0), usable_cores(), threads).raw)
    write(
        ContextRecord,
        context,
        arena=(arena + mapped.value).divided_up(ALIGNMENT) * ALIGNMENT,
        mapped_arena=mapped.value,
        threads=wanted.at_most(about.threads),
    )
    for program in each(ProgramRecord, about.programs, about.program_count):
        _relocate(program, context, model)
    start_helpers(context)
    store(context, result)


def _relocate(program: ProgramRecord, context: Int, weights: Int) -> None:
    words = context + program.words_offset
    move_bytes(program.words_bytes, program.words, words)
    for number in loop(0, program.relocation_count):
        index, section = (load_int(program.relocations, number * 8 + at, 4) for at in (0, 4))
        space, offset = read(Start, program.starts + section * (8 * word_count(Start)))
        base = select(space.equals(int(Space.WEIGHTS)), weights, 0)
        base = select(space.equals(int(Space.CONTEXT)), context, base)
        store(load_int(words, index * 8) + base + offset, words, index * 8)


def free_context(context: Int) -> None:
    with when(~context.equals(0)):
        about, arena = description(), read(ContextRecord, context).mapped_arena
        stop_helpers(context)
        with when(~arena.equals(0)):
            call_c("munmap", arena, about.arena_bytes)
        call_c("munmap", context, about.context_bytes)
