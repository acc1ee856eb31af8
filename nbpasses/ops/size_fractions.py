"""Fractions of open sizes that a model rounds, as in `ceil(height / 7)` or `int(width * 0.5)`.

They are followed only where rounding the exact fraction gives what rounding the float does.
"""

from typing import Any, NamedTuple

import numpy as np

from nbpasses.ir import Array, Node, Value
from nbpasses.ir.sizes import Mode, is_open, size_mode, surely_ascending
from nbpasses.ops.facts import attrs_of, scalar, settled
from nbpasses.ops.registry import OPS, is_builtin

# Within these, float32's errors add up to less than a fraction's distance from a whole number.
_LARGEST_NUMERATOR, _MOST_OPS = 1 << 21, 4


class _Fractions(NamedTuple):
    numerators: Array
    denominator: int


def towards_zero(x: int, y: int) -> int:
    return x // y if (x < 0) == (y < 0) else -(-x // y)


_ROUNDINGS: dict[str, Any] = {
    "floor": lambda x, y: x // y,
    "ceil": lambda x, y: -(-x // y),
    "cast": towards_zero,
}


def is_fraction_of_sizes(node: Node) -> bool:
    return _result(node, _MOST_OPS) is not None


def rounded_fraction(node: Node) -> list[Array]:
    """The contents of its result if the node rounds a fraction of open sizes, and else none."""
    if node.op not in _ROUNDINGS or not _is_plain(node):
        return []
    if node.op == "cast" and node.output.dtype not in (np.int32, np.int64):
        return []
    with size_mode(Mode.EXACT):
        if (given := _fractions(node.inputs[0], _MOST_OPS)) is None:
            return []
        return [np.asarray(np.frompyfunc(_ROUNDINGS[node.op], 2, 1)(*given), object)]


def _is_plain(node: Node) -> bool:
    is_known = node.op in OPS and is_builtin(OPS[node.op])
    return is_known and not node.epilogue and not node.dynamic_attrs


def _fractions(value: Value, ops_left: int) -> _Fractions | None:
    if (known := settled(value)) is None:
        return _result(value.producer, ops_left) if value.producer and ops_left else None
    entries = known.ravel().tolist()
    is_whole = is_open(*entries) and all(isinstance(entry, int) for entry in entries)
    return _within_range(known, 1) if is_whole else None


def _within_range(numerators: Any, denominator: int) -> _Fractions | None:
    numerators = np.asarray(numerators, object)
    fits = all(
        surely_ascending(-_LARGEST_NUMERATOR, number, _LARGEST_NUMERATOR)
        for number in (denominator, *numerators.flat)
    )
    return _Fractions(numerators, denominator) if fits else None


def _result(node: Node, ops_left: int) -> _Fractions | None:
    if not _is_plain(node) or not (step := _linear_step(node)):
        return None
    operand, factor, divisor, bias = step
    if not np.isfinite(step[1:]).all() or divisor <= 0 or not float(divisor).is_integer():
        return None
    if (given := _fractions(operand, ops_left - 1)) is None:
        return None
    # A float holds a fraction exactly only if the denominator is a power of two.
    is_shift = (factor, divisor) == (1, 1) and float(bias).is_integer()
    if given.denominator.bit_count() > 1 and not is_shift:
        return None
    (times, over), (plus, under) = (float(number).as_integer_ratio() for number in (factor, bias))
    product = _within_range(given.numerators * times, given.denominator * over * int(divisor))
    if product is None:
        return None
    total = np.asarray(product.numerators * under + plus * product.denominator, object)
    return _within_range(total.reshape(node.output.dims), product.denominator * under)


def _linear_step(node: Node) -> tuple[Value, float, float, float] | None:
    """As `operand * factor / divisor + bias`."""
    if len(node.outputs) != 1 or node.output.dtype not in (np.float32, np.float64):
        return None
    if node.op == "scale":
        return node.inputs[0], attrs_of(node)["scale"], 1, attrs_of(node)["bias"]
    if OPS[node.op].reshapes:
        return node.inputs[0], 1, 1, 0
    if node.op not in ("add", "subtract", "multiply", "divide"):
        return None
    x, y = node.inputs
    if OPS[node.op].commutative and scalar(y) is None:
        x, y = y, x
    if (number := scalar(y)) is None:
        return None
    terms = {"add": (1, 1, number), "subtract": (1, 1, -number), "multiply": (number, 1, 0)}
    factor, divisor, bias = terms.get(node.op, (1, number, 0))
    return x, factor, divisor, bias
