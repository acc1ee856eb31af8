"""Quantised ops, as ONNX's own wherever their scales allow."""

from typing import Any

import numpy as np

from nbpasses.formats import spelled_out
from nbpasses.formats.emitter import rank_of
from nbpasses.formats.onnx.writer.lowering import Lowering, writes
from nbpasses.formats.onnx.writer.ops.windows import conv_geometry
from nbpasses.ir import Value
from nbpasses.ops.quantization import BYTES

_CODES = (*BYTES, np.dtype(np.int16), np.dtype(np.uint16))


def _linear(out: Lowering, kind: str, x: Value, scale: Value, zero: Value | None) -> Value | None:
    """None unless there is one scale, or one for each position along an axis."""
    parameters = [value for value in (scale, zero) if value]
    if not all(value.is_static for value in parameters) or x.shape != out.node.output.shape:
        return None
    shape = np.broadcast_shapes(*(value.dims for value in parameters))
    varying = [axis - len(shape) for axis, size in enumerate(shape) if size != 1]
    if not varying:
        return out.put(kind, x, *(out.reshape(value) for value in parameters))
    if varying[1:] or x.shape is None or x.shape[varying[0]] != (count := shape[varying[0]]):
        return None
    vectors = (_vector(out, value, count) for value in parameters)
    return out.put(kind, x, *vectors, axis=rank_of(x) + varying[0])


def _vector(out: Lowering, value: Value, count: int) -> Value:
    if value.size == count:
        return out.reshape(value, count)
    if value.weight:
        return out.derived(value, [count], np.repeat, repeats=count)
    return out("expand", out.reshape(value, 1), shape=(count,))


def _uniform(out: Lowering, zero: Value) -> Value:
    """One zero point, if all are the same."""
    if zero.weight and len(np.unique(array := zero.weight.array())) == 1:
        return out.constant(array.flat[0], zero.dtype)
    return zero


@writes("quantize")
def quantize(out: Lowering, x: Value, scale: Value, zero: Value) -> Value:
    chosen = out.maker(scale, "DynamicQuantizeLinear")
    if chosen and (chosen.inputs[0], chosen.outputs[2]) == (out.written(x), out.written(zero)):
        return chosen.outputs[0]
    native = _linear(out, "QuantizeLinear", x, scale, zero) if zero.dtype in _CODES else None
    return native or spelled_out.quantize(out, x, scale, zero)


@writes("dequantize")
def dequantize(out: Lowering, x: Value, scale: Value, zero: Value) -> Value:
    native = None
    if x.dtype == zero.dtype and x.dtype in _CODES:
        native = _linear(out, "DequantizeLinear", x, scale, zero)
    elif x.dtype == np.int32 and zero.weight and not zero.weight.array().any():
        native = _linear(out, "DequantizeLinear", x, scale, None)
    return native or spelled_out.dequantize(out, x, scale, zero)


@writes("choose_quantization")
def choose_quantization(out: Lowering, x: Value) -> list[Value]:
    results = [out.fresh(np.uint8, x.shape), out.fresh(np.float32, ()), out.fresh(np.uint8, ())]
    return out.put_several("DynamicQuantizeLinear", [x], results)[1:]


@writes("integer_matmul")
def integer_matmul(
    out: Lowering, x: Value, weight: Value, x_zero: Value, zero: Value, *bias: Value, dtype: str
) -> Value:
    result = out.fresh(np.int32, out.node.output.shape)
    total = out.put("MatMulInteger", x, weight, x_zero, zero, result=result)
    return out.cast(out("add", total, *bias) if bias else total, dtype)


@writes("integer_conv2d")
def integer_conv2d(
    out: Lowering,
    x: Value,
    weight: Value,
    x_zero: Value,
    zero: Value,
    *bias: Value,
    dtype: str,
    **attrs: Any,
) -> Value:
    x, geometry = conv_geometry(out, x, weight, x_zero, **attrs)

    def product(filters: Value, zero: Value | None = None) -> Value:
        result = out.fresh(np.int32, out.node.output.shape)
        return out.put("ConvInteger", x, filters, x_zero, zero, result=result, **geometry)

    if (zero := _uniform(out, zero)).shape == ():
        total = product(weight, zero)
    else:  # ONNX Runtime takes one zero point, so each filter's is taken off afterwards.
        sums = product(out("full", shape=out.dims(weight), value=1, dtype=weight.dtype.name))
        zeros = out.reshape(out.cast(zero, np.int32), -1, 1, 1)
        total = out("subtract", product(weight), out("multiply", sums, zeros))
    return out.cast(out("add", total, out.reshape(bias[0], -1, 1, 1)) if bias else total, dtype)
