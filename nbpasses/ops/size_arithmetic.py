"""A model's own arithmetic on its open sizes, which shape inference follows as expressions."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from nbpasses.ir import Array, Node, Value, is_static
from nbpasses.ir.sizes import Mode, larger, largest, size_mode, smaller
from nbpasses.ops.evaluate import evaluate
from nbpasses.ops.facts import attrs_of, is_small
from nbpasses.ops.registry import OPS, is_builtin, register_op
from nbpasses.ops.size_fractions import is_fraction_of_sizes, towards_zero


@register_op(shape=lambda values, shape: shape, dtype=lambda **attrs: np.int64)
def sizes(*, values: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """Numbers that follow from the inputs' shapes. Constant folding makes this op."""
    return np.array(values, np.int64).reshape(shape)


def _same(x: int) -> int:
    return x


def _clipped(least: int | None, most: int | None, x: int) -> int:
    x = x if least is None else larger(x, least)
    return x if most is None else smaller(x, most)


_ON_WHOLE_NUMBERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "maximum": larger,
    "minimum": smaller,
    "abs": abs,
    "relu": lambda x: larger(x, 0),
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
    "where": lambda condition, x, y: x if condition else y,
    **dict.fromkeys(("floor", "ceil", "round"), _same),
}
_REDUCTIONS: dict[str, Callable[[list[int]], int]] = {
    "prod": math.prod,
    "sum": sum,
    "max": largest,
    "min": partial(reduce, smaller),
}


def result_of_sizes(node: Node, inputs: Sequence[Array]) -> list[Array]:
    """The contents of a small result, some of whose inputs are object arrays; none if unknown."""
    is_settled = all(is_static(tuple(known.flat)) for known in inputs if known.dtype == object)
    if not is_settled or node.epilogue or not is_builtin(OPS[node.op]):
        return []
    with size_mode(Mode.EXACT):
        if (function := _function(node)) and all(_are_whole(x.ravel().tolist()) for x in inputs):
            operands = list(map(_as_integers, inputs[: len(node.operands)]))
            return [np.asarray(function(*operands), object).reshape(node.output.dims)]
        if not _decides_a_shape(node) or is_fraction_of_sizes(node):
            return []  # It is computed at each run, or where it is rounded.
        # No expression gives it, so the plan is for these sizes alone.
        pinned = [x.astype(value.dtype) for x, value in zip(inputs, node.inputs, strict=True)]
        return evaluate(node, pinned)


def _function(node: Node) -> Callable[..., Any] | None:
    attrs, kind = attrs_of(node), node.output.dtype.kind
    function = _ON_WHOLE_NUMBERS.get(node.op)
    if node.op in _REDUCTIONS and node.output.size == 1:
        return lambda x: _REDUCTIONS[node.op](list(np.ravel(x)))
    if node.op == "divide" and kind == "i":
        function = towards_zero
    elif node.op == "cast" and node.output.dtype in (np.float32, np.float64, bool):
        function = bool if kind == "b" else _same
    elif node.op == "clip" and _are_whole(attrs.values()):
        bounds = (attrs["min"], attrs["max"])
        function = partial(_clipped, *(int(b) if isinstance(b, float) else b for b in bounds))
    elif node.op == "scale" and _are_whole(attrs.values()):
        return lambda x: x * int(attrs["scale"]) + int(attrs["bias"])
    return function and np.frompyfunc(function, len(node.operands), 1)


def _are_whole(numbers: Iterable[Any]) -> bool:
    return all(not isinstance(number, float) or number.is_integer() for number in numbers)


def _as_integers(known: Array) -> Array:
    entries = [
        int(entry) if isinstance(entry, float) else entry for entry in known.ravel().tolist()
    ]
    return np.array(entries, object).reshape(known.shape)


def _may_hold_sizes(value: Value) -> bool:
    return len(value.shape or ()) <= 1 or is_small(value)


def _decides_a_shape(node: Node) -> bool:
    pending = dict.fromkeys(node.outputs)
    for value in (queue := list(pending)):
        for reader in value.readers:
            if value in reader.dynamic_values.values() or reader.regions:
                return True
            if reader.op != "shape" and all(map(_may_hold_sizes, reader.outputs)):
                queue += (fresh := [v for v in reader.outputs if v not in pending])
                pending |= dict.fromkeys(fresh)
    return False
