"""Pack the weights of recurrent layers, and launch them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Array
from nbpasses.kernels.arrays import aligned_copy
from nbpasses.kernels.common.arguments import vector_count
from nbpasses.kernels.emit.records import Operand
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.recurrent import Recurrent
from nbpasses.kernels.kinds.recurrent.code import GATES, Cell, RecurrentArgs, recurrent
from nbpasses.kernels.launch import Call, Split
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _pack(arrays: list[Array], first: int, gates: int) -> Array:
    """As [vector of units, bias and then each hidden unit, gate, lane]."""
    weight, *bias = arrays
    units = weight.shape[1]
    rows = np.zeros(
        (len(weight) // units, vector_count(units) * TARGET.lanes, 1 + units), np.float32
    )
    rows[:, :units, 0] = bias[0].reshape(-1, units) if bias else 0
    rows[:, :units, 1:] = weight.reshape(-1, units, units)
    taken = rows[first : first + gates].reshape(gates, -1, TARGET.lanes, 1 + units)
    return aligned_copy(taken.transpose(1, 3, 0, 2))


def launch(kind: Recurrent, binder: Binder, step: Step) -> Iterator[Call]:
    y, *last = step.outputs
    x, *first = step.inputs[: 1 + len(last)]
    steps, items, units = y.shape

    def operand(tensor: Tensor) -> Operand:
        tensor = tensor.broadcast((1, *[1] * (3 - len(tensor.shape)), *tensor.shape))
        return binder.operand(tensor.sliced(1, slice(None, None, -1 if kind.reverse else 1)))

    ends = list(map(operand, (x, y, first[0], last[0], first[-1], last[-1])))
    cell = Cell.RESET_FIRST if kind.resets_first else Cell[step.node.op.upper()]
    alters = kind.resets_first or kind.rounds_hidden
    ends.append(binder.scratch(step)._replace(column=4 * units) if alters else Operand())
    gates, constants = GATES[cell], step.inputs[1 + len(last) :]
    weights = [
        binder.packed(_pack, constants, sum(gates[:i]), count) for i, count in enumerate(gates)
    ]
    args = RecurrentArgs._make((*ends, units, weights[0], weights[-1]))
    # Items that share a scale stay on one thread: there is only one channel to hand out.
    split = Split.CHANNELS if kind.rounds_hidden else Split.COLUMNS
    yield Call((recurrent, cell, kind.rounds_hidden), args, steps, items, 1, split)
