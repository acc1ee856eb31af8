"""Ops that read or write part of a tensor."""

from typing import Any

import numpy as np

from nbpasses.formats.emitter import Ints, Number, rank_of
from nbpasses.formats.onnx.writer.lowering import HALVES, TO_THE_END, Lowering, computed_in, writes
from nbpasses.ir import UNKNOWN, Value
from nbpasses.ops.dims import axes_in


def _indices(out: Lowering, indices: Value) -> Value:
    return indices if indices.dtype == np.int32 else out.cast(indices, np.int64)


@writes("slice", dynamic_attrs="starts ends axes steps")
def slice_(
    out: Lowering, x: Value, *, starts: Ints, ends: Ints, axes: Ints | None, steps: Ints | None
) -> Value:
    if starts == ():
        return x
    first, last = (_bounds(out, given) for given in (starts, ends))
    if isinstance(steps, tuple) and min(steps, default=1) < 0:
        # Going backwards, ONNX starts at the first element where Python takes none, and ONNX
        # Runtime takes the largest end as the least.
        sizes = out("gather", out("shape", x), out.vector(axes or tuple(range(len(steps)))))
        is_before = out("less_than", first, out("scale", sizes, scale=-1))
        is_empty = out("logical_and", is_before, out.constant(np.less(steps, 0), bool))
        last = out("where", is_empty, out.constant(0), out("minimum", last, sizes))
    options = (out.vector(given) if given else None for given in (axes, steps))
    return out.put("Slice", x, first, last, *options)


def _bounds(out: Lowering, given: Ints) -> Value:
    if isinstance(given, Value):
        return out.vector(given)
    return out.constant([max(-TO_THE_END, min(TO_THE_END, bound)) for bound in given])


@writes("set_value", dynamic_attrs="starts ends steps")
def set_value(
    out: Lowering,
    x: Value,
    value: Value,
    *,
    starts: Ints,
    ends: Ints,
    axes: tuple[int, ...],
    steps: Ints | None,
    decrease_axes: tuple[int, ...],
) -> Value:
    """Each element's flat position is sliced as the elements would be."""
    rank, dims = rank_of(x), out.vector(out.dims(x))
    axes, dropped = axes_in(axes, rank), axes_in(decrease_axes, rank)
    places = out("reshape", out("arange", end=out("prod", dims)), shape=dims, allow_zero=True)
    if cut := [index for index, axis in enumerate(axes) if axis not in dropped]:
        given = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
        places = out("slice", places, **{k: out.pick(v, cut) for k, v in given.items() if v})
    for axis in sorted(dropped, reverse=True):
        index = out.reshape(out.vector(out.pick(starts, [axes.index(axis)])))
        places = out("gather", places, index, axis=axis)
    updates = out("expand", value, shape=out.dims(places))
    flat = out("put_along_axis", *(out.reshape(each, -1) for each in (x, places, updates)))
    return out("reshape", flat, shape=dims, allow_zero=True)


@writes("gather take_along_axis")
def gather(out: Lowering, x: Value, indices: Value, *, axis: int) -> Value:
    kind = "Gather" if out.node.op == "gather" else "GatherElements"
    return out.put(kind, x, _indices(out, indices), axis=axis)


@writes("gather_nd")
def gather_nd(out: Lowering, x: Value, indices: Value, *, batch_dims: int) -> Value:
    return out.put("GatherND", x, out.cast(indices, np.int64), batch_dims=batch_dims)


@writes("put_along_axis scatter_nd")
@computed_in(HALVES)
def scatter(
    out: Lowering, x: Value, indices: Value, updates: Value, *, reduce: str | None, **attrs: Any
) -> Value:
    op = out.node.op
    if reduce == "mean":
        wide = np.float64 if x.dtype.kind == "f" else np.int64
        old, new = out.cast(x, wide), out.cast(updates, wide)
        ones = [out("full", shape=out.dims(v), value=1, dtype=v.dtype.name) for v in (old, new)]
        total, count = (
            out(op, a, indices, b, reduce="add", **attrs) for a, b in ((old, new), ones)
        )
        return out.cast(
            out("divide" if x.dtype.kind == "f" else "floor_divide", total, count), x.dtype
        )
    if op == "scatter_nd":
        return out.put("ScatterND", x, out.cast(indices, np.int64), updates, reduction=reduce)
    if not indices.is_static or updates.shape != indices.shape:
        updates = out("expand", updates, shape=out.dims(indices))
    return out.put("ScatterElements", x, _indices(out, indices), updates, reduction=reduce, **attrs)


@writes("one_hot", dynamic_attrs="depth")
def one_hot(out: Lowering, indices: Value, *, depth: Number) -> Value:
    if indices.shape == ():  # ONNX's op takes no scalar.
        return out("squeeze", out("one_hot", out.reshape(indices, 1), depth=depth), axes=(0,))
    inputs = out.cast(indices, np.int64), out.tensor(depth, np.int64), out.constant([0, 1])
    ones = out.put("OneHot", *inputs, result=out.fresh(np.int64, out.node.output.shape))
    return out.cast(ones, bool)


@writes("nonzero")
def nonzero(out: Lowering, x: Value) -> Value:
    if x.shape == ():  # ONNX Runtime takes a scalar as a vector.
        return out("slice", out("nonzero", out.reshape(x, 1)), starts=(0,), ends=(0,), axes=(1,))
    columns = out.fresh(np.int64, (out.node.output.shape or (UNKNOWN,) * 2)[::-1])
    return out("transpose", out.put("NonZero", out.cast(x, bool), result=columns), perm=(1, 0))
