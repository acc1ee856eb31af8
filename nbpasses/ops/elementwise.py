"""Element-wise ops, with NumPy broadcasting."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, DType, Node, Shape, Value
from nbpasses.ops.dims import broadcast, shape_of
from nbpasses.ops.facts import broadcast_reach
from nbpasses.ops.registry import Function, Reaches, register_op


def _shape(*operands: Value, **attrs: Any) -> Shape:
    return broadcast([shape_of(value) for value in operands])


def _reach(node: Node, axis: int) -> Reaches:
    return broadcast_reach(node.operands, node.output, axis)


def common_dtype(*operands: Value, **attrs: Any) -> DType:
    if any(value.dtype != operands[0].dtype for value in operands):
        raise ShapeError("the operands must have one dtype: `cast` one of them")
    return operands[0].dtype


def boolean(*operands: Value, **attrs: Any) -> DType:
    common_dtype(*operands)
    return np.dtype(bool)


def elementwise(
    name: str | None = None,
    dtype: Callable[..., Any] = common_dtype,
    *,
    fusible: bool = False,
    takes_epilogue: bool = False,
    commutative: bool = False,
    jumps: bool = False,
) -> Callable[[Function], Function]:
    facts = {"elementwise": True, "in_place": (0, 1, 2), "fusible": fusible}
    facts |= {
        "takes_epilogue": fusible or takes_epilogue,
        "commutative": commutative,
        "jumps": jumps,
    }
    return register_op(name, shape=_shape, dtype=dtype, reach=_reach, **facts)


def unary(name: str, function: Callable[..., Any], *rules: Any, **facts: Any) -> None:
    @elementwise(name, *rules, **facts)
    def reference(x: Array) -> Any:
        return function(x)


def binary(name: str, function: Callable[..., Any], *rules: Any, **facts: Any) -> None:
    @elementwise(name, *rules, **facts)
    def reference(x: Array, y: Array) -> Any:
        return function(x, y)


binary("add", np.add, fusible=True, commutative=True)
binary("subtract", np.subtract, fusible=True)
binary("multiply", np.multiply, fusible=True, commutative=True)
binary("maximum", np.maximum, fusible=True, commutative=True)
binary("minimum", np.minimum, fusible=True, commutative=True)
binary("equal", np.equal, boolean, commutative=True)
binary("not_equal", np.not_equal, boolean, commutative=True)
binary("less_than", np.less, boolean)
binary("less_equal", np.less_equal, boolean)
binary("greater_than", np.greater, boolean)
binary("greater_equal", np.greater_equal, boolean)
binary("logical_and", np.logical_and, boolean, commutative=True)
binary("logical_or", np.logical_or, boolean, commutative=True)
unary("logical_not", np.logical_not, boolean)
unary("abs", np.abs, fusible=True)
unary("exp", np.exp, fusible=True)
unary("log", np.log, fusible=True)
unary("sqrt", np.sqrt, fusible=True)
unary("square", np.square, fusible=True)
unary("tanh", np.tanh, fusible=True)
unary("floor", np.floor, fusible=True, jumps=True)
unary("ceil", np.ceil, fusible=True, jumps=True)
unary("reciprocal", np.reciprocal, fusible=True)


@elementwise(fusible=True)
def divide(x: Array, y: Array) -> Array:
    """Integers are divided towards zero."""
    return np.asarray((x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y)


@elementwise("pow", dtype=lambda x, y: x.dtype, fusible=True)
def power(x: Array, y: Array) -> Array:
    return np.asarray(np.power(x, y))


@elementwise(fusible=True)
def scale(x: Array, *, scale: float = 1.0, bias: float = 0.0) -> Array:
    """`x * scale + bias`."""
    if x.dtype.kind in "iu" and float(scale).is_integer() and float(bias).is_integer():
        # Through floats, large integers would lose digits.
        return np.asarray(x * int(scale) + int(bias))
    return x * scale + (bias or -0.0)  # Adding 0.0 would take the sign from a negated zero.


@elementwise(dtype=lambda x, dtype: dtype, takes_epilogue=True)
def cast(x: Array, *, dtype: str) -> Array:
    return x.astype(dtype)


@elementwise(dtype=lambda condition, x, y: common_dtype(x, y), takes_epilogue=True)
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@elementwise(fusible=True)
def clip(x: Array, *, min: float | None = None, max: float | None = None) -> Array:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@elementwise(fusible=True)
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@elementwise(fusible=True)
def relu6(x: Array) -> Array:
    return clip(x, min=0, max=6)


@elementwise(fusible=True)
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return np.where(x < 0, x * alpha, x)


@elementwise(fusible=True)
def prelu(x: Array, alpha: Array) -> Array:
    return np.where(x < 0, x * alpha, x)


@elementwise(fusible=True)
def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@elementwise(fusible=True)
def silu(x: Array) -> Array:
    return np.asarray(x * sigmoid(x))


@elementwise(fusible=True)
def hardsigmoid(x: Array, *, slope: float = 1 / 6, offset: float = 0.5) -> Array:
    return clip(x * slope + offset, min=0, max=1)


@elementwise(fusible=True)
def hardswish(x: Array) -> Array:
    return np.asarray(x * hardsigmoid(x))


# Abramowitz and Stegun 7.1.26: erf(x) = 1 - t P(t) exp(-x^2), t = 1 / (1 + p x), within 1.5e-7.
ERF_P = 0.3275911
ERF_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


@elementwise(fusible=True)
def erf(x: Array) -> Array:
    magnitude = np.abs(x).astype(np.float64)
    t = 1 / (1 + ERF_P * magnitude)
    tail = t * np.polyval(ERF_POLYNOMIAL, t) * np.exp(-(magnitude**2))
    return np.asarray(np.sign(x) * (1 - tail), x.dtype)


@elementwise(fusible=True)
def gelu(x: Array, *, approximate: bool = False) -> Array:
    if approximate:
        return np.asarray(0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))))
    return np.asarray(0.5 * x * (1 + erf(x * 0.5**0.5)))
