"""Products, norms and softmax."""

from typing import Any

import numpy as np

from nbpasses.formats import spelled_out
from nbpasses.formats.emitter import rank_of
from nbpasses.formats.onnx.writer.lowering import (
    HALVES,
    SHORT_INTEGERS,
    TO_THE_END,
    Lowering,
    computed_in,
    writes,
)
from nbpasses.ir import Value
from nbpasses.ir.narrow import INTEGER_CODES, NarrowWeight
from nbpasses.ops.einsum import spelled_out as spelled_out_equation
from nbpasses.tuning.numbers import NEAR_ZERO_DEVIATIONS

writes("attention", dynamic_attrs="scale")(computed_in(HALVES)(spelled_out.attention))
writes("rms_norm")(computed_in(HALVES)(spelled_out.rms_norm))


def _must_not_round(weight: NarrowWeight) -> bool:
    is_integer_matrix = weight.format in INTEGER_CODES and len(weight.shape) == 2
    return is_integer_matrix and weight.arithmetic != "int8"


@writes("matmul")
@computed_in(SHORT_INTEGERS)
def matmul(out: Lowering, x: Value, y: Value, *, transpose_x: bool, transpose_y: bool) -> Value:
    if isinstance(y.weight, NarrowWeight) and _must_not_round(y.weight):
        # ONNX Runtime fuses a DequantizeLinear straight before a MatMul, and rounds `x` to int8.
        y = spelled_out.swapped(out, y) if transpose_y else y
        y, transpose_y = out("reshape", out.reshape(y, 1, *y.dims), shape=y.dims), False
    pairs = (x, transpose_x), (y, transpose_y)
    return out.put("MatMul", *(spelled_out.swapped(out, v) if flag else v for v, flag in pairs))


@writes("einsum")
@computed_in(SHORT_INTEGERS)
def einsum(out: Lowering, *operands: Value, equation: str) -> Value:
    if all(value.shape is not None for value in operands):
        terms, result = spelled_out_equation(equation, [rank_of(value) for value in operands])
        equation = f"{','.join(terms)}->{result}"
    return out.put("Einsum", *operands, equation=equation)


@writes("softmax log_softmax")
def softmax(out: Lowering, x: Value, *, axis: int) -> Value:
    return out.put("Softmax" if out.node.op == "softmax" else "LogSoftmax", x, axis=axis)


@writes("batch_norm")
def batch_norm(out: Lowering, x: Value, *parameters: Value, epsilon: float) -> Value:
    if any(value.dtype != x.dtype for value in parameters):
        wide = np.result_type(*(value.dtype for value in (x, *parameters)))
        operands = (out.cast(value, wide) for value in (x, *parameters))
        return out.cast(out("batch_norm", *operands, epsilon=epsilon), x.dtype)
    scale, bias, mean, variance = parameters
    if mean.weight and variance.weight:
        spread = np.sqrt(np.abs(variance.weight.array() + epsilon))
        if np.any(np.abs(mean.weight.array()) > NEAR_ZERO_DEVIATIONS * spread):
            # ONNX Runtime computes `x * factor + shift`, in which such a mean would cancel.
            x = out("subtract", x, out.reshape(mean, -1, *[1] * (rank_of(x) - 2)))
            parameters = scale, bias, out.constant(np.zeros(mean.dims), mean.dtype), variance
    return out.put("BatchNormalization", x, *parameters, epsilon=float(epsilon))


@writes("layer_norm")
def layer_norm(out: Lowering, x: Value, *affine: Value, axis: int, epsilon: float) -> Value:
    """ONNX's op needs a scale, and ONNX Runtime one that has the shape of what is normalised."""
    attrs: dict[str, Any] = {"axis": axis, "epsilon": float(epsilon)}
    if affine and all(v.is_static and v.dims == (x.shape or ())[axis:] for v in affine):
        return out.put("LayerNormalization", x, *affine, **attrs)
    ones = out("full", shape=out.dims(x, axis), value=1, dtype=x.dtype.name)
    result = out.put("LayerNormalization", x, ones, **attrs)
    for op, operand in zip(("multiply", "add"), affine, strict=False):
        result = out(op, result, operand)
    return result


@writes("lrn")
@computed_in(HALVES)
def lrn(out: Lowering, x: Value, *, size: int, **law: float) -> Value:
    alpha, beta, bias = (float(law[name]) for name in ("alpha", "beta", "bias"))
    if size % 2 and rank_of(x) == 4 and min(alpha, beta) > 0:  # ONNX Runtime takes no other.
        return out.put("LRN", x, size=size, alpha=alpha, beta=beta, bias=bias)
    pads = np.zeros((2, rank_of(x)), int)
    pads[:, 1] = (size - 1) // 2, size // 2
    squares = out("pad", out("square", x), pads=pads.ravel())
    total = out("slice", squares, starts=(size - 1,), ends=(TO_THE_END,), axes=(1,))
    for start in range(size - 1):
        shifted = out("slice", squares, starts=(start,), ends=(start + 1 - size,), axes=(1,))
        total = out("add", total, shifted)
    base = out("scale", total, scale=alpha / size, bias=bias)
    return out("divide", x, out("pow", base, out.constant(beta, x.dtype)))
