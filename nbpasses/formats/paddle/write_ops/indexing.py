"""Ops that read or write part of a tensor."""

from typing import Any

import numpy as np

from nbpasses.formats.paddle.blocks import DTYPE_CODES, Typed
from nbpasses.formats.paddle.emitter import TO_THE_END, Ints, length_of, rank_of, require, size_of
from nbpasses.formats.paddle.lowering import Lowering, writes
from nbpasses.ir import Value
from nbpasses.ops.dims import axes_in


def _clamped(bounds: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(max(-TO_THE_END, min(TO_THE_END, bound)) for bound in bounds)


@writes("slice", late="starts ends")
def slice_(
    out: Lowering,
    x: Value,
    *,
    starts: Ints,
    ends: Ints,
    axes: tuple[int, ...] | None,
    steps: tuple[int, ...] | None,
) -> Value:
    axes = axes_in(range(length_of(starts)) if axes is None else axes, rank_of(x))
    if not axes:
        return x
    if steps and min(steps) < 0:
        return _backwards(out, x, starts, ends, axes, steps)
    if isinstance(starts, tuple):  # Under oneDNN, Paddle does not clamp a start.
        dims = [(x.shape or ())[axis] for axis in axes]
        starts = tuple(
            0 if start <= -(TO_THE_END if isinstance(dim, str) else dim) else start
            for start, dim in zip(starts, dims, strict=True)
        )
    attrs: dict[str, Any] = {"axes": axes, "decrease_axis": ()}
    tensors = {}
    for name, bounds in (("starts", starts), ("ends", ends)):
        attrs[name] = () if isinstance(bounds, Value) else _clamped(bounds)
        if isinstance(bounds, Value):
            bounds = out("clip", out.vector(bounds), min=-TO_THE_END, max=TO_THE_END)
            tensors[f"{name.title()}Tensor"] = out.cast(bounds, np.int32)
    attrs["infer_flags"] = (-1 if tensors else 1,) * len(axes)
    if steps and max(steps) > 1:
        return out.put("strided_slice", attrs | {"strides": _clamped(steps)}, Input=x, **tensors)
    return out.put("slice", attrs, Input=x, **tensors)


def _backwards(
    out: Lowering, x: Value, starts: Ints, ends: Ints, axes: tuple[int, ...], steps: tuple[int, ...]
) -> Value:
    """Paddle's releases disagree on negative steps, so flip and then go forwards."""
    flipped = [axis for axis, step in zip(axes, steps, strict=True) if step < 0]
    x = out.put("flip", {"axis": flipped}, {"Out": out.fresh(x.dtype, x.shape)}, X=x)
    # Position p is position -1 - p of the flipped tensor.
    signs, shifts = np.sign(steps), np.minimum(np.sign(steps), 0)
    bounds = {
        name: out(
            "add", out("multiply", out.vector(given), out.constant(signs)), out.constant(shifts)
        )
        if isinstance(given, Value)
        else signs * _clamped(given) + shifts
        for name, given in (("starts", starts), ("ends", ends))
    }
    return out("slice", x, **bounds, axes=axes, steps=np.abs(steps))


@writes("set_value", late="starts ends steps")
def set_value(
    out: Lowering,
    x: Value,
    value: Value,
    *,
    axes: tuple[int, ...],
    decrease_axes: tuple[int, ...],
    **bounds: Ints | None,
) -> Value:
    attrs: dict[str, Any] = {"dtype": DTYPE_CODES.get(x.dtype.name, -1)}
    lists = {"axes": axes, "decrease_axes": decrease_axes, "none_axes": (), "shape": ()}
    tensors = {}
    for name, given in bounds.items():
        given = given or (1,) * len(axes)
        lists[name] = () if isinstance(given, Value) else given
        if isinstance(given, Value):
            parts = [out.pick(given, [index]) for index in range(len(axes))]
            tensors[f"{name.title()}TensorList"] = [out.vector(part) for part in parts]
    attrs |= {name: Typed("longs", entries) for name, entries in lists.items()}
    return out.put("set_value", attrs, Input=x, ValueTensor=value, **tensors)


def _from_the_start(out: Lowering, indices: Value, lengths: Ints) -> Value:
    """Paddle 2 takes no negative index."""
    indices = out.cast(indices, np.int64)
    if indices.weight is not None and indices.weight.array().min(initial=0) >= 0:
        return indices
    negative = out.cast(out("less_than", indices, out.constant(0)), np.int64)
    length = out.vector(lengths)
    length = out.reshape(length) if length_of(lengths) == 1 else length
    return out("add", indices, out("multiply", negative, length))


@writes("gather")
def gather(out: Lowering, x: Value, indices: Value, *, axis: int) -> Value:
    axis %= rank_of(x)
    if x.dtype == bool:
        return out.cast(out("gather", out.cast(x, np.int32), indices, axis=axis), bool)
    if rank_of(indices) != 1:
        rows = out("gather", x, out.reshape(indices, -1), axis=axis)
        if not rank_of(indices):
            return out("squeeze", rows, axes=(axis,))
        shape = out.ints(out.dims(x, 0, axis), out.dims(indices), out.dims(x, axis + 1))
        return out("reshape", rows, shape=shape)
    indices = _from_the_start(out, indices, out.dims(x, axis, axis + 1))
    return out.put("gather", {"axis": axis, "overwrite": False}, X=x, Index=indices)


@writes("gather_nd")
def gather_nd(out: Lowering, x: Value, indices: Value, *, batch_dims: int) -> Value:
    require(not batch_dims, "it has batch axes")
    if x.dtype == bool:
        return out.cast(out("gather_nd", out.cast(x, np.int32), indices), bool)
    indices = _from_the_start(out, indices, out.dims(x, 0, size_of(indices, -1)))
    return out.put("gather_nd", X=x, Index=indices)


@writes("take_along_axis")
def take_along_axis(out: Lowering, x: Value, indices: Value, *, axis: int) -> Value:
    axis %= rank_of(x)
    indices = _from_the_start(out, indices, out.dims(x, axis, axis + 1))
    return out.put("take_along_axis", {"Axis": axis}, "Result", Input=x, Index=indices)


@writes("one_hot", late="depth")
def one_hot(out: Lowering, indices: Value, *, depth: int | Value) -> Value:
    """Paddle's own op refuses an index that is out of range."""
    indices = _from_the_start(out, indices, out.ints(depth))
    return out("equal", out("unsqueeze", indices, axes=(-1,)), out("arange", end=depth))


@writes("nonzero")
def nonzero(out: Lowering, x: Value) -> Value:
    return out.put("where_index", Condition=x)
