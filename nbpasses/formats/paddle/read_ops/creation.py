"""Ops that make a tensor from attributes or from a shape."""

import math
from typing import Any

import numpy as np

from nbpasses.formats.emitter import (
    Ints,
    Number,
    require,
)
from nbpasses.formats.paddle.blocks import Dialect
from nbpasses.formats.paddle.call import Call, reads
from nbpasses.ir import DType, Value
from nbpasses.ops.facts import KNOWN_LIMIT

# Before 2.5, each dtype had its own attribute for a tensor's contents.
TYPED_VALUES = "fp32_values fp64_values fp16_values int32_values int64_values bool_values values"


@reads("full", "fill_constant", shape="ShapeTensor ShapeTensorList", filling="ValueTensor")
def full(
    call: Call,
    *,
    shape: Ints = (),
    dtype: DType,
    filling: Number | None = None,
    str_value: str = "",
    value: Number = 0.0,
) -> Value:
    if filling is not None:
        value = filling
    elif str_value:  # The float attribute cannot hold every integer.
        value = int(str_value) if str_value.removeprefix("-").isdigit() else float(str_value)
    if isinstance(value, Value):
        return call("expand", call.tensor(value, dtype), shape=shape)
    if isinstance(shape, tuple) and 0 < math.prod(shape) <= KNOWN_LIMIT:
        return call.constant(np.full(shape, value), dtype)
    return call("full", shape=shape, value=value, dtype=dtype.name)


@reads("full_with_tensor", "")
def full_with_tensor(call: Call, value: Number, shape: Ints, *, dtype: DType) -> Value:
    return full(call, shape=shape, dtype=dtype, value=value)


@reads("full_like", "fill_any_like fill_zeros_like")
def full_like(call: Call, x: Value, value: Number = 0.0, *, dtype: DType | None = None) -> Value:
    return full(call, shape=call.dims(x), dtype=dtype or x.dtype, value=value)


@reads("full_batch_size_like", "fill_constant_batch_size_like")
def full_batch_size_like(
    call: Call,
    input: Value,
    *,
    shape: tuple[int, ...],
    dtype: DType,
    value: float = 0.0,
    str_value: str = "",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Value:
    batch = call.dims(input, input_dim_idx, input_dim_idx + 1)
    dims = call.ints(shape[:output_dim_idx], batch, shape[output_dim_idx + 1 :])
    return full(call, shape=dims, dtype=dtype, value=value, str_value=str_value)


@reads("full_int_array")
def full_int_array(call: Call, *, value: tuple[int, ...] = (), dtype: DType) -> Value:
    return call.constant(value, dtype)


@reads("assign_value", values=TYPED_VALUES)
def assign_value(
    call: Call,
    output: Value | None = None,
    *,
    shape: tuple[int, ...] = (),
    dtype: DType,
    values: Any = (),
) -> Value:
    return call.constant(np.reshape(values, shape), dtype)


@reads("arange", "range")
def arange(
    call: Call, start: Number, end: Number, step: Number, *, dtype: DType | None = None
) -> Value:
    """Paddle brings the bounds to the result's dtype, and counts the elements in that."""
    dtype = call.result_dtype()
    if call.dialect == Dialect.NBPASSES_0_2:
        return call("arange", start=start, end=end, step=step, dtype=dtype.name)
    first, last, gap = (call.tensor(number, dtype) for number in (start, end, step))
    if dtype != np.float32 or (start, step) == (0, 1):
        return call("arange", start=first, end=last, step=gap, dtype=dtype.name)
    count = call("ceil", call("divide", call("subtract", last, first), gap))
    return _evenly_spaced(call, start, step, count, dtype)


def _evenly_spaced(call: Call, start: Number, step: Number, count: Number, dtype: DType) -> Value:
    """In float64, so that what should be a whole number is one in float32."""
    steps = call("arange", end=count, dtype="float64")
    offsets = call("multiply", steps, call.tensor(step, "float64"))
    return call.cast(call("add", offsets, call.tensor(start, "float64")), dtype)


@reads("linspace", number="Num")
def linspace(call: Call, start: float, stop: float, number: int, *, dtype: DType) -> Value:
    require(dtype.kind == "f", "it makes integers")
    return _evenly_spaced(call, start, (stop - start) / max(1, number - 1), number, dtype)


@reads("shape shape64", "shape")
def shape_(call: Call, input: Value) -> Value:
    return call.cast(call("shape", input), call.result_dtype())


@reads("numel", "size")
def numel(call: Call, input: Value) -> Value:
    return call("prod", call("shape", input))


@reads("one_hot", "one_hot one_hot_v2", depth="depth_tensor", ignore="dtype")
def one_hot(call: Call, x: Value, depth: Number) -> Value:
    if call.type == "one_hot" and not call.is_pir:
        x = call("squeeze", x, axes=(-1,))
    return call.cast(call("one_hot", x, depth=depth), call.result_dtype())


@reads("tril triu", "tril_triu")
def triangle(call: Call, x: Value, *, diagonal: int = 0, lower: bool = False) -> Value:
    return call("tril" if lower or call.type == "tril" else "triu", x, diagonal=diagonal)


@reads("meshgrid")
def meshgrid(call: Call, x: list[Value]) -> list[Value]:
    lines = [call.reshape(line, -1) for line in x]
    shape = call.ints(*(call.dims(line) for line in lines))
    return [
        call("expand", call.reshape(line, -1, *[1] * (len(x) - 1 - axis)), shape=shape)
        for axis, line in enumerate(lines)
    ]
