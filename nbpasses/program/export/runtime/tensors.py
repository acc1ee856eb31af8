"""Check the caller's arrays against what the model takes and gives."""

from collections.abc import Iterator
from typing import NamedTuple

from nbpasses.kernels.emit.access import load_int
from nbpasses.kernels.emit.control import Variable, loop
from nbpasses.kernels.emit.records import read, word_count
from nbpasses.kernels.emit.values import Flag, Index, Int, Unsigned, integer, select
from nbpasses.program.export.records import (
    INFO_BYTES,
    SHAPE_BYTES,
    TENSOR_BYTES,
    Info,
    Link,
    Status,
    Tensor,
)
from nbpasses.program.export.runtime.language import description, refuse, text


class Port(NamedTuple):
    """A `Tensor`, beside its `Info`. `number` is its place among the infos."""

    number: Int
    address: Int
    info_address: Int

    @property
    def tensor(self) -> Tensor:
        return read(Tensor, self.address)

    @property
    def info(self) -> Info:
        return read(Info, self.info_address)

    @property
    def link(self) -> Link:
        return read(Link, self.number * (8 * word_count(Link)) + description().links)

    @property
    def shape(self) -> Int:
        return self.address + 8 * word_count(Tensor)

    @property
    def least(self) -> Int:
        return self.info_address + 8 * word_count(Info)

    @property
    def most(self) -> Int:
        return self.least + SHAPE_BYTES

    @property
    def label(self) -> tuple[Int, Int]:
        """For "the %s `%s`"."""
        is_input = self.number < description().input_count
        return select(is_input, text("input"), text("output")), self.info.name

    def needed_bytes(self) -> Int:
        return bytes_of(self.info, self.shape)


def bytes_of(info: Info, shape: Int) -> Int:
    total = Variable(integer(info.item_bytes))
    for axis in loop(0, info.rank):
        total.value *= load_int(shape, axis * 8)
    return total.value


class Ports:
    """Those that stand for the state are kept in the context."""

    def __init__(self, context: Int, inputs: Int, outputs: Int) -> None:
        self._about = about = description()
        self._tables = inputs, outputs, context + about.tensors_offset
        self._given = about.input_count + about.output_count

    def at(self, number: Int) -> Port:
        (inputs, outputs, carried), count = self._tables, self._about.input_count
        start = select(number < count, inputs, outputs - count * TENSOR_BYTES)
        start = select(number < self._given, start, carried - self._given * TENSOR_BYTES)
        return Port(number, start + number * TENSOR_BYTES, number * INFO_BYTES + self._about.infos)

    def _two_ranges(self, first: Int, count: Int, second: Int) -> Iterator[Port]:
        for index in loop(0, count + self._about.carried_count):
            yield self.at(select(index < count, first + index, second + index - count))

    def inputs(self) -> Iterator[Port]:
        return self._two_ranges(integer(0), self._about.input_count, self._given)

    def outputs(self) -> Iterator[Port]:
        about = self._about
        carried = self._given + about.carried_count
        return self._two_ranges(about.input_count, about.output_count, carried)

    def _between(self, first: Index, stop: Int) -> Iterator[Port]:
        return map(self.at, loop(first, stop))

    def all(self) -> Iterator[Port]:
        return self._between(0, self._given + self._about.carried_count * 2)

    def carried(self, index: Int) -> tuple[Port, Port]:
        """The input and the output."""
        number = self._given + index
        return self.at(number), self.at(number + self._about.carried_count)

    def check_present(self, error: Int) -> None:
        (inputs, outputs, _), about = self._tables, self._about
        missing = inputs.equals(0) & (about.input_count > 0)
        missing |= outputs.equals(0) & (about.output_count > 0)
        refuse(missing, error, Status.BAD_ARGUMENT, "the inputs or the outputs are NULL")

    def given_outputs(self) -> Iterator[Port]:
        return self._between(self._about.input_count, self._given)

    def check_shapes(self, error: Int) -> None:
        start = "axis %ld of the input `%s` has size %ld, and "
        for port in self.inputs():
            for axis in loop(0, port.info.rank):
                size, least, most = (
                    load_int(row, axis * 8) for row in (port.shape, port.least, port.most)
                )
                facts = axis, port.info.name, size
                for is_wrong, rule, limit in (
                    (least.equals(most) & ~size.equals(most), "must have %ld", most),
                    (size > most, "was exported for at most %ld", most),
                    (size < least, "must have at least %ld", least),
                ):
                    refuse(is_wrong, error, Status.BAD_SHAPE, start + rule, *facts, limit)

    def check_memory(self, error: Int, arena: Int) -> None:
        """Once all have their shapes."""
        wrong = Status.BAD_ARGUMENT
        for port in self._between(0, self._given):
            (data, given), needed = port.tensor, port.needed_bytes()
            short = "the %s `%s` has %lu bytes, and its shape takes %lu"
            refuse(Unsigned(given.raw) < needed, error, wrong, short, *port.label, given, needed)
            is_null = (needed > 0) & data.equals(0)
            refuse(is_null, error, wrong, "the data of the %s `%s` is NULL", *port.label)
            is_askew = (needed > 0) & (data % port.info.item_bytes > 0)
            askew = "the data of the %s `%s` is not aligned for %s"
            refuse(is_askew, error, wrong, askew, *port.label, port.info.dtype)
            in_arena = _overlap(data, needed, arena, self._about.arena_bytes)
            refuse(in_arena, error, wrong, "the %s `%s` overlaps the arena", *port.label)
        for port in self.given_outputs():
            data, needed = port.tensor.data, port.needed_bytes()
            for other in self._between(0, port.number):
                meet = _overlap(data, needed, other.tensor.data, other.needed_bytes())
                message = "the %s `%s` overlaps the %s `%s`"
                refuse(meet, error, wrong, message, *port.label, *other.label)


def _overlap(first: Int, first_bytes: Int, second: Int, second_bytes: Int) -> Flag:
    return first.at_least(second) < (first + first_bytes).at_most(second + second_bytes)
