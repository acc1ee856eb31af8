"""PaddleSlim's quantisation. Its "scale" is the magnitude that the largest code stands for, its
codes are held in floats, and its zero points are not used.
"""

import numpy as np

from nbpasses.formats.emitter import rank_of, require
from nbpasses.formats.paddle.call import Call, reads
from nbpasses.formats.paddle.read_ops.layers import TRAINING
from nbpasses.ir import Array, DerivedWeight, Value

_STATISTICS = "InAccum InState Iter moving_rate window_size"
_TIES_TO_EVEN = 0
# A step that is shorter by its last digits takes halves away from zero.
_NUDGE = 1 + 2**-22


def _levels(bits: int) -> int:
    require(2 <= bits <= 8, f"its codes have {bits} bits")
    return int(2 ** (bits - 1) - 1)


def _along(call: Call, limit: Value, x: Value, axis: int) -> Value:
    if axis < 0 or limit.shape in ((), (1,)):
        return call.reshape(limit)
    return call.reshape(limit, -1, *[1] * (rank_of(x) - 1 - axis))


def _divided(limit: Array, *, levels: float) -> Array:
    return np.maximum(limit, 1e-30) / np.float32(levels)


def _step(call: Call, limit: Value, levels: float) -> Value:
    """A weight stays a weight, so that its layer can multiply integers."""
    if limit.weight is not None:
        return call.derived(limit, limit.dims, _divided, levels=levels)
    return call("scale", call("clip", limit, min=1e-30), scale=1 / levels)


def _largest(weight: Array, *, axes: tuple[int, ...]) -> Array:
    return np.asarray(np.abs(weight).max(axes))


def _own_limit(call: Call, x: Value, axis: int) -> Value:
    axes = tuple(index for index in range(rank_of(x)) if index != axis)
    if x.weight is not None:
        return call.derived(x, [x.dims[axis] if axis >= 0 else 1], _largest, axes=axes)
    return call.reshape(call("max", call("abs", x), axes=axes), -1)


def _weight_codes(weight: Array, step: Array, *, low: int, high: int) -> Array:
    return np.asarray(np.round(weight / step).clip(low, high))


def _codes(call: Call, x: Value, limit: Value, levels: int, round_type: int) -> Value:
    to_even = round_type == _TIES_TO_EVEN
    step, low = _step(call, limit, levels if to_even else levels * _NUDGE), -levels - to_even
    if x.weight is not None and step.weight is not None:
        bounds = {"low": low, "high": levels}
        codes = DerivedWeight(
            np.dtype(np.int8), x.dims, _weight_codes, x.weight, step.weight, **bounds
        )
        return call.graph.add_weight(x.name, codes)
    if low > -128:
        x = call("maximum", x, call("scale", step, scale=low))
    if levels < 127:
        x = call("minimum", x, call("scale", step, scale=levels))
    return call("quantize", x, step, call.constant(0, np.int8))


def _as_bytes(call: Call, codes: Value) -> Value | None:
    """The integers that a float tensor is known to hold."""
    if codes.dtype == np.int8:
        return codes
    if (maker := codes.producer) and maker.op == "cast" and maker.inputs[0].dtype == np.int8:
        return maker.inputs[0]
    if codes.weight is None or not codes.weight.available:
        return None
    narrow = DerivedWeight(np.dtype(np.int8), codes.dims, np.asarray, codes.weight)
    exact = np.array_equal(narrow.array(), codes.weight.array())
    return call.graph.add_weight(codes.name, narrow) if exact else None


def _dequantized(call: Call, codes: Value, limit: Value, levels: float) -> Value:
    step = _step(call, limit, levels)
    if integers := _as_bytes(call, codes):
        return call("dequantize", integers, step, call.constant(0, np.int8))
    return call("multiply", codes, step)


@reads("", "quantize_linear dequantize_linear", results="Y", ignore=f"ZeroPoint {_STATISTICS}")
def linear(
    call: Call,
    x: Value,
    scale: Value,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    round_type: int = _TIES_TO_EVEN,
    is_test: bool = True,
    only_observer: bool = False,
    qmin: int | None = None,
    qmax: int | None = None,
) -> Value:
    if only_observer:
        return call("assign", x)
    levels, limit = _levels(bit_length), _along(call, scale, x, quant_axis)
    require(qmax in (None, levels) and qmin in (None, -levels - 1), "its codes are not integers")
    if call.type == "dequantize_linear":
        return _dequantized(call, x, limit, levels)
    require(is_test, TRAINING)
    return call("cast", _codes(call, x, limit, levels, round_type), dtype="float32")


@reads(
    "",
    "fake_quantize_abs_max fake_quantize_range_abs_max fake_quantize_moving_average_abs_max "
    "fake_channel_wise_quantize_abs_max fake_quantize_dequantize_abs_max "
    "fake_quantize_dequantize_moving_average_abs_max fake_channel_wise_quantize_dequantize_abs_max",
    results="Out OutScale",
    ignore=_STATISTICS,
    limit="InScale",
)
def fake_quantize(
    call: Call,
    x: Value,
    limit: Value | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    round_type: int = 1,
    is_test: bool = False,
) -> tuple[Value, Value | None]:
    """Without a stored limit, it takes that of `x`."""
    require(is_test or limit is None, TRAINING)
    axis, levels = quant_axis if "channel_wise" in call.type else -1, _levels(bit_length)
    found = limit or _own_limit(call, x, axis)
    spread = _along(call, found, x, axis)
    codes = _codes(call, x, spread, levels, round_type)
    if "dequantize" in call.type:
        return _dequantized(call, codes, spread, levels), None
    return call("cast", codes, dtype="float32"), None if limit else found


@reads("", "fake_dequantize_max_abs")
def fake_dequantize(call: Call, x: Value, scale: Value, *, max_range: float) -> Value:
    return _dequantized(call, x, call.reshape(scale), max_range)


@reads("", "fake_channel_wise_dequantize_max_abs")
def fake_dequantize_channels(
    call: Call,
    x: Value,
    scales: list[Value],
    *,
    quant_bits: tuple[int, ...] = (8,),
    quant_axis: int = 0,
    x_num_col_dims: int = 1,
) -> Value:
    """With two scales, `x` is a layer's result, and the second is that of the layer's input."""
    axis = quant_axis if len(scales) == 1 else x_num_col_dims
    for scale, bits in zip(scales, quant_bits, strict=False):
        x = _dequantized(call, x, _along(call, scale, x, axis), _levels(bits))
    return x


@reads("", "moving_average_abs_max_scale", ignore=_STATISTICS)
def observe(call: Call, x: Value) -> Value:
    return call("assign", x)
