"""Ops that read or write part of a tensor."""

from typing import Any

import numpy as np

from nbpasses.formats.emitter import (
    TO_THE_END,
    Ints,
    rank_of,
    require,
)
from nbpasses.formats.paddle.blocks import Dialect
from nbpasses.formats.paddle.call import Call, reads
from nbpasses.formats.paddle.read_ops.creation import TYPED_VALUES
from nbpasses.ir import Array, Value

_BOUNDS = {
    "starts": "StartsTensor StartsTensorList",
    "ends": "EndsTensor EndsTensorList",
    "steps": "StridesTensor StridesTensorList StepsTensorList strides",
}


@reads("slice strided_slice", ignore="infer_flags", **_BOUNDS)
def slice_(
    call: Call,
    input: Value,
    starts: Ints,
    ends: Ints,
    steps: tuple[int, ...] | None = None,
    *,
    axes: tuple[int, ...],
    decrease_axis: tuple[int, ...] = (),
) -> Value:
    starts, ends = _as_in_python(call, input, starts, ends, steps or (), axes)
    if decrease_axis and isinstance(starts, Value):
        return _indexed(call, input, starts, ends, steps, axes, decrease_axis)
    if isinstance(starts, tuple) and isinstance(ends, tuple):
        ends = tuple(
            TO_THE_END if axis in decrease_axis and (start, end) == (-1, 0) else end
            for axis, start, end in zip(axes, starts, ends, strict=True)
        )
    steps = None if steps is None or set(steps) == {1} else steps
    part = call("slice", input, starts=starts, ends=ends, axes=axes, steps=steps)
    return call("squeeze", part, axes=decrease_axis) if decrease_axis else part


def _as_in_python(
    call: Call, x: Value, starts: Ints, ends: Ints, steps: Ints, axes: tuple[int, ...]
) -> tuple[Ints, Ints]:
    """Going backwards, Paddle 2 writes "through the first element" as an end of -1.

    It moves a start that lies before the first element onto it, and `strided_slice` an end too.
    """
    goes_forwards = isinstance(steps, tuple) and min(steps, default=1) > 0
    if call.dialect != Dialect.PADDLE_2 or goes_forwards:
        return starts, ends

    def clamped(bounds: Ints) -> Ints:
        if isinstance(bounds, tuple) and min(bounds) >= -1:
            return bounds
        lengths = call.vector(call.pick(call.dims(x), [axis % rank_of(x) for axis in axes]))
        return call("maximum", call.vector(bounds), call("subtract", call.constant(0), lengths))

    last = clamped(ends) if call.type == "strided_slice" else ends
    if isinstance(last, tuple) and isinstance(steps, tuple):
        pairs = zip(last, steps, strict=True)
        last = tuple(-TO_THE_END if end == -1 and step < 0 else end for end, step in pairs)
    else:
        backwards = call("less_than", call.vector(steps), call.constant(0))
        is_open = call(
            "logical_and", backwards, call("equal", call.vector(ends), call.constant(-1))
        )
        last = call("where", is_open, call.constant(-TO_THE_END), call.vector(last))
    return clamped(starts), last


def _indexed(
    call: Call,
    x: Value,
    starts: Value,
    ends: Ints,
    steps: tuple[int, ...] | None,
    axes: tuple[int, ...],
    decreased: tuple[int, ...],
) -> Value:
    """`x[:, i]` with `i` computed, as a gather: its shape is then known whatever `i` is."""
    sliced = [position for position, axis in enumerate(axes) if axis not in decreased]
    if sliced:
        bounds = {"starts": call.pick(starts, sliced), "ends": call.pick(ends, sliced)}
        x = call(
            "slice",
            x,
            **bounds,
            axes=call.pick(axes, sliced),
            steps=steps and call.pick(steps, sliced),
        )
    rank = rank_of(x)
    for axis in sorted(decreased, key=lambda axis: -(axis % rank)):
        index = call("gather", starts, call.constant(axes.index(axis)))
        x = call("gather", x, index, axis=axis % rank)
    return x


@reads("set_value_with_tensor", "", **_BOUNDS)
def set_value_with_tensor(
    call: Call,
    x: Value,
    value: Value,
    starts: Ints = (),
    ends: Ints = (),
    steps: Ints = (),
    *,
    axes: tuple[int, ...] = (),
    decrease_axes: tuple[int, ...] = (),
    none_axes: tuple[int, ...] = (),
) -> Value:
    require(not none_axes or value.shape in ((), (1,)), "its index has new axes")
    starts, ends = _as_in_python(call, x, starts, ends, steps, axes)
    bounds = {"starts": starts, "ends": ends, "steps": steps or None}
    value = call.cast(value, x.dtype)
    return call("set_value", x, value, **bounds, axes=axes, decrease_axes=decrease_axes)


@reads("set_value", value="ValueTensor", values=TYPED_VALUES, ignore="dtype", **_BOUNDS)
def set_value(
    call: Call,
    input: Value,
    starts: Ints = (),
    ends: Ints = (),
    steps: Ints = (),
    *,
    axes: tuple[int, ...] = (),
    decrease_axes: tuple[int, ...] = (),
    none_axes: tuple[int, ...] = (),
    value: Value | None = None,
    values: Any = (),
    shape: tuple[int, ...] = (),
) -> Value:
    value = value or call.constant(np.reshape(values, shape), input.dtype)
    named = {"axes": axes, "decrease_axes": decrease_axes, "none_axes": none_axes}
    return set_value_with_tensor(call, input, value, starts, ends, steps, **named)


@reads("gather index_select", axis="Axis dim", ignore="overwrite")
def gather(call: Call, x: Value, index: Value, axis: int = 0) -> Value:
    if rank_of(index) == 2:
        index = call("squeeze", index, axes=(1,))
    return call("gather", x, index, axis=axis)


@reads("gather_nd")
def gather_nd(call: Call, x: Value, index: Value) -> Value:
    return call("gather_nd", x, index)


@reads("take_along_axis index_sample", results="Result Out", x="Input X")
def take_along_axis(call: Call, x: Value, index: Value, *, axis: int = 1) -> tuple[Value, Value]:
    taken = call("take_along_axis", x, index, axis=axis)
    return taken, taken


@reads("nonzero", "where_index")
def nonzero(call: Call, condition: Value) -> Value:
    return call("nonzero", condition)


def _zero_row(table: Array, *, row: int) -> Array:
    table = table.copy()
    table[row] = 0
    return table


@reads(
    "embedding",
    "lookup_table lookup_table_v2",
    ignore="sparse is_sparse is_distributed grad_inplace entry table_class slot trainer_id",
)
def embedding(call: Call, ids: Value, w: Value, *, padding_idx: int = -1) -> Value:
    if call.type == "lookup_table":
        ids = call("squeeze", ids, axes=(-1,))
    if padding_idx != -1:
        require(0 <= padding_idx < w.dims[0], "its `padding_idx` is outside the table")
        w = call.derived(w, w.dims, _zero_row, row=padding_idx)
    return call("gather", w, ids)
