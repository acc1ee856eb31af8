"""Quantised ops on 8- and 16-bit integers, computed in floats.

Products of integers are summed in float64, which holds any int32 total exactly.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbpasses.formats.onnx.emitter import Emitter, dtype_named, translates
from nbpasses.formats.onnx.translators.windows import Numbers, conv
from nbpasses.ir import Value


def _spread(b: Emitter, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast against `x`."""
    if block_size:
        blocks = b("divide", b("arange", end=b.dim(x, axis)), block_size)
        return b("gather", parameter, blocks, axis=axis)
    if parameter.is_static and parameter.size == 1:
        return b.reshape(parameter) if parameter.shape else parameter
    return b.along(parameter, axis, x) if b.rank(parameter) == 1 else parameter


def _centred(
    b: Emitter, x: Value, zero: Value | None, axis: int, dtype: DTypeLike, block_size: int = 0
) -> Value:
    if zero is None:
        return b.cast(x, dtype)
    return b("subtract", b.cast(x, dtype), _spread(b, b.cast(zero, dtype), x, axis, block_size))


def _rounded(b: Emitter, x: Value, zero: Value | None, dtype: Any) -> Value:
    x, limits = b("round", x), np.iinfo(dtype)
    x = b("add", x, b.cast(zero, x.dtype)) if zero else x
    return b.cast(b("clip", x, min=limits.min, max=limits.max), dtype)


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
    dtype = zero.dtype if zero else dtype_named(output_dtype) if output_dtype else np.uint8
    steps = b("divide", b.cast(x, scale.dtype), _spread(b, scale, x, axis, block_size))
    zero = _spread(b, zero, x, axis, block_size) if zero else None
    return _rounded(b, b.cast(steps, np.float32), zero, dtype)


@translates("DequantizeLinear")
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
    steps = _centred(b, x, zero, axis, np.float32, block_size)
    result = b("multiply", steps, _spread(b, b.cast(scale, np.float32), x, axis, block_size))
    return b.cast(result, dtype_named(output_dtype) if output_dtype else scale.dtype)


@translates("DynamicQuantizeLinear")
def dynamic_quantize(b: Emitter, x: Value) -> tuple[Value, ...]:
    low, high = b("clip", b("min", x), max=0), b("clip", b("max", x), min=0)
    step = b("divide", b("subtract", high, low), 255)
    scale = b("where", b("equal", step, 0), b.array(1, x.dtype), step)
    zero = _rounded(b, b("divide", b("abs", low), scale), None, np.uint8)
    return quantize(b, x, scale, zero), scale, zero


def _product(b: Emitter, x: Value, y: Value, x_zero: Value | None, y_zero: Value | None) -> Value:
    left, right = _centred(b, x, x_zero, -2, np.float64), _centred(b, y, y_zero, -1, np.float64)
    return b("matmul", left, right)


@translates("MatMulInteger")
def integer_matmul(
    b: Emitter, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    return b.cast(_product(b, x, y, x_zero, y_zero), np.int32)


def _requantized(
    b: Emitter, total: Value, first: Value, second: Value, scale: Value, zero: Value
) -> Value:
    factor = b("divide", b("multiply", first, second), _spread(b, scale, total, -1))
    return _rounded(b, b("multiply", total, b.cast(factor, total.dtype)), zero, zero.dtype)


@translates("QLinearMatMul")
def quantized_matmul(b: Emitter, *operands: Value) -> Value:
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero = operands
    total = _product(b, x, y, x_zero, y_zero)
    return _requantized(
        b, total, _spread(b, x_scale, x, -2), _spread(b, y_scale, y, -1), scale, zero
    )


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
    total = conv(
        b,
        _centred(b, x, x_zero, 1, np.float64),
        _centred(b, weight, weight_zero, 0, np.float64),
        bias and b.cast(bias, np.float64),
        auto_pad=auto_pad,
        group=group,
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        dilations=dilations,
    )
    if b.op_type == "ConvInteger":
        return b.cast(total, np.int32)
    return _requantized(b, total, x_scale, _spread(b, weight_scale, total, 1), scale, zero)
