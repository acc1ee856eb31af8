"""Ops that read or write part of a tensor."""

from typing import Any

import numpy as np

from nbpasses.formats.emitter import TO_THE_END, Ints, length_of, rank_of, require, size_of
from nbpasses.formats.paddle.blocks import DTYPE_CODES, Typed
from nbpasses.formats.paddle.lowering import Lowering, writes
from nbpasses.ir import UNKNOWN, Value
from nbpasses.ops.dims import axes_in


def _clamped(bounds: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(max(-TO_THE_END, min(TO_THE_END, bound)) for bound in bounds)


@writes("slice", dynamic_attrs="starts ends")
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
    if (result := out.node.output).is_static and not result.size:  # Paddle may refuse to cut this.
        return out("full", shape=result.dims, dtype=x.dtype.name)
    if steps and min(steps) < 0:  # Paddle's releases disagree on these, so flip and go forwards.
        bounds = _mirrored(out, starts, ends, steps)
        return out("slice", _flipped(out, x, axes, steps), axes=axes, **bounds)
    if isinstance(starts, tuple):  # Under oneDNN, Paddle does not clamp a start.
        dims = [(x.shape or ())[axis] for axis in axes]
        starts = tuple(
            0 if start <= -(TO_THE_END if isinstance(dim, str) else dim) else start
            for start, dim in zip(starts, dims, strict=True)
        )
    attrs: dict[str, Any] = {"axes": axes, "decrease_axis": ()}
    tensors = {}
    for name, given in (("starts", starts), ("ends", ends)):
        attrs[name] = () if isinstance(given, Value) else _clamped(given)
        if isinstance(given, Value):
            given = out("clip", out.vector(given), min=-TO_THE_END, max=TO_THE_END)
            tensors[f"{name.title()}Tensor"] = out.cast(given, np.int32)
    attrs["infer_flags"] = (-1 if tensors else 1,) * len(axes)
    if steps and max(steps) > 1:
        return out.put("strided_slice", attrs | {"strides": _clamped(steps)}, Input=x, **tensors)
    return out.put("slice", attrs, Input=x, **tensors)


def _flipped(out: Lowering, x: Value, axes: tuple[int, ...], steps: tuple[int, ...]) -> Value:
    backward = [axis for axis, step in zip(axes, steps, strict=True) if step < 0]
    return out.put("flip", {"axis": backward}, {"Out": out.fresh(x.dtype, x.shape)}, X=x)


def _mirrored(out: Lowering, starts: Ints, ends: Ints, steps: tuple[int, ...]) -> dict[str, Any]:
    """Position p is position -1 - p of the flipped tensor."""
    signs, shifts = np.sign(steps), np.minimum(np.sign(steps), 0)
    bounds = {
        name: out(
            "add", out("multiply", out.vector(given), out.constant(signs)), out.constant(shifts)
        )
        if isinstance(given, Value)
        else signs * _clamped(given) + shifts
        for name, given in (("starts", starts), ("ends", ends))
    }
    return bounds | {"steps": np.abs(steps)}


@writes("set_value", dynamic_attrs="starts ends steps")
def set_value(
    out: Lowering,
    x: Value,
    value: Value,
    *,
    axes: tuple[int, ...],
    decrease_axes: tuple[int, ...],
    **bounds: Ints | None,
) -> Value:
    steps = bounds["steps"]
    if isinstance(steps, tuple) and min(steps, default=1) < 0:
        forwards = _mirrored(out, bounds["starts"] or (), bounds["ends"] or (), steps)
        x = _flipped(out, x, axes, steps)
        x = out("set_value", x, value, axes=axes, decrease_axes=decrease_axes, **forwards)
        return _flipped(out, x, axes, steps)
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
    # Paddle 2 takes the indices to be as long as `x` along the other axes.
    lengths = zip(x.shape or (), indices.shape or (), strict=True)
    longer = [i for i, (own, used) in enumerate(lengths) if own != used or own == UNKNOWN]
    if others := tuple(other for other in longer if other != axis):
        ends = out.pick(out.dims(indices), others)
        x = out("slice", x, starts=(0,) * len(others), ends=ends, axes=others)
    return out.put("take_along_axis", {"Axis": axis}, "Result", Input=x, Index=indices)


@writes("one_hot", dynamic_attrs="depth")
def one_hot(out: Lowering, indices: Value, *, depth: int | Value) -> Value:
    """Paddle's own op refuses an index that is out of range."""
    indices = _from_the_start(out, indices, out.ints(depth))
    return out("equal", out("unsqueeze", indices, axes=(-1,)), out("arange", end=depth))


@writes("nonzero")
def nonzero(out: Lowering, x: Value) -> Value:
    return out.put("where_index", Condition=x)
