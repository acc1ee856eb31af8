"""State: the tensors that one stream carries from run to run.

A cache grows in place. Any other tensor is written to a second buffer, so a run that fails changes
nothing that the state holds.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nbpasses.kernels.emit.access import load_int, move_bytes, store
from nbpasses.kernels.emit.control import Variable, either, loop, stack, when
from nbpasses.kernels.emit.records import read, word_count
from nbpasses.kernels.emit.values import Flag, Int, Unsigned, integer, select
from nbpasses.program.export.records import (
    HELD_BYTES,
    INFO_BYTES,
    SHAPE_BYTES,
    CarriedRecord,
    Extent,
    Held,
    Info,
    StateRecord,
    Status,
    Tensor,
    Update,
)
from nbpasses.program.export.runtime import pages
from nbpasses.program.export.runtime.language import (
    description,
    explain,
    field,
    holding,
    leave,
    refuse,
    write,
)
from nbpasses.program.export.runtime.tensors import Ports, bytes_of
from nbpasses.program.libc import call_c


class _Tensor(NamedTuple):
    """One of a state's."""

    state: Int
    number: Int

    @property
    def record(self) -> CarriedRecord:
        size = 8 * word_count(CarriedRecord)
        return read(CarriedRecord, self.number * size + description().carried)

    @property
    def info(self) -> Info:
        about = description()
        return read(
            Info, (self.number + about.input_count + about.output_count) * INFO_BYTES + about.infos
        )

    @property
    def address(self) -> Int:
        return self.state + 8 * word_count(StateRecord) + self.number * HELD_BYTES

    @property
    def held(self) -> Held:
        return read(Held, self.address)

    @property
    def shape(self) -> Int:
        return self.address + 8 * word_count(Held)

    def has(self, update: Update) -> Flag:
        return integer(self.record.update).equals(int(update))

    def buffer(self, side: Int) -> Int:
        return self.state + integer(self.record.offset) + side * integer(self.record.capacity)

    def next_side(self) -> Int:
        is_settled = self.has(Update.CONSTANT) & _has_run(self.state)
        side = integer(self.held.side)
        return select(self.has(Update.APPENDED) | is_settled, side, integer(1) - side)

    def sides(self) -> Iterator[Int]:
        return map(self.buffer, loop(0, select(self.has(Update.APPENDED), integer(1), 2)))

    def make_room(self, nbytes: Int, error: Int) -> None:
        name, full = self.info.name, "`%s` would outgrow the %lu bytes that it was exported for"
        refuse(
            nbytes > self.record.capacity, error, Status.BAD_SHAPE, full, name, self.record.capacity
        )
        with when(nbytes > self.held.usable):
            for buffer in self.sides():
                no_room = "there is no room for `%s` to grow to %lu bytes"
                refuse(
                    ~pages.commit(buffer, nbytes), error, Status.NO_MEMORY, no_room, name, nbytes
                )
            write(Held, self.address, usable=pages.whole_pages(nbytes))


def _tensors(state: Int) -> Iterator[_Tensor]:
    for number in loop(0, description().carried_count):
        yield _Tensor(state, number)


def _has_run(state: Int) -> Flag:
    return integer(read(StateRecord, state).has_run) > 0


@contextmanager
def using(state: Int, error: Int) -> Iterator[None]:
    """Hold the state until the function returns. A model that carries nothing needs none."""
    is_missing = state.equals(0) & (description().carried_count > 0)
    refuse(is_missing, error, Status.BAD_ARGUMENT, "this model needs a state")
    store(integer(0), unshared := stack(8))
    with holding(
        select(state.equals(0), unshared, field(StateRecord, state, "busy")), "state", error
    ):
        yield


def new_state(result: Int, error: Int) -> None:
    refuse(result.equals(0), error, Status.BAD_ARGUMENT, "the place for the state is NULL")
    store(integer(0), result)
    about, no_room = description(), "there is no room for a state"
    with when(about.carried_count > 0):
        state = pages.reserve(about.state_bytes)
        refuse(state.equals(pages.MAP_FAILED), error, Status.NO_MEMORY, no_room)
        pages.keep_small(state, about.state_bytes)
        with when(~pages.commit(state, about.state_header_bytes)):
            pages.unmap(state, about.state_bytes)
            explain(error, no_room)
            leave(int(Status.NO_MEMORY))
        store(state, result)


def free_state(state: Int) -> None:
    with when(~state.equals(0)):
        pages.unmap(state, description().state_bytes)


def state_length(state: Int) -> Int:
    length = Variable(integer(0))
    with when(~state.equals(0)), when(_has_run(state)):
        for tensor in _tensors(state):
            with when(tensor.has(Update.APPENDED) & length.value.equals(0)):
                length.value = load_int(tensor.shape)
    return length.value


def _reset(state: Int) -> None:
    for tensor in _tensors(state):
        write(StateRecord, state, has_run=0)
        for buffer in tensor.sides():
            with when(~pages.clear(buffer, tensor.held.usable)):
                call_c("memset", buffer, 0, tensor.held.usable)


def truncate_state(state: Int, length: Int, error: Int) -> None:
    with using(state, error):
        held, wrong = state_length(state), Status.BAD_ARGUMENT
        too_long = "the length must be from 0 to %lu, not %lu"
        refuse(Unsigned(length.raw) > held, error, wrong, too_long, held, length)
        with when(length.equals(0)):
            _reset(state)
        with when((length > 0) & (length < held)):
            for tensor in _tensors(state):
                is_uneven = tensor.has(Update.APPENDED) & ~load_int(tensor.shape).equals(held)
                message = "`%s` does not keep a row for each position: copy the state to return to"
                refuse(
                    tensor.has(Update.REPLACED) | is_uneven, error, wrong, message, tensor.info.name
                )
            for tensor in _tensors(state):
                with when(tensor.has(Update.APPENDED)):
                    store(length, tensor.shape)


def copy_state(source: Int, target: Int, error: Int) -> None:
    with when(source.equals(target) & ~source.equals(0)):
        leave(int(Status.OK))
    with using(source, error), using(target, error):
        for tensor in _tensors(source):
            nbytes = select(_has_run(source), bytes_of(tensor.info, tensor.shape), 0)
            _Tensor(target, tensor.number).make_room(nbytes, error)
        _reset(target)
        for tensor in _tensors(source):
            with when(_has_run(source)):
                twin, nbytes = _Tensor(target, tensor.number), bytes_of(tensor.info, tensor.shape)
                move_bytes(nbytes, tensor.buffer(tensor.held.side), twin.buffer(twin.held.side))
                move_bytes(integer(SHAPE_BYTES), tensor.shape, twin.shape)
                write(StateRecord, target, has_run=1)


def lend_shapes(state: Int, ports: Ports) -> None:
    """Give the carried inputs their shapes."""
    for tensor in _tensors(state):
        port, _ = ports.carried(tensor.number)
        for has_run in either(_has_run(state)):
            if has_run:
                move_bytes(port.info.rank * 8, tensor.shape, port.shape)
                continue
            for axis in loop(0, port.info.rank):
                extent = read(Extent, axis * (8 * word_count(Extent)) + tensor.record.start)
                store(extent.axis, port.shape, axis * 8)
                with when(extent.input >= 0):
                    size = load_int(ports.at(extent.input).shape, extent.axis * 8)
                    store(size, port.shape, axis * 8)


def lend_memory(state: Int, ports: Ports, error: Int) -> None:
    """Once the outputs have their shapes."""
    for tensor in _tensors(state):
        before, after = ports.carried(tensor.number)
        tensor.make_room(before.needed_bytes().at_least(after.needed_bytes()), error)
        write(Tensor, before.address, data=tensor.buffer(tensor.held.side))
        write(Tensor, after.address, data=tensor.buffer(tensor.next_side()))


def advance(state: Int, ports: Ports) -> None:
    """Take the outputs of a run that has succeeded."""
    for tensor in _tensors(state):
        _, port = ports.carried(tensor.number)
        move_bytes(port.info.rank * 8, port.shape, tensor.shape)
        write(Held, tensor.address, side=tensor.next_side())
    with when(description().carried_count > 0):
        write(StateRecord, state, has_run=1)
