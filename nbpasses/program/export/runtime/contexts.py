"""A context: an arena, some threads, and room for its own copy of each Program's words."""

from nbpasses.kernels.emit.access import store
from nbpasses.kernels.emit.control import either, when
from nbpasses.kernels.emit.records import read
from nbpasses.kernels.emit.values import Int, Unsigned, integer, select
from nbpasses.plan.placement import ALIGNMENT
from nbpasses.program.export.records import ContextRecord, Status
from nbpasses.program.export.runtime.language import description, explain, leave, refuse, write
from nbpasses.program.export.runtime.pages import (
    MAP_FAILED,
    commit,
    new_pages,
    reserve,
    unmap,
    whole_pages,
)
from nbpasses.program.export.runtime.threads import start_helpers, stop_helpers, usable_cores

_NO_ARENA = "there is no room for an arena of %lu bytes"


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
    wanted = Unsigned(select(threads.equals(0), usable_cores(), threads).raw)
    write(ContextRecord, context, weights=model, threads=wanted.at_most(about.threads))
    for is_given in either(~arena.equals(0)):
        if is_given:
            aligned = arena.divided_up(ALIGNMENT) * ALIGNMENT
            write(ContextRecord, context, arena=aligned, usable_arena=about.arena_bytes)
            continue
        for is_fixed in either(about.resizer.equals(0)):
            mapped = (new_pages if is_fixed else reserve)(about.arena_bytes)
            usable = about.arena_bytes if is_fixed else 0
            write(ContextRecord, context, arena=mapped, mapped_arena=mapped, usable_arena=usable)
    with when(read(ContextRecord, context).mapped_arena.equals(MAP_FAILED)):
        unmap(context, about.context_bytes)
        explain(error, _NO_ARENA, about.arena_bytes)
        leave(int(Status.NO_MEMORY))
    start_helpers(context)
    store(context, result)


def grow_arena(context: Int, nbytes: Int, error: Int) -> None:
    record, most = read(ContextRecord, context), description().arena_bytes
    large = "these sizes need an arena of %lu bytes, and the export has %lu"
    refuse(nbytes > most, error, Status.BAD_SHAPE, large, nbytes, most)
    with when(nbytes > record.usable_arena):
        refuse(~commit(record.arena, nbytes), error, Status.NO_MEMORY, _NO_ARENA, nbytes)
        write(ContextRecord, context, usable_arena=whole_pages(nbytes))


def free_context(context: Int) -> None:
    with when(~context.equals(0)):
        about, arena = description(), read(ContextRecord, context).mapped_arena
        stop_helpers(context)
        with when(~arena.equals(0)):
            unmap(arena, about.arena_bytes)
        unmap(context, about.context_bytes)
