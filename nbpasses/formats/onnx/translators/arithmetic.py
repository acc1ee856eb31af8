"""Element-wise ops."""

from functools import reduce
from typing import Any

import numpy as np

from nbpasses.formats.onnx.emitter import Emitter, dtype_named, given, translates
from nbpasses.formats.onnx.translators.narrow import noted_options
from nbpasses.ir import Value
from nbpasses.ir.narrow import NarrowWeight
from nbpasses.ops import scalar

_SAME_NAME = (
    *("Abs", "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh"),
    *("Equal", "Erf", "Exp", "Expm1", "Floor", "HardSwish", "IsNaN", "Log", "Log1p", "Mish"),
    *("PRelu", "Reciprocal", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus"),
    *("Sqrt", "Tan", "Tanh", "Where"),
)
_DIRECT = {op_type: op_type.lower() for op_type in _SAME_NAME} | {
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Div": "divide",
    "Greater": "greater_than",
    "GreaterOrEqual": "greater_equal",
    "Less": "less_than",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Not": "logical_not",
    "Or": "logical_or",
    "Sub": "subtract",
    "Xor": "logical_xor",
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add", "Mean": "add"}


@translates(*_DIRECT)
def direct(b: Emitter, *operands: Value) -> Value:
    return b(_DIRECT[b.op_type], *operands)


@translates(*_VARIADIC)
def variadic(b: Emitter, *operands: Value) -> Value:
    result = reduce(lambda x, y: b(_VARIADIC[b.op_type], x, y), operands)
    return b("divide", result, len(operands)) if b.op_type == "Mean" else result


@translates("Neg")
def negative(b: Emitter, x: Value) -> Value:
    return b("multiply", x, -1)


@translates("Pow")
def power(b: Emitter, x: Value, y: Value) -> Value:
    """The usual exponents become ops that kernels can fuse."""
    keeps_shape = y.shape == () or (y.shape == (1,) and bool(x.shape))
    match scalar(y) if keeps_shape and x.dtype.kind == "f" else None:
        case 2:
            return b("square", x)
        case 3:
            return b("multiply", b("square", x), x)
        case 0.5:
            return b("sqrt", x)
        case -0.5:
            return b("reciprocal", b("sqrt", x))
    return b("pow", x, y)


@translates("Mod")
def modulo(b: Emitter, x: Value, y: Value, *, fmod: int) -> Value:
    return b("fmod" if fmod else "remainder", x, y)


@translates("BitShift")
def bit_shift(b: Emitter, x: Value, y: Value, *, direction: str) -> Value:
    return b({"LEFT": "bitwise_left_shift", "RIGHT": "bitwise_right_shift"}[direction], x, y)


@translates("IsInf")
def is_infinite(b: Emitter, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    if detect_negative and detect_positive:
        return b("isinf", x)
    return b("equal", x, -np.inf if detect_negative else np.inf if detect_positive else np.nan)


@translates("Cast")
def cast(b: Emitter, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """`saturate` and `round_mode` only concern 8-bit floats."""
    if isinstance(x.weight, NarrowWeight) and dtype_named(to) == x.dtype:
        return b.graph.add_weight(x.name, x.weight.replace(**noted_options(b)))
    return b("cast", x, dtype=dtype_named(to))


@translates("CastLike")
def cast_like(
    b: Emitter, x: Value, model: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return b.cast(x, model.dtype)


@translates("Clip")
def clip(b: Emitter, x: Value, min: Any = None, max: Any = None) -> Value:
    if b.version >= 11:
        min, max = given(min), given(max)
    return b("clip", x, min=min, max=max)


@translates("LeakyRelu")
def leaky_relu(b: Emitter, x: Value, *, alpha: float) -> Value:
    return b("leaky_relu", x, alpha=alpha)


@translates("HardSigmoid")
def hard_sigmoid(b: Emitter, x: Value, *, alpha: float, beta: float) -> Value:
    return b("hardsigmoid", x, slope=alpha, offset=beta)


@translates("Gelu")
def gelu(b: Emitter, x: Value, *, approximate: str) -> Value:
    return b("gelu", x, approximate={"none": False, "tanh": True}[approximate])


@translates("Swish")
def swish(b: Emitter, x: Value, *, alpha: float) -> Value:
    return b("silu", x) if alpha == 1 else b("multiply", x, b("sigmoid", b.scaled(x, alpha)))


@translates("Elu", "Selu")
def elu(b: Emitter, x: Value, *, alpha: float, gamma: float = 1.0) -> Value:
    return b.scaled(b("elu", x, alpha=alpha), gamma)


@translates("Celu")
def celu(b: Emitter, x: Value, *, alpha: float) -> Value:
    curve = b.scaled(b("expm1", b.scaled(x, 1 / alpha)), alpha)
    return b("add", b("relu", x), b("clip", curve, max=0))


@translates("Softsign")
def softsign(b: Emitter, x: Value) -> Value:
    return b("divide", x, b("add", b("abs", x), 1))


@translates("ThresholdedRelu")
def thresholded_relu(b: Emitter, x: Value, *, alpha: float) -> Value:
    return b("where", b("greater_than", x, alpha), x, b.array(0, x.dtype))


@translates("Dropout")
def dropout(
    b: Emitter,
    x: Value,
    ratio: Any = None,
    training: Value | None = None,
    *,
    seed: int = 0,
    is_test: int = 0,
) -> tuple[Value, ...]:
    if training is None or scalar(training) == 0:
        if not b.wants(1):
            return (b("assign", x),)
        dtype = "bool" if b.version >= 10 else x.dtype.name
        return b("assign", x), b("full", shape=b("shape", x), value=1, dtype=dtype)
    ratio = ratio or b.array(0.5, x.dtype)
    kept = b("dropout_mask", x, ratio=ratio, training=training, seed=seed)
    dropped = b("multiply", b.cast(ratio, x.dtype), b.cast(training, x.dtype))
    return b("divide", b("multiply", x, b.cast(kept, x.dtype)), b("subtract", 1, dropped)), kept
