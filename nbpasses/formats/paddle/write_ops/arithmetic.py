"""Element-wise ops, matrix products and reductions."""

import math
from typing import Any

import numpy as np

from nbpasses.formats.emitter import Number, may_be_stretched, rank_of, require
from nbpasses.formats.paddle.blocks import DTYPE_CODES, Typed
from nbpasses.formats.paddle.lowering import Lowering, writes
from nbpasses.formats.paddle.read_ops.arithmetic import BINARY, BINARY_AS_NAMED, UNARY
from nbpasses.formats.paddle.write_ops.layout import broadcast_together
from nbpasses.formats.spelled_out import swapped
from nbpasses.ir import Value
from nbpasses.ops import scalar
from nbpasses.ops.einsum import spelled_out

# Ops whose attributes keep their names: Paddle's name for each, and the attributes that it adds.
_RENAMED: dict[str, tuple[str, dict[str, Any]]] = {
    "isnan": ("isnan_v2", {}),
    "isinf": ("isinf_v2", {}),
    "hardsigmoid": ("hard_sigmoid", {}),
    "hardswish": ("hard_swish", {"threshold": 6.0, "scale": 6.0, "offset": 3.0}),
    "relu6": ("relu6", {"threshold": 6.0}),
    "silu": ("swish", {"beta": 1.0}),
    "softplus": ("softplus", {"beta": 1.0, "threshold": 20.0}),
    "mish": ("mish", {"threshold": 20.0}),
}
_ON_INTEGERS = ("abs", "sign", "square", "bitwise_not", "logical_not")
_EXACT_IN_FLOAT32 = 2**24


@writes(" ".join([UNARY, *_RENAMED, "leaky_relu elu"]))
def unary(out: Lowering, x: Value, **attrs: float) -> Value:
    if x.dtype.kind != "f" and out.node.op in ("relu", "relu6"):
        return out("clip", x, min=0, max=6 if out.node.op == "relu6" else None)
    if x.dtype.kind in "iu" and out.node.op not in _ON_INTEGERS:
        return out.cast(out(out.node.op, out.cast(x, np.float64), **attrs), out.node.output.dtype)
    kind, added = _RENAMED.get(out.node.op, (out.node.op, {}))
    return out.put(kind, added | {name: float(given) for name, given in attrs.items()}, X=x)


@writes("round")
def round_(out: Lowering, x: Value) -> Value:
    """Paddle's own op takes halves to the even side only since 3.1."""
    if x.dtype.kind != "f":
        return x
    nearest = out.put("round", X=x)
    even = out("scale", out("floor", out("scale", x, scale=0.5, bias=0.5)), scale=2)
    return out.put("where", Condition=out.is_tie(x, nearest), X=even, Y=nearest)


@writes("gelu")
def gelu(out: Lowering, x: Value, *, approximate: bool) -> Value:
    return out.put("gelu", {"approximate": bool(approximate)}, X=x)


@writes(" ".join([*BINARY, BINARY_AS_NAMED]))
def binary(out: Lowering, x: Value, y: Value) -> Value:
    op = out.node.op
    if x.dtype == bool and op in ("maximum", "minimum"):
        return out("logical_or" if op == "maximum" else "logical_and", x, y)
    # Through oneDNN, Paddle may swap the operands so as to broadcast only the second.
    if op in ("add", "multiply") and x.shape != out.node.output.shape == y.shape:
        x, y = y, x
    elif (
        op in ("subtract", "divide")
        and x.dtype == np.float32
        and may_be_stretched(x.shape, y.shape)
    ):
        if op == "subtract":
            return out("add", out("scale", y, scale=-1.0), x)
        x, _ = broadcast_together(out, x, y)
    attrs = {} if op.startswith(("logical", "bitwise")) else {"axis": -1}
    return out.put(BINARY.get(op, op), attrs, X=x, Y=y)


@writes("fmod")
def fmod(out: Lowering, x: Value, y: Value) -> Value:
    if x.dtype.kind == "i":  # The least integer has no absolute value.
        rest = out("remainder", x, y)
        signs = out("multiply", out("sign", rest), out("sign", x))
        return out(
            "where", out("less_than", signs, out("abs", signs)), out("subtract", rest, y), rest
        )
    return out("multiply", out("sign", x), out("remainder", out("abs", x), out("abs", y)))


@writes("pow")
def power(out: Lowering, x: Value, y: Value) -> Value:
    require(x.dtype.kind == "f" or y.dtype.kind != "f", "it raises integers to a float")
    exponent = scalar(y)
    if exponent is not None and x.shape == out.node.output.shape:
        return out.put("pow", {"factor": float(exponent)}, X=x)
    return out.put("elementwise_pow", {"axis": -1}, X=x, Y=out.cast(y, x.dtype))


@writes("scale", dynamic_attrs="scale bias")
def scale(out: Lowering, x: Value, *, scale: Number, bias: Number) -> Value:
    if not isinstance(scale, Value) and not isinstance(bias, Value):
        whole = float(scale).is_integer() and float(bias).is_integer()
        if x.dtype.kind != "f" and not whole:
            return out.cast(out("scale", out.cast(x, np.float64), scale=scale, bias=bias), x.dtype)
        exact = whole and max(abs(scale), abs(bias)) <= _EXACT_IN_FLOAT32
        if exact or x.dtype == np.float32:
            attrs = {"scale": float(scale), "bias": float(bias), "bias_after_scale": True}
            return out.put("scale", attrs, X=x)
    return out("add", out("multiply", x, out.tensor(scale, x.dtype)), out.tensor(bias, x.dtype))


@writes("cast")
def cast(out: Lowering, x: Value, *, dtype: str) -> Value:
    names = {"in_dtype": x.dtype.name, "out_dtype": out.node.output.dtype.name}
    require({*names.values()} <= {*DTYPE_CODES}, "Paddle lacks one of its dtypes")
    return out.put("cast", {key: DTYPE_CODES[name] for key, name in names.items()}, X=x)


@writes("where")
def where(out: Lowering, condition: Value, x: Value, y: Value) -> Value:
    if x.dtype == bool:
        return out.cast(out("where", condition, out.cast(x, "int32"), out.cast(y, "int32")), bool)
    condition, x, y = broadcast_together(out, out.cast(condition, bool), x, y)
    return out.put("where", Condition=condition, X=x, Y=y)


@writes("clip", dynamic_attrs="min max")
def clip(out: Lowering, x: Value, *, min: Number | None, max: Number | None) -> Value:
    if x.dtype == np.float32 and not isinstance(min, Value) and not isinstance(max, Value):
        low, high = -math.inf if min is None else min, math.inf if max is None else max
        if low <= high:
            return out.put("clip", {"min": float(low), "max": float(high)}, X=x)
    for op, bound in (("maximum", min), ("minimum", max)):
        x = x if bound is None else out(op, x, out.tensor(bound, x.dtype))
    return x


@writes("prelu")
def prelu(out: Lowering, x: Value, alpha: Value) -> Value:
    shape, rank = x.shape or (), rank_of(x)
    lined_up = (1,) * (rank - rank_of(alpha)) + (alpha.shape or ())
    channels = shape[1] if rank > 1 else 1
    is_per_channel = lined_up in ((1,) * rank, (1, channels, *[1] * (rank - 2)))
    # With a single slope, oneDNN leaves part of the result unwritten.
    if is_per_channel and isinstance(channels, int) and channels > 1:
        slopes = out.reshape(alpha, -1)
        if alpha.size == 1:
            slopes = out("expand", slopes, shape=(channels,))
        return out.put("prelu", {"mode": "channel", "data_format": "NCHW"}, X=x, Alpha=slopes)
    return out("add", out("relu", x), out("multiply", out("clip", x, max=0), alpha))


@writes("matmul")
def matmul(out: Lowering, x: Value, y: Value, *, transpose_x: bool, transpose_y: bool) -> Value:
    # Under oneDNN, Paddle's own transposing flags go wrong on some layouts.
    x, y = (swapped(out, v) if flag else v for v, flag in ((x, transpose_x), (y, transpose_y)))
    return out.put("matmul_v2", {"trans_x": False, "trans_y": False}, X=x, Y=y)


@writes("einsum")
def einsum(out: Lowering, *operands: Value, equation: str) -> Value:
    require(len(operands) <= 2, "Paddle's takes two operands at most")
    terms, result = spelled_out(equation, [rank_of(value) for value in operands])
    letters = sorted({*"".join(terms)})
    lower = str.maketrans({letter: chr(ord("a") + index) for index, letter in enumerate(letters)})
    attrs = {"equation": f"{','.join(terms)}->{result}".translate(lower)}
    return out.put("einsum", attrs, Operands=operands)


@writes("sum mean prod max min logsumexp")
def reduce(out: Lowering, x: Value, *, axes: tuple[int, ...] | None, keepdim: bool) -> Value:
    op = out.node.op
    if axes == () or x.shape == ():
        return x
    if op in ("mean", "logsumexp") and x.dtype.kind != "f":
        return out.cast(out(op, out.cast(x, np.float64), axes=axes, keepdim=keepdim), x.dtype)
    attrs: dict[str, Any] = {"reduce_all": axes is None}
    if op == "logsumexp":
        return out.put(op, attrs | {"axis": axes or (0,), "keepdim": bool(keepdim)}, X=x)
    if x.dtype == bool:
        op = "any" if op in ("max", "sum") else "all"
    if op == "sum":  # Paddle would widen int32.
        attrs |= dict.fromkeys(("in_dtype", "out_dtype"), DTYPE_CODES.get(x.dtype.name, -1))
    return out.put(f"reduce_{op}", attrs | {"dim": axes or (0,), "keep_dim": bool(keepdim)}, X=x)


@writes("argmax argmin")
def search(out: Lowering, x: Value, *, axis: int, keepdim: bool, last: bool) -> Value:
    require(not last, "it takes the last of equal elements")
    attrs = {"axis": Typed("l", axis), "keepdims": bool(keepdim), "flatten": False}
    return out.put(f"arg_{out.node.op[3:]}", attrs | {"dtype": DTYPE_CODES["int64"]}, X=x)


@writes("cumsum")
def cumsum(out: Lowering, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Value:
    attrs = {"axis": axis, "exclusive": bool(exclusive), "reverse": bool(reverse)}
    return out.put("cumsum", attrs | {"flatten": False}, X=x)


@writes("topk", dynamic_attrs="k")
def topk(out: Lowering, x: Value, *, k: int | Value, axis: int, largest: bool) -> list[Value]:
    values = out.like(out.node.output)
    indices = out.fresh(np.int64, values.shape)
    count = out.vector(k, np.int32) if isinstance(k, Value) else None
    attrs = {"k": 1 if count else k, "axis": axis, "largest": bool(largest), "sorted": True}
    out.put("top_k_v2", attrs, {"Out": values, "Indices": indices}, X=x, K=count)
    return [values, indices]
