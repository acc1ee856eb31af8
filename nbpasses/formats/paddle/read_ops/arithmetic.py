"""Element-wise ops and matrix products."""

import math

from nbpasses.formats.emitter import (
    Number,
    rank_of,
    require,
    size_of,
)
from nbpasses.formats.paddle.blocks import Dialect
from nbpasses.formats.paddle.call import Call, reads
from nbpasses.ir import DType, Value

UNARY = """
    abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp expm1 floor log log1p
    logical_not reciprocal relu sigmoid sign silu sin sinh sqrt square tan tanh
"""
# Our name and PIR's, with ProgramDesc's where it differs.
BINARY = {
    "add": "elementwise_add",
    "subtract": "elementwise_sub",
    "multiply": "elementwise_mul",
    "divide": "elementwise_div",
    "maximum": "elementwise_max",
    "minimum": "elementwise_min",
    "remainder": "elementwise_mod",
    "floor_divide": "elementwise_floordiv",
}
BINARY_AS_NAMED = """
    equal not_equal less_than less_equal greater_than greater_equal
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
"""
_OURS = {old: new for new, old in BINARY.items()} | {"elementwise_pow": "pow"}


@reads(UNARY)
def unary(call: Call, x: Value) -> Value:
    return call(call.type, call.cast(x, call.result_dtype()) if x.dtype.kind != "f" else x)


@reads(" ".join([*BINARY, BINARY_AS_NAMED, "elementwise_pow"]), " ".join([*_OURS, BINARY_AS_NAMED]))
def binary(call: Call, x: Value, y: Value, *, axis: int = -1) -> Value:
    """The operand of lower rank lines up at `axis`, or at the end."""
    if axis != -1 and rank_of(x) != rank_of(y):
        rank = max(rank_of(x), rank_of(y))
        x, y = (v if rank_of(v) == rank else _trailed(call, v, rank - axis) for v in (x, y))
    if call.type == "divide" and call.result_dtype().kind == "f":
        x, y = (call.cast(value, call.result_dtype()) for value in (x, y))
    return call(_OURS.get(call.type, call.type), x, y)


def _trailed(call: Call, value: Value, rank: int) -> Value:
    """With dimensions of 1 added at the end, up to `rank`."""
    own = rank_of(value)
    require(own <= rank < own + 8, "its `axis` does not fit the operands")
    if value.weight is not None or own == rank:
        return value if own == rank else call.reshape(value, *value.dims, *[1] * (rank - own))
    return call("unsqueeze", value, axes=tuple(range(own, rank)))


@reads("add_n", "sum")
def add_n(call: Call, x: list[Value]) -> Value:
    total = x[0]
    for term in x[1:]:
        total = call("add", total, term)
    return total


@reads("isnan isinf", "isnan_v2 isinf_v2")
def classify(call: Call, x: Value) -> Value:
    return call(call.type.removesuffix("_v2"), x)


@reads("round")
def round_(call: Call, x: Value, *, decimals: int = 0) -> Value:
    require(not decimals, "it rounds to decimals")
    to_even = call.dialect >= Dialect.PADDLE_3_1 or x.dtype.kind != "f"
    return call("round", x) if to_even else call.round_away(x)


@reads("rsqrt")
def rsqrt(call: Call, x: Value) -> Value:
    return call("reciprocal", call("sqrt", x))


@reads("log2 log10")
def logarithm(call: Call, x: Value) -> Value:
    """In float64, so that a power of the base still gives a whole number in float32."""
    natural, base = call("log", call.cast(x, "float64")), int(call.type.removeprefix("log"))
    return call.cast(call("scale", natural, scale=1 / math.log(base)), call.result_dtype())


@reads("scale", factor="ScaleTensor scale")
def scale(
    call: Call, x: Value, factor: Number = 1.0, *, bias: Number = 0.0, bias_after_scale: bool = True
) -> Value:
    if isinstance(factor, Value) or isinstance(bias, Value):
        steps = [("multiply", factor), ("add", bias)]
        for op, number in steps[:: 1 if bias_after_scale else -1]:
            x = call(op, x, call.tensor(number, x.dtype))
        return x
    if x.dtype.kind != "f":  # Paddle computes in the tensor's own dtype.
        factor, bias = int(factor), int(bias)
    return call("scale", x, scale=factor, bias=bias if bias_after_scale else bias * factor)


@reads("increment", value="step")
def increment(call: Call, x: Value, *, value: float = 1.0) -> Value:
    return scale(call, x, bias=value)


@reads("pow", y="FactorTensor factor")
def power(call: Call, x: Value, *, y: Number = 1.0) -> Value:
    return call("square", x) if y == 2 else call("pow", x, call.tensor(y, x.dtype))


@reads("cast", dtype="out_dtype", ignore="in_dtype")
def cast(call: Call, x: Value, *, dtype: DType) -> Value:
    return call.cast(x, dtype)


@reads("where")
def where(call: Call, condition: Value, x: Value, y: Value) -> Value:
    return call("where", condition, x, y)


@reads("masked_fill")
def masked_fill(call: Call, x: Value, mask: Value, value: Value) -> Value:
    return call("where", mask, call.cast(value, x.dtype), x)


@reads("clip")
def clip(call: Call, x: Value, min: Number, max: Number) -> Value:
    if isinstance(min, Value) or isinstance(max, Value) or x.dtype.kind != "f":
        x = call("maximum", x, call.tensor(_within(min, x), x.dtype))
        return call("minimum", x, call.tensor(_within(max, x), x.dtype))
    return call("clip", x, min=min, max=max)


def _within(bound: Number, x: Value) -> Number:
    """Paddle's "no bound" is a float that may lie just outside an integer dtype."""
    if isinstance(bound, Value) or x.dtype.kind != "i":
        return bound
    limit = 1 << (8 * x.dtype.itemsize - 1)
    return sorted((-limit, int(bound), limit - 1))[1]


@reads("hardtanh", "brelu")
def hardtanh(call: Call, x: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    return call("clip", x, min=t_min, max=t_max)


@reads("relu6")
def relu6(call: Call, x: Value, *, threshold: float = 6.0) -> Value:
    return call("relu6", x) if threshold == 6 else call("clip", x, min=0.0, max=threshold)


@reads("leaky_relu", negative_slope="alpha")
def leaky_relu(call: Call, x: Value, *, negative_slope: float = 0.02) -> Value:
    return call("leaky_relu", x, alpha=negative_slope)


@reads("prelu")
def prelu(
    call: Call, x: Value, alpha: Value, *, mode: str = "all", data_format: str = "NCHW"
) -> Value:
    if mode != "element":
        trailing = rank_of(x) - 2 if mode == "channel" and data_format.startswith("NC") else 0
        alpha = call.reshape(alpha, -1, *[1] * trailing)
    return call("prelu", x, alpha)


@reads("hardsigmoid", "hard_sigmoid")
def hardsigmoid(call: Call, x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return call("hardsigmoid", x, slope=slope, offset=offset)


@reads("hardswish", "hard_swish")
def hardswish(
    call: Call, x: Value, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Value:
    if (threshold, scale, offset) == (6, 6, 3):
        return call("hardswish", x)
    gate = call("scale", x, scale=1 / scale, bias=offset / scale)
    return call("multiply", x, call("clip", gate, min=0.0, max=threshold / scale))


@reads("swish")
def swish(call: Call, x: Value, *, beta: float = 1.0) -> Value:
    if beta == 1:
        return call("silu", x)
    return call("multiply", x, call("sigmoid", call("scale", x, scale=beta)))


@reads("gelu")
def gelu(call: Call, x: Value, *, approximate: bool = False) -> Value:
    return call("gelu", x, approximate=approximate)


@reads("elu")
def elu(call: Call, x: Value, *, alpha: float = 1.0) -> Value:
    return call("elu", x, alpha=alpha)


@reads("selu")
def selu(call: Call, x: Value, *, scale: float, alpha: float) -> Value:
    return call("scale", call("elu", x, alpha=alpha), scale=scale)


@reads("celu")
def celu(call: Call, x: Value, *, alpha: float = 1.0) -> Value:
    require(alpha > 0, "its alpha is not positive")
    return call("scale", call("elu", call("scale", x, scale=1 / alpha)), scale=alpha)


# Past its threshold Paddle's softplus is the identity, which from here on is exact in float32.
_EXACT_THRESHOLD = 15


@reads("softplus")
def softplus(call: Call, x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    require(threshold >= _EXACT_THRESHOLD, f"its threshold is {threshold}")
    if beta == 1:
        return call("softplus", x)
    return call("scale", call("softplus", call("scale", x, scale=beta)), scale=1 / beta)


@reads("mish", threshold="lambda")
def mish(call: Call, x: Value, *, threshold: float = 20.0) -> Value:
    require(threshold >= _EXACT_THRESHOLD, f"its threshold is {threshold}")
    return call("mish", x)


@reads("softsign")
def softsign(call: Call, x: Value) -> Value:
    return call("divide", x, call("scale", call("abs", x), bias=1.0))


@reads(
    "matmul bmm",
    "matmul matmul_v2 bmm",
    transpose_x="trans_x transpose_X",
    transpose_y="trans_y transpose_Y",
)
def matmul(
    call: Call,
    x: Value,
    y: Value,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: int = 1,
) -> Value:
    require(head_number == 1, "it splits its operands into heads")
    product = call("matmul", x, y, transpose_x=transpose_x, transpose_y=transpose_y)
    return product if alpha == 1 else call("scale", product, scale=alpha)


@reads("", "mul")
def mul(
    call: Call, x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Value:
    require(y_num_col_dims == rank_of(y) - 1, "its right operand is not a matrix")
    if rank_of(x) > x_num_col_dims + 1:
        x = call("flatten", x, start=x_num_col_dims)
    return call("matmul", x, y if rank_of(y) == 2 else call.reshape(y, -1, size_of(y, -1)))


@reads("linear_v2", "")
def linear(
    call: Call, x: Value, weight: Value, bias: Value, *, transpose_weight: bool = False
) -> Value:
    return call("add", call("matmul", x, weight, transpose_y=transpose_weight), bias)


@reads("addmm")
def addmm(
    call: Call, input: Value, x: Value, y: Value, *, beta: float = 1.0, alpha: float = 1.0
) -> Value:
    return call("add", matmul(call, x, y, alpha=alpha), call("scale", input, scale=beta))


@reads("einsum", x="Operands")
def einsum(call: Call, x: list[Value], *, equation: str) -> Value:
    return call("einsum", *x, equation=equation)
