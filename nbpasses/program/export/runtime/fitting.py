"""Find the Program whose guards hold for a run's sizes, and fit the context's copy to them."""

from nbpasses.kernels.emit import control
from nbpasses.kernels.emit.access import load_int, move_bytes, store
from nbpasses.kernels.emit.control import either, loop, when
from nbpasses.kernels.emit.records import read, word_count
from nbpasses.kernels.emit.values import Int, integer, select
from nbpasses.program.export.records import ContextRecord, ProgramRecord, Space, Start, Status
from nbpasses.program.export.runtime.language import (
    description,
    explain,
    explain_more,
    leave,
    text,
    write,
)
from nbpasses.program.export.runtime.tensors import Ports
from nbpasses.program.program import FIRST_DIMENSION


def fit(context: Int, ports: Ports, error: Int) -> ProgramRecord:
    """It also gives the outputs their shapes."""
    about = description()
    for is_fixed in either(about.resizer.equals(0)):
        if is_fixed:
            _relocate(read(ProgramRecord, about.programs), context)
            write(ContextRecord, context, program=about.programs)
            for port in ports.outputs():
                move_bytes(port.info.rank * 8, port.most, port.shape)
            continue
        _take_dimensions(context, ports)
        _choose(context, ports, error)
        for port in ports.outputs():
            places = load_int(_chosen(context).shape_places, port.number * 8)
            for axis in loop(0, port.info.rank):
                store(value_at(context, load_int(places, axis * 8)), port.shape, axis * 8)
    return _chosen(context)


def value_at(context: Int, place: Int) -> Int:
    return load_int(context + description().values_offset, place * 8)


def _chosen(context: Int) -> ProgramRecord:
    return read(ProgramRecord, read(ContextRecord, context).program)


def _take_dimensions(context: Int, ports: Ports) -> None:
    """If they are the last run's, its Program stays chosen."""
    for port in ports.inputs():
        first = (
            context
            + description().values_offset
            + (port.link.first_dimension + FIRST_DIMENSION) * 8
        )
        for offset in loop(0, port.info.rank * 8, 8):
            size = load_int(port.shape, offset)
            with when(~load_int(first, offset).equals(size)):
                store(size, first, offset)
                write(ContextRecord, context, program=0)


def _choose(context: Int, ports: Ports, error: Int) -> None:
    about, size = description(), 8 * word_count(ProgramRecord)
    values = context + about.values_offset
    for address in loop(about.programs, about.programs + about.program_count * size, size):
        with when(read(ContextRecord, context).program.equals(0)):
            program = read(ProgramRecord, address)
            _relocate(program, context)
            control.call(
                about.resizer, context + program.words_offset + program.sizing_entry, values
            )
            write(ContextRecord, context, program=select(load_int(values) > 0, address, 0))
    with when(read(ContextRecord, context).program.equals(0)):
        explain(error, "the model cannot take these shapes together:")
        for port in ports.inputs():
            explain_more(error, " %s[", port.info.name)
            for axis in loop(0, port.info.rank):
                explain_more(
                    error,
                    "%s%ld",
                    select(axis > 0, text(", "), text("")),
                    load_int(port.shape, axis * 8),
                )
            explain_more(error, "]")
        leave(int(Status.BAD_SHAPE))


def _relocate(program: ProgramRecord, context: Int) -> None:
    """Only once it is tried, so that a Program for rare sizes takes no memory."""
    words, weights = context + program.words_offset, read(ContextRecord, context).weights
    with when(load_int(context, program.ready_offset).equals(0)):
        store(integer(1), context, program.ready_offset)
        move_bytes(program.words_bytes, program.words, words)
        for number in loop(0, program.relocation_count):
            index, section = (load_int(program.relocations, number * 8 + at, 4) for at in (0, 4))
            space, offset = read(Start, program.starts + section * (8 * word_count(Start)))
            base = select(space.equals(int(Space.WEIGHTS)), weights, 0)
            base = select(space.equals(int(Space.CONTEXT)), context, base)
            store(load_int(words, index * 8) + base + offset, words, index * 8)
