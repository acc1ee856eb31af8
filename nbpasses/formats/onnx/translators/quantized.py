"""Quantised ops. Products by weights, and all whose results are int32, are exact."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbpasses.formats.onnx.emitter import Emitter, dtype_named, translates
from nbpasses.formats.onnx.translators.narrow import dequantized_weight, noted_options
from nbpasses.formats.onnx.translators.windows import Numbers, conv, geometry_of, planar
from nbpasses.ir import DerivedWeight, Value
from nbpasses.ops.facts import is_view
from nbpasses.ops.quantization import BYTES

# The sum of this many products of bytes is still exact in float32.
_EXACT_TERMS = 2**24 // 255**2


def single(b: Emitter, parameter: Value) -> Value:
    """A scale or zero point of one element, with no axes. A weight stays a weight."""
    if not parameter.is_static or parameter.size != 1 or not parameter.shape:
        return parameter
    if parameter.weight is None:
        return b.reshape(parameter)
    weight = DerivedWeight(parameter.dtype, (), np.asarray, parameter.weight)
    return b.graph.add_weight(parameter.name, weight)


def spread(b: Emitter, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast against `x`."""
    if block_size:
        blocks = b("divide", b("arange", end=b.dim(x, axis)), block_size)
        return b("gather", parameter, blocks, axis=axis)
    parameter = single(b, parameter)
    return b.along(parameter, axis, x) if b.rank(parameter) == 1 else parameter


def _zero_of(b: Emitter, x: Value, zero: Value | None) -> Value:
    return single(b, zero) if zero else b.array(0, x.dtype)


def _centred(b: Emitter, x: Value, zero: Value, axis: int, dtype: DTypeLike) -> Value:
    if dtype == np.float32:
        return b("dequantize", x, b.array(1, dtype), spread(b, zero, x, axis))
    return b("subtract", b.cast(x, dtype), spread(b, b.cast(zero, dtype), x, axis))


@translates("QuantizeLinear")
def quantize(
    b: Emitter,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = dtype_named(output_dtype) if output_dtype and not zero else np.uint8
    zero = spread(b, zero, x, axis, block_size) if zero else b.array(0, dtype)
    x, scale = b.cast(x, scale.dtype), spread(b, scale, x, axis, block_size)
    if scale.dtype != np.float32:  # The division is in the scale's own type.
        x, scale = b.cast(b("divide", x, scale), np.float32), b.array(1, np.float32)
    return b("quantize", x, scale, zero)


@translates("DequantizeLinear", nibbles=True)
def dequantize(
    b: Emitter,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    operands = [value for value in (x, scale, zero) if value]
    narrow = (block_size and x.dtype in BYTES) or noted_options(b)
    # Bytes with a scale for each filter are left for `quantization_pass` to multiply as integers.
    if x in b.block.model.foreign or (narrow and all(value.weight for value in operands)):
        result = dequantized_weight(b, x, scale, zero, axis, block_size)
    else:
        zero = spread(b, zero, x, axis, block_size) if zero else b.array(0, x.dtype)
        wide_scale = spread(b, b.cast(scale, np.float32), x, axis, block_size)
        result = b("dequantize", x, wide_scale, zero)
    return b.cast(result, dtype_named(output_dtype) if output_dtype else scale.dtype)


@translates("DynamicQuantizeLinear")
def dynamic_quantize(b: Emitter, x: Value) -> tuple[Value, ...]:
    scale, zero = b.node("choose_quantization", [x], {}, 2).outputs
    return b("quantize", x, scale, zero), scale, zero


def _exact_dtype(terms: Any) -> DTypeLike:
    return np.float32 if isinstance(terms, int) and terms <= _EXACT_TERMS else np.float64


def _suits_integer_op(x: Value, weight: Value, x_zero: Value, weight_zero: Value) -> bool:
    simple_zeros = x_zero.shape == () and weight_zero.is_static and len(weight_zero.dims) < 2
    return simple_zeros and weight.is_static and x.dtype in BYTES and weight.dtype in BYTES


def product(
    b: Emitter,
    x: Value,
    y: Value,
    x_zero: Value | None,
    y_zero: Value | None,
    dtype: str,
    bias: Value | None = None,
) -> Value:
    zeros = _zero_of(b, x, x_zero), _zero_of(b, y, y_zero)
    whole = y
    while whole.producer and is_view(whole.producer) and not whole.producer.dynamic_attrs:
        whole = whole.producer.inputs[0]
    if whole.weight is not None and _suits_integer_op(x, y, *zeros) and len(y.dims) == 2:
        if bias is None or bias.shape == y.dims[1:]:
            return b("integer_matmul", x, y, *zeros, bias, dtype=dtype)
        return b("add", b("integer_matmul", x, y, *zeros, dtype=dtype), b.cast(bias, dtype))
    # No kernel multiplies float64, and a sum that is to be scaled can lose its last digits.
    exact = np.float32 if dtype == "float32" else _exact_dtype(x.shape[-1] if x.shape else None)
    total = b("matmul", _centred(b, x, zeros[0], -2, exact), _centred(b, y, zeros[1], -1, exact))
    return b.cast(b("add", total, b.cast(bias, exact)) if bias else total, dtype)


@translates("MatMulInteger")
def integer_matmul(
    b: Emitter, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    return product(b, x, y, x_zero, y_zero, "int32")


def requantized(b: Emitter, total: Value, factor: Value, scale: Value, zero: Value) -> Value:
    """`total` counts steps of `factor`."""
    ratio = b.cast(b("divide", factor, spread(b, scale, total, -1)), np.float32)
    return b("quantize", b("multiply", total, ratio), b.array(1, np.float32), single(b, zero))


@translates("QLinearMatMul")
def quantized_matmul(b: Emitter, *operands: Value) -> Value:
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero = operands
    factor = b("multiply", spread(b, x_scale, x, -2), spread(b, y_scale, y, -1))
    return requantized(b, product(b, x, y, x_zero, y_zero, "float32"), factor, scale, zero)


@translates("ConvInteger", "QLinearConv")
def quantized_conv(
    b: Emitter,
    *operands: Any,
    auto_pad: str,
    group: int,
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    pads: Numbers = (),
    dilations: Numbers = (),
) -> Value:
    inputs: list[Any] = [*operands, None, None, None]
    if b.op_type == "ConvInteger":
        x, weight, x_zero, weight_zero, bias = inputs[:5]
    else:
        x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, bias = inputs[:9]
    zeros = _zero_of(b, x, x_zero), _zero_of(b, weight, weight_zero)
    dtype = "int32" if b.op_type == "ConvInteger" else "float32"
    rank = len(kernel_shape) or b.rank(weight) - 2
    exact = _exact_dtype(math.prod(weight.dims[1:]) if weight.is_static else None)
    if rank <= 2 and _suits_integer_op(x, weight, *zeros):
        attrs = geometry_of(rank, strides, pads, dilations, auto_pad)
        total = planar(
            b, "integer_conv2d", x, weight, *zeros, bias, groups=group, dtype=dtype, **attrs
        )
    else:
        total = conv(
            b,
            _centred(b, x, zeros[0], 1, exact),
            _centred(b, weight, zeros[1], 0, exact),
            bias and b.cast(bias, exact),
            auto_pad=auto_pad,
            group=group,
            kernel_shape=kernel_shape,
            strides=strides,
            pads=pads,
            dilations=dilations,
        )
    total = b.cast(total, dtype)
    if b.op_type == "ConvInteger":
        return total
    factor = b("multiply", single(b, x_scale), spread(b, weight_scale, total, 1))
    return requantized(b, total, factor, scale, zero)
