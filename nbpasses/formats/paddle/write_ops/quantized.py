"""Quantised ops, spelled out in floats. Products are in float64, which holds any int32 total."""

from typing import Any

import numpy as np

from nbpasses.formats.paddle.lowering import Lowering, writes
from nbpasses.formats.spelled_out import centred
from nbpasses.ir import Value


@writes("choose_quantization")
def choose_quantization(out: Lowering, x: Value) -> list[Value]:
    low, high = out("clip", out("min", x), max=0), out("clip", out("max", x), min=0)
    step = out("divide", out("subtract", high, low), out.tensor(255, x.dtype))
    scale = out("where", out("equal", step, out.tensor(0, x.dtype)), out.tensor(1, x.dtype), step)
    return [scale, out("quantize", out("abs", low), scale, out.tensor(0, np.uint8))]


@writes("integer_conv2d integer_matmul")
def product(
    out: Lowering,
    x: Value,
    weight: Value,
    x_zero: Value,
    weight_zero: Value,
    bias: Value | None = None,
    *,
    dtype: str,
    **attrs: Any,
) -> Value:
    op, bias = out.node.op.removeprefix("integer_"), bias and out.cast(bias, np.float64)
    if op == "conv2d":
        weight_zero = out.reshape(weight_zero, weight_zero.size, 1, 1, 1)
        bias = bias and out.reshape(bias, bias.size, 1, 1)
    factors = centred(out, x, x_zero, np.float64), centred(out, weight, weight_zero, np.float64)
    total = out(op, *factors, **attrs)
    return out.cast(out("add", total, bias) if bias else total, dtype)
