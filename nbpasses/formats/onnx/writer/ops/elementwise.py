"""Element-wise ops."""

import numpy as np

from nbpasses.formats import spelled_out
from nbpasses.formats.emitter import Number, may_be_stretched
from nbpasses.formats.onnx.writer.lowering import (
    AS_FLOATS,
    HALVES,
    SHORT_INTEGERS,
    Lowering,
    computed_in,
    writes,
)
from nbpasses.formats.onnx.writer.tensors import type_number
from nbpasses.ir import Value
from nbpasses.ops.reduction import extremes

_ON_FLOATS = {
    name: name.title()
    for names in (
        "exp log sqrt tanh reciprocal sigmoid erf softplus mish elu",
        "sin cos tan asin acos atan sinh cosh asinh acosh atanh",
    )
    for name in names.split()
} | {"leaky_relu": "LeakyRelu", "hardswish": "HardSwish", "isnan": "IsNaN", "isinf": "IsInf"}
_ON_NUMBERS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "abs": "Abs",
    "sign": "Sign",
    "equal": "Equal",
    "less_than": "Less",
    "less_equal": "LessOrEqual",
    "greater_than": "Greater",
    "greater_equal": "GreaterOrEqual",
}


@writes(" ".join(_ON_FLOATS))
@computed_in(AS_FLOATS)
def on_floats(out: Lowering, x: Value, alpha: float | None = None) -> Value:
    return out.put(_ON_FLOATS[out.node.op], x, alpha=None if alpha is None else float(alpha))


@writes(" ".join(_ON_NUMBERS))
@computed_in(SHORT_INTEGERS)
def on_numbers(out: Lowering, *operands: Value) -> Value:
    return out.put(_ON_NUMBERS[out.node.op], *operands)


@writes("floor ceil round")
def to_whole(out: Lowering, x: Value) -> Value:
    return out.put(out.node.op.title(), x) if x.dtype.kind == "f" else x


@writes("logical_and logical_or logical_xor logical_not")
def logical(out: Lowering, *operands: Value) -> Value:
    kind = out.node.op.removeprefix("logical_").title()
    return out.put(kind, *(out.cast(value, bool) for value in operands))


@writes("bitwise_and bitwise_or bitwise_xor bitwise_not")
def bitwise(out: Lowering, *operands: Value) -> Value:
    name = out.node.op.removeprefix("bitwise_").title()
    return out.put(name if operands[0].dtype == bool else f"Bitwise{name}", *operands)


@writes("bitwise_left_shift bitwise_right_shift")
def shift(out: Lowering, x: Value, y: Value) -> Value:
    """ONNX shifts only unsigned integers, and by less than their width."""
    direction, wide = out.node.op.split("_")[1].upper(), np.uint64
    signs = None
    if direction == "RIGHT" and x.dtype.kind == "i":  # A negative number shifts as its complement.
        signs = out("clip", x, min=-1, max=0)
        x = out("bitwise_xor", x, signs)
    count, result = out.cast(y, wide), out.fresh(wide, out.node.output.shape)
    moved = out.put("BitShift", out.cast(x, wide), count, result=result, direction=direction)
    is_within = out.cast(out("less_than", count, out.constant(64, wide)), x.dtype)
    moved = out("multiply", out.cast(moved, x.dtype), is_within)
    return out("bitwise_xor", moved, signs) if signs else moved


@writes("not_equal")
def not_equal(out: Lowering, x: Value, y: Value) -> Value:
    return out("logical_not", out("equal", x, y))


@writes("square")
def square(out: Lowering, x: Value) -> Value:
    return out("multiply", x, x)


@writes("relu")
def relu(out: Lowering, x: Value) -> Value:
    return out.put("Relu", x) if x.dtype.kind == "f" else out("clip", x, min=0)


@writes("relu6")
def relu6(out: Lowering, x: Value) -> Value:
    return out("clip", x, min=0, max=6)


@writes("silu")
@computed_in(HALVES, AS_FLOATS)
def silu(out: Lowering, x: Value) -> Value:
    return out("multiply", x, out("sigmoid", x))


@writes("hardsigmoid")
@computed_in(AS_FLOATS)
def hardsigmoid(out: Lowering, x: Value, *, slope: float, offset: float) -> Value:
    return out.put("HardSigmoid", x, alpha=float(slope), beta=float(offset))


@writes("gelu")
@computed_in(AS_FLOATS)
def gelu(out: Lowering, x: Value, *, approximate: bool) -> Value:
    return out.put("Gelu", x, approximate="tanh" if approximate else "none")


@writes("prelu")
def prelu(out: Lowering, x: Value, alpha: Value) -> Value:
    stretches = may_be_stretched(x.shape, alpha.shape) or x.shape != out.node.output.shape
    if x.dtype.kind == "f" and not stretches:
        return out.put("PRelu", x, alpha)
    is_negative = out("less_than", x, out.constant(0, x.dtype))
    return out("where", is_negative, out("multiply", x, alpha), x)


@writes("expm1")
@computed_in(HALVES, AS_FLOATS)
def expm1(out: Lowering, x: Value) -> Value:
    """`tanh(x / 2) * (exp(x) + 1)`, in which nothing cancels."""
    half = out("tanh", out("scale", x, scale=0.5))
    return out("multiply", half, out("scale", out("exp", x), bias=1))


@writes("log1p")
@computed_in(HALVES, AS_FLOATS)
def log1p(out: Lowering, x: Value) -> Value:
    """Near zero, what rounding added to `1 + x` is taken off again."""
    total = out("scale", x, bias=1)
    added = out("divide", out("subtract", out("scale", total, bias=-1), x), total)
    is_small = out("less_than", out("abs", x), out.constant(0.5, x.dtype))
    return out("subtract", out("log", total), out("where", is_small, added, out.tensor(0, x.dtype)))


@writes("fmod")
@computed_in(SHORT_INTEGERS)
def fmod(out: Lowering, x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return out.put("Mod", x, y, fmod=1)
    # ONNX Runtime's own goes through float64.
    return out("subtract", x, out("multiply", out("divide", x, y), y))


@writes("remainder")
@computed_in(SHORT_INTEGERS)
def remainder(out: Lowering, x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return out.put("Mod", x, y)
    rest = out("fmod", x, y)
    signs = out("multiply", out("sign", rest), out("sign", y))
    differ = out("less_than", signs, out.constant(0, x.dtype))
    return out("where", differ, out("add", rest, y), rest)


@writes("floor_divide")
@computed_in(HALVES, SHORT_INTEGERS)
def floor_divide(out: Lowering, x: Value, y: Value) -> Value:
    return spelled_out.floor_divide(out, x, y)


@writes("pow")
@computed_in(dict.fromkeys(SHORT_INTEGERS, "int64"))
def power(out: Lowering, x: Value, y: Value) -> Value:
    return out.put("Pow", x, out.cast(y, np.int64) if y.dtype == np.uint64 else y)


@writes("scale", dynamic_attrs="scale bias")
@computed_in(HALVES)
def scale(out: Lowering, x: Value, *, scale: Number, bias: Number) -> Value:
    if x.dtype.kind != "f" and not all(map(spelled_out.is_integer, (scale, bias))):
        return out.cast(out("scale", out.cast(x, np.float64), scale=scale, bias=bias), x.dtype)
    x = x if scale == 1 else out("multiply", x, out.tensor(scale, x.dtype))
    return x if bias == 0 else out("add", x, out.tensor(bias, x.dtype))


@writes("clip", dynamic_attrs="min max")
@computed_in(SHORT_INTEGERS)
def clip(out: Lowering, x: Value, *, min: Number | None, max: Number | None) -> Value:
    """Without a bound, ONNX would clip an infinity to the largest number."""
    lowest, highest = extremes(x.dtype)
    bounds = []
    for given, default in ((min, lowest), (max, highest)):
        given = default if given is None else given
        held = given if isinstance(given, Value) else sorted((lowest, given, highest))[1]
        bounds.append(out.tensor(held, x.dtype))
    return out.put("Clip", x, *bounds)


@writes("cast")
def cast(out: Lowering, x: Value, *, dtype: str) -> Value:
    return x if x.dtype == dtype else out.put("Cast", x, to=type_number(dtype))


@writes("where")
def where(out: Lowering, condition: Value, x: Value, y: Value) -> Value:
    if carrier := (SHORT_INTEGERS | {"uint64": "int64"}).get(x.dtype.name):
        wide = out("where", condition, out.cast(x, carrier), out.cast(y, carrier))
        return out.cast(wide, x.dtype)
    return out.put("Where", out.cast(condition, bool), x, y)
