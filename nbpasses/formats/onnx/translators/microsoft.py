"""The quantised ops of `com.microsoft`, which ONNX Runtime's quantiser and optimiser write.

Most are a standard op between a dequantisation and a quantisation.
"""

import numpy as np

from nbpasses.formats.onnx.emitter import Emitter, Untranslatable, translates
from nbpasses.formats.onnx.translators import quantized
from nbpasses.formats.onnx.translators.norms import softmax
from nbpasses.formats.onnx.translators.quantized import dequantize, product, single, spread
from nbpasses.formats.onnx.translators.windows import Numbers, global_pool, pool
from nbpasses.ir import Value


def _quantize(b: Emitter, y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return quantized.quantize(b, y, scale, zero or b.array(0, like.dtype))


@translates("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def binary(
    b: Emitter,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y: Value,
    y_scale: Value,
    y_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
) -> Value:
    op = "add" if b.op_type == "QLinearAdd" else "multiply"
    result = b(op, dequantize(b, x, x_scale, x_zero), dequantize(b, y, y_scale, y_zero))
    return _quantize(b, result, scale, zero, x)


@translates("com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu")
def activation(
    b: Emitter,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    y = dequantize(b, x, x_scale, x_zero)
    y = b("sigmoid", y) if b.op_type == "QLinearSigmoid" else b("leaky_relu", y, alpha=alpha)
    return _quantize(b, y, scale, zero, x)


@translates("com.microsoft.QLinearSoftmax")
def quantized_softmax(
    b: Emitter,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    b.op_type, b.version = "Softmax", opset
    return _quantize(b, softmax(b, dequantize(b, x, x_scale, x_zero), axis=axis), scale, zero, x)


@translates("com.microsoft.QLinearAveragePool", "com.microsoft.QLinearGlobalAveragePool")
def average_pool(
    b: Emitter,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    channels_last: int = 0,
    auto_pad: str = "NOTSET",
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    pads: Numbers = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Value:
    if channels_last:
        raise Untranslatable("its channels are last")
    y, b.op_type = dequantize(b, x, x_scale, x_zero), b.op_type.removeprefix("QLinear")
    if b.op_type == "GlobalAveragePool":
        return _quantize(b, global_pool(b, y), scale, zero, x)
    (y,) = pool(
        b,
        y,
        auto_pad=auto_pad,
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )
    return _quantize(b, y, scale, zero, x)


@translates("com.microsoft.QLinearConcat")
def concat(b: Emitter, scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    parts = [dequantize(b, *triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _quantize(b, b("concat", *parts, axis=axis), scale, zero, zero)


@translates("com.microsoft.QGemm")
def gemm(
    b: Emitter,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Value:
    x, y = b.transpose(x, (1, 0)) if trans_a else x, b.transpose(y, (1, 0)) if trans_b else y
    total = product(b, x, y, x_zero, y_zero, "float32", bias)
    factor = b.scaled(b("multiply", single(b, x_scale), single(b, y_scale)), alpha)
    if scale is None:
        return b("multiply", total, factor)
    return quantized.requantized(b, total, factor, scale, zero or b.array(0, np.uint8))


@translates("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    b: Emitter,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    if x_scale.dtype != np.float32 or single(b, x_scale).shape != ():
        raise Untranslatable("its left factor has not one float32 scale")
    factor = b("multiply", single(b, x_scale), spread(b, y_scale, y, -1))
    result = b("multiply", product(b, x, y, x_zero, y_zero, "float32"), factor)
    return b("add", result, bias) if bias else result


@translates("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    b: Emitter,
    x: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    x, x_scale, x_zero = quantized.dynamic_quantize(b, x)
    return matmul_to_float(b, x, y, x_scale, y_scale, x_zero, y_zero, bias)
