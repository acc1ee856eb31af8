"""LSTM and GRU. A panel holds every gate of one vector of units, so a step ends in registers."""

from typing import NamedTuple

from nbpasses.runtime.kernels.access import Lanes, load, store
from nbpasses.runtime.kernels.chain import cells, new_tile
from nbpasses.runtime.kernels.control import Variable, cases, loop
from nbpasses.runtime.kernels.functions import sigmoid, tanh
from nbpasses.runtime.kernels.product import even_tiles, multiply_into
from nbpasses.runtime.kernels.records import Box, Operand, Word, read
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import Int, Vector, select

GRU_GATES, LSTM_GATES = 3, 4


class RecurrentArgs(NamedTuple):
    """Operands are [1, step, batch item, unit], with steps in the order in which they run.

    The box's rows are the steps, and its columns the items. A GRU has no cell, and ignores
    those two operands.
    """

    x: Operand
    y: Operand
    first_hidden: Operand
    last_hidden: Operand
    first_cell: Operand
    last_cell: Operand
    weight: Word
    units: Word


def recurrent(args_address: Int, box_address: Int, gates: int) -> None:
    args, box = read(RecurrentArgs, args_address), read(Box, box_address)
    row_bytes, tallest = gates * TARGET.vector_bytes, 4 if TARGET.registers == 32 else 2

    def place(operand: Operand, step: Int | int, item: Int) -> Int:
        return operand.at(box.bases, 0, step, item)

    def hidden_before(step: Int, item: Int) -> Int:
        earlier = place(args.y, (step - 1).at_least(0), item)
        # A ring may no longer hold the row before a band, so that is kept as the last state.
        kept = select(step > 0, place(args.last_hidden, 0, item), place(args.first_hidden, 0, item))
        return select(step > box.top, earlier, kept)

    def finish(step: Int, item: Int, unit: Int, products: list[Vector]) -> None:
        lanes, offset, start = Lanes(args.units - unit), unit * 4, place(args.x, step, item)
        given = [load(start, args.units * (4 * gate) + offset, lanes) for gate in range(gates)]
        if gates == GRU_GATES:
            update, reset = (sigmoid(given[gate] + products[gate]) for gate in (0, 1))
            candidate = tanh(reset.fma(products[2], given[2]))
            hidden = update.fma(
                load(hidden_before(step, item), offset, lanes) - candidate, candidate
            )
        else:
            enter, leave, forget = (sigmoid(given[gate] + products[gate]) for gate in range(3))
            kept = place(args.last_cell, 0, item)
            old = load(select(step > 0, kept, place(args.first_cell, 0, item)), offset, lanes)
            cell = forget.fma(old, enter * tanh(given[3] + products[3]))
            store(cell, kept, offset, lanes)
            hidden = leave * tanh(cell)
        store(hidden, place(args.y, step, item), offset, lanes)

    panels = args.units.divided_up(TARGET.lanes)
    for step in loop(box.top, box.bottom):
        for index in loop(0, panels):
            # To and fro, so that each step starts on the weights that are still in the cache.
            panel = select((step % 2).equals(0), index, panels - 1 - index)
            weight = args.weight + panel * (args.units + 1) * row_bytes
            for first, height in even_tiles(box.right - box.left, tallest):
                for rows in cases(height, range(1, tallest + 1)):
                    items, tile = (
                        [box.left + first + row for row in range(rows)],
                        new_tile(rows, gates),
                    )
                    for _, gate, own in cells(tile):
                        own.value = load(weight, gate * TARGET.vector_bytes)
                    lines = [hidden_before(step, item) for item in items]
                    multiply_into(
                        tile, lines, (0, args.units * 4, 4), Variable(weight + row_bytes), row_bytes
                    )
                    for item, line in zip(items, tile, strict=True):
                        finish(step, item, panel * TARGET.lanes, [own.value for own in line])
    for item in loop(box.left, box.right):
        for unit in loop(0, args.units, TARGET.lanes):
            lanes = Lanes(args.units - unit)
            last = load(place(args.y, box.bottom - 1, item), unit * 4, lanes)
            store(last, place(args.last_hidden, 0, item), unit * 4, lanes)
