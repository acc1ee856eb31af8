"""Launch the kernels that make tensors from positions and sizes."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nbpasses.ir import Node
from nbpasses.kernels.emit.elements import element_code
from nbpasses.kernels.emit.records import Operand
from nbpasses.kernels.kinds.positions.code import (
    Pattern,
    PositionArgs,
    SizesArgs,
    positions,
    sizes,
)
from nbpasses.kernels.launch import Call
from nbpasses.ops import attrs_of
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _range_words(start: Any, step: Any) -> tuple[Pattern, Any, Any]:
    """Whole numbers go as they are, so they may be sizes that are only known at the run."""
    floats = [number for number in (start, step) if isinstance(number, float)]
    if all(number.is_integer() and abs(number) < 2**31 for number in floats):
        first, gap = (int(n) if isinstance(n, float) else n for n in (start, step))
        return Pattern.WHOLE_RANGE, first, gap
    first, gap = struct.unpack("2q", struct.pack("2d", start, step))
    return Pattern.FLOAT_RANGE, first, gap


def _pattern_of(node: Node) -> tuple[Pattern, Any, Any]:
    attrs = attrs_of(node)
    if node.op == "arange":
        return _range_words(attrs["start"], attrs["step"])
    if node.op == "one_hot":
        return Pattern.ONE_HOT, 0, 0
    sign = 1 if node.op == "tril" else -1
    return Pattern.TRIANGLE, attrs["diagonal"] * sign, sign


def _matrices(binder: Binder, tensor: Tensor, rows: int, columns: int) -> Operand:
    """Of a dense tensor."""
    return binder.operand(tensor.view((1, rows, 1, columns), (rows * columns, columns, 0, 1)))


def launch_positions(binder: Binder, step: Step) -> Iterator[Call]:
    y, (pattern, start, gap) = step.output, _pattern_of(step.node)
    *outer, rows, columns = (1, *y.shape)
    x = step.inputs[0] if step.inputs else y
    source = _matrices(binder, x, rows, 1 if pattern is Pattern.ONE_HOT else columns)
    result = _matrices(binder, y, rows, columns)
    args = PositionArgs(source, result, math.prod(outer), columns, start, gap)
    yield Call((positions, pattern, element_code(x.dtype), element_code(y.dtype)), args, rows, 1, 1)


def launch_sizes(binder: Binder, step: Step) -> Iterator[Call]:
    dims = step.node.inputs[0].dims
    result = _matrices(binder, step.output, 1, len(dims))
    yield Call((sizes,), SizesArgs(result, binder.records([dims]), len(dims)), 1, 1, 1)
