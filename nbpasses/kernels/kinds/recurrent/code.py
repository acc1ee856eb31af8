"""Recurrent layers. A panel holds each gate of one vector of units, to end a step in registers."""

from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from functools import partial
from typing import NamedTuple

from nbpasses.kernels.common.epilogue import cells, new_tile
from nbpasses.kernels.common.product import even_tiles, multiply_into
from nbpasses.kernels.emit.access import Lanes, load, store
from nbpasses.kernels.emit.control import Variable, cases, loop
from nbpasses.kernels.emit.functions import sigmoid, tanh
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Int, Vector, select, vector
from nbpasses.kernels.kinds.quantize.code import UINT8, covering, quantized


class Cell(IntEnum):
    SIMPLE_RNN = auto()
    GRU = auto()
    LSTM = auto()
    RESET_FIRST = auto()  # a GRU that resets its state before the candidate's product


#: The gates of each product that a step makes, in turn.
GATES = {Cell.SIMPLE_RNN: (1,), Cell.GRU: (3,), Cell.LSTM: (4,), Cell.RESET_FIRST: (2, 1)}


class RecurrentArgs(NamedTuple):
    """Operands are [1, step, batch item, unit], with steps in the order in which they run.

    The box's rows are the steps, and its columns the items. Only an LSTM has a cell.
    `altered` is scratch for a hidden state that is reset or rounded before it is multiplied.
    """

    x: Operand
    y: Operand
    first_hidden: Operand
    last_hidden: Operand
    first_cell: Operand
    last_cell: Operand
    altered: Operand
    units: Word
    weight: Word
    second_weight: Word


def recurrent(args_address: Int, box_address: Int, cell: int, rounds_hidden: int) -> None:
    args, box = read(RecurrentArgs, args_address), read(Box, box_address)
    for number in loop(box.top, box.bottom):
        step, gates = _Step(args, box, number), GATES[Cell(cell)]
        if rounds_hidden:
            step.round_hidden()
        state = step.altered if rounds_hidden else step.hidden_before
        step.multiply(state, args.weight, gates[0], _ENDINGS[Cell(cell)])
        if cell == Cell.RESET_FIRST:
            step.multiply(step.altered, args.second_weight, gates[1], _candidate)
    for item in loop(box.left, box.right):
        last = args.y.at(box.bases, 0, box.bottom - 1, item)
        kept = args.last_hidden.at(box.bases, 0, 0, item)
        for unit in loop(0, args.units, TARGET.lanes):
            lanes = Lanes(args.units - unit)
            store(load(last, unit * 4, lanes), kept, unit * 4, lanes)


class _Step(NamedTuple):
    """One time step. The methods that take an item give the address of a line of units."""

    args: RecurrentArgs
    box: Box
    number: Int

    def place(self, operand: Operand, item: Int, step: Int | int = 0) -> Int:
        return operand.at(self.box.bases, 0, step, item)

    def hidden(self, item: Int) -> Int:
        return self.place(self.args.y, item, self.number)

    def cell(self, item: Int) -> Int:
        return self.place(self.args.last_cell, item)

    def altered(self, item: Int) -> Int:
        return self.place(self.args.altered, item)

    def hidden_before(self, item: Int) -> Int:
        args, place = self.args, partial(self.place, item=item)
        earlier = place(args.y, step=(self.number - 1).at_least(0))
        # A ring may no longer hold the row before a band, so that is kept as the last state.
        kept = select(self.number > 0, place(args.last_hidden), place(args.first_hidden))
        return select(self.number > self.box.top, earlier, kept)

    def cell_before(self, item: Int) -> Int:
        return select(self.number > 0, self.cell(item), self.place(self.args.first_cell, item))

    def round_hidden(self) -> None:
        def vectors() -> Iterator[_Units]:
            for item in loop(self.box.left, self.box.right):
                for first in loop(0, self.args.units, TARGET.lanes):
                    yield _Units(self, item, first)

        low, high = Variable(vector(0)), Variable(vector(0))
        for units in vectors():
            hidden = units.load(self.hidden_before)
            low.value, high.value = low.value.at_most(hidden), high.value.at_least(hidden)
        scale, zero = covering(low.value, high.value)
        for units in vectors():
            codes = quantized(units.load(self.hidden_before), scale, zero, UINT8)
            units.store((codes - zero) * scale, self.altered)

    def multiply(
        self, state: Callable[[Int], Int], weights: Int, gates: int, finish: "_Ending"
    ) -> None:
        units, box = self.args.units, self.box
        row_bytes, tallest = gates * TARGET.vector_bytes, 4 if TARGET.registers == 32 else 2
        panels = units.divided_up(TARGET.lanes)
        for index in loop(0, panels):
            # To and fro, so that each step starts on the weights that are still in the cache.
            panel = select((self.number % 2).equals(0), index, panels - 1 - index)
            weight = weights + panel * (units + 1) * row_bytes
            for first, height in even_tiles(box.right - box.left, tallest):
                for rows in cases(height, range(1, tallest + 1)):
                    items = [box.left + first + row for row in range(rows)]
                    tile, rest = new_tile(rows, gates), Variable(weight + row_bytes)
                    for _, gate, total in cells(tile):
                        total.value = load(weight, gate * TARGET.vector_bytes)
                    multiply_into(tile, list(map(state, items)), (0, units * 4, 4), rest, row_bytes)
                    for item, line in zip(items, tile, strict=True):
                        own_units = _Units(self, item, panel * TARGET.lanes)
                        finish(own_units, *(gate_total.value for gate_total in line))


class _Units:
    """One vector of the units of one item."""

    def __init__(self, step: _Step, item: Int, first: Int) -> None:
        self.step, self._item = step, item
        self._offset, self._lanes = first * 4, Lanes(step.args.units - first)

    def given(self, gate: int) -> Vector:
        args = self.step.args
        start = self.step.place(args.x, self._item, self.step.number)
        return load(start, args.units * (4 * gate) + self._offset, self._lanes)

    def load(self, line: Callable[[Int], Int]) -> Vector:
        return load(line(self._item), self._offset, self._lanes)

    def store(self, value: Vector, line: Callable[[Int], Int]) -> None:
        store(value, line(self._item), self._offset, self._lanes)


_Ending = Callable[..., None]


def _simple(units: _Units, product: Vector) -> None:
    units.store(tanh(units.given(0) + product), units.step.hidden)


def _blend(units: _Units, update: Vector, candidate: Vector) -> None:
    before = units.load(units.step.hidden_before)
    units.store(update.fma(before - candidate, candidate), units.step.hidden)


def _gru(units: _Units, *products: Vector) -> None:
    update, reset = (sigmoid(units.given(gate) + products[gate]) for gate in (0, 1))
    _blend(units, update, tanh(reset.fma(products[2], units.given(2))))


def _reset(units: _Units, *products: Vector) -> None:
    """The update gate waits where the new state will be."""
    update, reset = (sigmoid(units.given(gate) + products[gate]) for gate in (0, 1))
    units.store(reset * units.load(units.step.hidden_before), units.step.altered)
    units.store(update, units.step.hidden)


def _candidate(units: _Units, product: Vector) -> None:
    _blend(units, units.load(units.step.hidden), tanh(units.given(2) + product))


def _lstm(units: _Units, *products: Vector) -> None:
    enter, leave, forget = (sigmoid(units.given(gate) + products[gate]) for gate in range(3))
    added = enter * tanh(units.given(3) + products[3])
    cell = forget.fma(units.load(units.step.cell_before), added)
    units.store(cell, units.step.cell)
    units.store(leave * tanh(cell), units.step.hidden)


_ENDINGS: dict[Cell, _Ending] = {
    Cell.SIMPLE_RNN: _simple,
    Cell.GRU: _gru,
    Cell.LSTM: _lstm,
    Cell.RESET_FIRST: _reset,
}
