"""Element-wise ops that run alone, in their own dtype, and not as a chain of float32 ops."""

import numpy as np

from nbpasses.ir import ArrayWeight, DType, Node
from nbpasses.ir.sizes import typical
from nbpasses.ops import attrs_of
from nbpasses.plan.constants import constant_tensor
from nbpasses.plan.tensors import Tensor
from nbpasses.tuning.kernels import LARGE_TENSOR

_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor"}
_FOR_ALL = {
    *("cast", "where", "equal", "not_equal", "less_than", "less_equal", "greater_than"),
    *("greater_equal", "logical_and", "logical_or", "logical_xor", "logical_not"),
}
_FOR_FLOATS = {*_FOR_ALL, "isnan", "isinf"}
_ARITHMETIC = {
    *("add", "subtract", "multiply", "divide", "maximum", "minimum"),
    *("clip", "scale", "square", "relu", "abs"),
}
_FOR_INTEGERS = {
    *(_FOR_ALL | _ARITHMETIC | _BITWISE),
    *("sign", "floor_divide", "fmod", "remainder"),
    *("bitwise_not", "bitwise_left_shift", "bitwise_right_shift"),
}
_COSTLY = {"exp", "log", "tanh", "sigmoid", "silu", "erf", "softplus", "mish"}


LONE_OPS = {*_FOR_INTEGERS, *_FOR_FLOATS, *_COSTLY, "sqrt"}


def runs_alone(node: Node, dtype: DType) -> bool:
    if dtype.kind in "iu":
        return node.op in _FOR_INTEGERS
    if dtype.kind == "b":
        return node.op in _FOR_ALL | _BITWISE
    if dtype == np.float64:  # By way of float32, float16 would be rounded twice.
        return node.op in _FOR_FLOATS | _ARITHMETIC | {"sqrt"} and node.output.dtype != np.float16
    return node.op in _FOR_FLOATS or (
        node.op in _COSTLY and typical(node.output.size) >= LARGE_TENSOR
    )


def _parameters(node: Node, dtype: DType) -> list[float] | None:
    """The attributes that serve as operands, or None if the dtype does not hold them."""
    if node.op not in ("clip", "scale"):
        return []
    attrs = attrs_of(node)
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else _limits(dtype)
    unset = {"min": low, "max": high} if node.op == "clip" else {"scale": 1, "bias": 0}
    numbers = [unset[name] if attrs[name] is None else attrs[name] for name in unset]
    if node.op == "scale":
        numbers[1] = numbers[1] or -0.0
    held = all(
        low <= number <= high and (dtype.kind == "f" or number == int(number)) for number in numbers
    )
    return numbers if held else None


def parameter_tensors(node: Node) -> list[Tensor] | None:
    dtype = node.operands[-1].dtype
    if (numbers := _parameters(node, dtype)) is None:
        return None
    return [constant_tensor(node.op, ArrayWeight(np.array(number, dtype))) for number in numbers]


def _limits(dtype: DType) -> tuple[float, float]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max
