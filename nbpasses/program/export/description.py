"""A library's data, as LLVM IR: its Programs' words and tables, and what the runtime must know."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from nbpasses.kernels.emit.records import word_count
from nbpasses.kernels.launch import Variant
from nbpasses.ops.carried import Carried
from nbpasses.plan.placement import ALIGNMENT
from nbpasses.plan.steps import OVERREAD_BYTES
from nbpasses.program.commands import ARENA
from nbpasses.program.dispatch import LINE, board_bytes, serve
from nbpasses.program.export import records
from nbpasses.program.export.interface import Interface, Port
from nbpasses.program.export.records import MAX_RANK, PAGE_BYTES, Extent, Need, Space, Start, Update
from nbpasses.program.export.weights_file import WeightsFile, rounded_up
from nbpasses.program.formulas import resize
from nbpasses.program.interpreter import interpret
from nbpasses.program.program import Program, Role, Section
from nbpasses.tuning.runtime import WAKING_SECONDS

_DEAD_END = "these inputs lead into a branch or a loop that cannot take their shapes: "
_STAMP = "nbpasses.stamp"


class Symbol(NamedTuple):
    """An address that the linker will know."""

    name: str
    offset: int = 0

    def __str__(self) -> str:
        return f'ptrtoint (ptr getelementptr (i8, ptr @"{self.name}", i64 {self.offset}) to i64)'


def _bytes_constant(data: bytes) -> str:
    escaped = "\\" + data.hex("\\") if data else ""
    return f'constant [{len(data)} x i8] c"{escaped}", align {ALIGNMENT}'


def stamp_module(stamp: bytes) -> str:
    """It stands apart, since it is a digest of the rest."""
    return f'@"{_STAMP}" = {_bytes_constant(stamp)}'


class _Data:
    def __init__(self) -> None:
        self._symbols: dict[str, Symbol] = {}

    def _define(self, definition: str) -> Symbol:
        return self._symbols.setdefault(definition, Symbol(f"data.{len(self._symbols)}"))

    def bytes(self, data: bytes) -> Symbol:
        return self._define(_bytes_constant(data))

    def text(self, string: str) -> Symbol:
        return self.bytes(string.encode(errors="backslashreplace") + b"\0")

    def words(self, values: Iterable[int | Symbol]) -> Symbol:
        listed = [f"i64 {each if isinstance(each, Symbol) else int(each)}" for each in values]
        return self._define(f"constant [{len(listed)} x i64] [{', '.join(listed)}]")

    def records(self, listed: Iterable[Iterable[Any]]) -> Symbol:
        return self.words(word for record in listed for word in record)

    def lines(self) -> list[str]:
        return [f'@"{symbol.name}" = private {text}' for text, symbol in self._symbols.items()]


class Describer:
    """`symbols` has the name of each kernel's function. A NumPy step can only be a misfit."""

    def __init__(
        self, interface: Interface, weights: WeightsFile, symbols: Mapping[Variant, str]
    ) -> None:
        self._interface, self._weights, self._symbols = interface, weights, symbols
        self._ports, self._order = interface.all_inputs + interface.all_outputs, interface.order
        self._data = _Data()
        self._context_bytes = 8 * word_count(records.ContextRecord)
        held_bytes = records.HELD_BYTES * len(interface.carried)
        self._state_bytes = rounded_up(8 * word_count(records.StateRecord) + held_bytes, PAGE_BYTES)

    def _reserve(self, nbytes: int) -> int:
        """The offset of that many bytes in each context."""
        offset = rounded_up(self._context_bytes, LINE)
        self._context_bytes = offset + nbytes
        return offset

    def _code(self, function: Any) -> Symbol | int:
        return Symbol(self._symbols[function,]) if (function,) in self._symbols else 0

    def module(self, programs: Sequence[Program], arena_bytes: int, needs: Sequence[Need]) -> str:
        data, interface = self._data, self._interface
        threads = max(program.threads for program in programs)
        values = max((each.sizing.value_count for each in programs if each.sizing), default=0)
        firsts = list(accumulate((len(port.most) for port in self._ports), initial=0))
        description = records.Description(
            stamp=Symbol(_STAMP),
            weights_name=data.text(interface.weights),
            weights_bytes=self._weights.nbytes,
            paged_offset=self._weights.paged_offset,
            needs=data.records(need._replace(name=data.text(need.name)) for need in needs),
            need_count=len(needs),
            infos=data.records(self._info(self._ports[at]) for at in self._order),
            links=data.records(records.Link(ARENA + 1 + at, firsts[at]) for at in self._order),
            input_count=len(interface.inputs),
            output_count=len(interface.outputs),
            state_header_bytes=self._state_bytes,
            carried=data.records(map(self._carried, interface.carried)),
            carried_count=len(interface.carried),
            state_bytes=self._state_bytes,
            interpreter=self._code(interpret),
            server=self._code(serve),
            resizer=self._code(resize),
            dimension_count=firsts[len(interface.all_inputs)],
            threads=threads,
            arena_bytes=arena_bytes + OVERREAD_BYTES,
            board_offset=self._reserve(board_bytes(threads)),
            helpers_offset=self._reserve(records.HELPER_BYTES * threads),
            frame_offset=self._reserve(max(program.context_bytes for program in programs)),
            tensors_offset=self._reserve(2 * records.TENSOR_BYTES * len(interface.carried)),
            values_offset=self._reserve(8 * values),
            programs=data.records(map(self._program, programs)),
            program_count=len(programs),
            context_bytes=self._context_bytes,
        )
        root = data.words(description)
        return "\n".join(
            [
                *(f'declare void @"{name}"(i64, i64)' for name in self._symbols.values()),
                f'@"{_STAMP}" = external constant i8',
                *data.lines(),
                f'@"{records.DESCRIPTION}" = alias i8, ptr @"{root.name}"',
            ]
        )

    def _info(self, port: Port) -> list[Any]:
        text, padding = self._data.text, [0] * (MAX_RANK - len(port.most))
        info = records.Info(
            text(port.name), text(port.dtype.name), port.dtype.itemsize, len(port.most)
        )
        return [*info, *port.least, *padding, *port.most, *padding, *port.sample, *padding]

    def _carried(self, each: Carried) -> records.CarriedRecord:
        interface, update = self._interface, Update[each.update.upper()]
        ports = [port for port in self._ports if port.name in (each.input, each.output)]
        nbytes = max(math.prod(port.most) * port.dtype.itemsize for port in ports)
        offset, capacity = self._state_bytes, rounded_up(nbytes + 1, PAGE_BYTES)
        self._state_bytes += capacity * (1 if update is Update.APPENDED else 2)
        names = [port.name for port in interface.inputs]
        start = (
            Extent(names.index(size[0]), size[1]) if isinstance(size, tuple) else Extent(-1, size)
            for size in each.start
        )
        return records.CarriedRecord(update, offset, capacity, self._data.records(start))

    def _program(self, program: Program) -> records.ProgramRecord:
        data, sizing = self._data, program.sizing
        places = [*[()] * program.input_count, *sizing.output_shapes] if sizing else []
        ready_offset = self._reserve(8)
        words_offset = self._reserve(program.words.nbytes)
        faults_offset = self._reserve(8 * len(program.faults))
        kernels = [Start(Space.LIBRARY, Symbol(self._symbols[each])) for each in program.kernels]
        starts = data.records(
            [
                *reversed(kernels),
                Start(Space.CONTEXT, words_offset),
                Start(Space.CONTEXT, faults_offset),
                *map(self._start, program.sections),
            ]
        )
        return records.ProgramRecord(
            words=data.bytes(program.words.tobytes()),
            words_bytes=program.words.nbytes,
            words_offset=words_offset,
            entry=program.entry,
            relocations=data.bytes(program.relocations.T.astype(np.int32).tobytes()),
            relocation_count=program.relocations.shape[1],
            starts=starts._replace(offset=8 * word_count(Start) * len(kernels)),
            faults_offset=faults_offset,
            messages=data.records(map(data.text, message) for message in program.faults),
            fault_count=len(program.faults),
            dead_ends=data.words(
                data.text(_DEAD_END + step.op.attrs["cause"]) for step in program.numpy_steps
            ),
            keeps_denormals=program.keeps_denormals,
            is_brief=program.seconds < WAKING_SECONDS,
            ready_offset=ready_offset,
            sizing_entry=sizing.entry if sizing else 0,
            arena_place=sizing.arena_bytes if sizing else 0,
            shape_places=data.words(data.words(places[at]) for at in self._order if sizing),
        )

    def _start(self, section: Section) -> Start:
        """Kernels trust their tables, so those are in the library and not in the weights file."""
        if section.role is Role.TABLE:
            table = section.array.tobytes() + bytes(OVERREAD_BYTES)
            return Start(Space.LIBRARY, self._data.bytes(table))
        return Start(Space.WEIGHTS, self._weights.offset_of(section.array))
