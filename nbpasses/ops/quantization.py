"""Integers that stand for floats: q means `(q - zero) * scale`."""

from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, DType, Node, Shape, Value
from nbpasses.ops.convolution import conv2d
from nbpasses.ops.dims import same, shape_of
from nbpasses.ops.elementwise import elementwise
from nbpasses.ops.facts import first_operand_reach
from nbpasses.ops.linalg import matmul
from nbpasses.ops.registry import OPS, Reach, Reaches, register_op

BYTES = (np.dtype(np.uint8), np.dtype(np.int8))
INTEGER_PRODUCTS = ("integer_conv2d", "integer_matmul")


def _check_kinds(integers: list[Value], floats: list[Value]) -> None:
    if any(value.dtype.kind not in "iu" for value in integers):
        raise ShapeError("quantised values and zero points must be integers")
    if any(value.dtype != np.float32 for value in floats):
        raise ShapeError("plain values and scales must be float32")


def _quantized_dtype(x: Value, scale: Value, zero: Value) -> DType:
    _check_kinds([zero], [x, scale])
    return zero.dtype


def _dequantized_dtype(x: Value, scale: Value, zero: Value) -> DType:
    _check_kinds([x, zero], [scale])
    return scale.dtype


@elementwise(dtype=_quantized_dtype, jumps=True)
def quantize(x: Array, scale: Array, zero: Array) -> Array:
    """`round(x / scale) + zero`, clipped to the type of `zero`. Halves go to the even side."""
    limits = np.iinfo(zero.dtype)
    steps = np.round(x / scale) + zero.astype(np.float32)
    return np.asarray(np.fmin(np.fmax(steps, limits.min), limits.max), zero.dtype)


@elementwise(dtype=_dequantized_dtype)
def dequantize(x: Array, scale: Array, zero: Array) -> Array:
    """`(x - zero) * scale`."""
    return np.asarray((x.astype(np.float32) - zero.astype(np.float32)) * scale)


def _bytes_dtype(x: Value, **attrs: Any) -> DType:
    _check_kinds([], [x])
    return BYTES[0]


@elementwise(dtype=_bytes_dtype, fusible=True, jumps=True)
def to_bytes(x: Array, *, scale: float = 1.0, zero: int = 0) -> Array:
    """`quantize` to uint8, in a form that can be the last of a node's fused ops."""
    return quantize(x, np.asarray(scale, np.float32), np.asarray(zero, np.uint8))


def can_end_in_bytes(node: Node) -> bool:
    """Whether its kernel can store what a fused `to_bytes` gives."""
    return node.op in (*INTEGER_PRODUCTS, "cast") or OPS[node.op].fusible


def _looked_up_dtype(x: Value, *, table: tuple[int, ...]) -> DType:
    if x.dtype != np.uint8 or len(table) != 256 or not 0 <= min(table) <= max(table) <= 255:
        raise ShapeError("it takes uint8, and a table of 256 such numbers")
    return x.dtype


@elementwise(dtype=_looked_up_dtype, jumps=True)
def look_up(x: Array, *, table: tuple[int, ...]) -> Array:
    """Any function from bytes to bytes."""
    return np.asarray(np.array(table, np.uint8)[x])


def _parameter_dtypes(x: Value) -> list[Any]:
    _check_kinds([], [x])
    return [np.float32, np.uint8]


@register_op(shape=lambda x: [(), ()], dtype=_parameter_dtypes, any_rank=True)
def choose_quantization(x: Array) -> tuple[Array, Array]:
    """The scale and zero point with which uint8 covers all of `x`, and 0."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / np.float32(255) or 1, np.float32)
    return scale, quantize(-low, scale, np.zeros((), np.uint8))


def _product_dtype(*operands: Value, dtype: str, **attrs: Any) -> str:
    x, weight, x_zero, weight_zero, *bias = operands
    kinds = (x.dtype, weight.dtype)
    if kinds != (x_zero.dtype, weight_zero.dtype) or not set(kinds) <= set(BYTES):
        raise ShapeError("each factor and its zero point must both be uint8 or both be int8")
    if dtype not in ("int32", "float32") or any(value.dtype != np.int32 for value in bias):
        raise ShapeError("the bias must be int32, and the result int32 or float32")
    return dtype


def _check_parameters(filters: Any, x_zero: Value, weight_zero: Value, *bias: Value) -> None:
    shape_of(x_zero, 0)
    for value in (*bias, *([weight_zero] if weight_zero.shape else [])):
        same(shape_of(value, 1)[0], filters, f"the lengths of `{value.name}` and of the filters")


def _conv_shape(x: Value, weight: Value, *parameters: Value, dtype: str, **attrs: Any) -> Shape:
    shape: Shape = OPS["conv2d"].shape(x, weight, **attrs)
    _check_parameters(shape[1], *parameters)
    return shape


def _centred(x: Array, zero: Array) -> Array:
    """In float64, which holds any int32 total exactly, and which NumPy multiplies quickly."""
    return np.asarray(x.astype(np.float64) - zero)


@register_op(
    shape=_conv_shape,
    dtype=_product_dtype,
    reach=OPS["conv2d"].reach,
    flops=OPS["conv2d"].flops,
    takes_epilogue=True,
)
def integer_conv2d(
    x: Array,
    weight: Array,
    x_zero: Array,
    weight_zero: Array,
    bias: Array | None = None,
    *,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int, int, int] = (0, 0, 0, 0),
    dilation: tuple[int, int] = (1, 1),
    groups: int = 1,
    auto_pad: str | None = None,
    dtype: str = "int32",
) -> Array:
    """`conv2d` of bytes less their zero points, summed exactly, as int32 or float32.

    `x` has one zero point; the weight has one, or one for each filter.
    """
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "auto_pad": auto_pad}
    filters = _centred(weight, weight_zero.reshape(-1, 1, 1, 1))
    total: Array = conv2d(_centred(x, x_zero), filters, bias, groups=groups, **geometry)  # type: ignore[arg-type]
    return total.astype(dtype)


def _matmul_shape(x: Value, weight: Value, *parameters: Value, dtype: str) -> Shape:
    (*outer, depth), (rows, filters) = shape_of(x, least=1), shape_of(weight, 2)
    same(depth, rows, "the inner dimensions")
    _check_parameters(filters, *parameters)
    return (*outer, filters)


def _matmul_reach(node: Node, axis: int) -> Reaches | None:
    return first_operand_reach(node, Reach(axis)) if axis < len(node.output.dims) - 1 else None


@register_op(
    shape=_matmul_shape,
    dtype=_product_dtype,
    reach=_matmul_reach,
    flops=lambda node: 2 * node.output.size * node.inputs[1].dims[0],
    takes_epilogue=True,
)
def integer_matmul(
    x: Array,
    weight: Array,
    x_zero: Array,
    weight_zero: Array,
    bias: Array | None = None,
    *,
    dtype: str = "int32",
) -> Array:
    """As `integer_conv2d`, for `x @ weight`. The weight is [depth, filters]."""
    total = matmul(_centred(x, x_zero), _centred(weight, weight_zero))
    return np.asarray(total if bias is None else total + bias, dtype)
