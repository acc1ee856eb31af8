"""Ops that make or move elements without computing."""

from typing import Any

import numpy as np

from nbpasses.formats.emitter import Ints, Number, length_of, rank_of, require
from nbpasses.formats.paddle.blocks import DTYPE_CODES, Typed
from nbpasses.formats.paddle.lowering import Lowering, writes
from nbpasses.formats.paddle.read_ops.layout import PAD_MODES
from nbpasses.formats.spelled_out import counted_range, is_integer
from nbpasses.ir import UNKNOWN, Value, is_static
from nbpasses.ops.dims import axes_in
from nbpasses.ops.facts import contents

_PADDLE_PAD_MODES = {ours: paddle for paddle, ours in PAD_MODES.items()}


def either(out: Lowering, ints: Ints) -> tuple[tuple[int, ...], Value | None]:
    """Paddle takes a list as an attribute or, if it is computed, as an int32 input."""
    return ((), out.vector(ints, np.int32)) if isinstance(ints, Value) else (ints, None)


def _reshaping(out: Lowering, kind: str, attrs: dict[str, Any], **inputs: Any) -> Value:
    x = inputs["X"]
    outputs = {
        "Out": out.like(out.node.output),
        "XShape": out.fresh(x.dtype, (0, *(x.shape or ()))),
    }
    return out.put(kind, attrs, outputs, **inputs)


@writes("reshape", dynamic_attrs="shape")
def reshape(out: Lowering, x: Value, *, shape: Ints, allow_zero: bool) -> Value:
    if not isinstance(shape, Value):
        require(not (allow_zero and 0 in shape), "its result is empty")
        return _reshaping(out, "reshape2", {"shape": shape}, X=x)
    # One tensor for each dimension: with oneDNN, Paddle ignores a tensor that holds them all.
    known = contents(shape)
    entries = [UNKNOWN] * length_of(shape) if known is None else known.ravel().tolist()
    tensors = [
        out.vector(out.pick(shape, [axis]) if isinstance(dim, str) else (dim,), np.int32)
        for axis, dim in enumerate(entries)
    ]
    listed = [-1 if isinstance(dim, str) else dim for dim in entries]
    return _reshaping(out, "reshape2", {"shape": listed}, X=x, ShapeTensor=tensors)


@writes("flatten")
def flatten(out: Lowering, x: Value, *, start: int, stop: int) -> Value:
    if not rank_of(x):
        return out.reshape(x, 1)
    attrs = {"start_axis": start % rank_of(x), "stop_axis": stop % rank_of(x)}
    return _reshaping(out, "flatten_contiguous_range", attrs, X=x)


@writes("squeeze")
def squeeze(out: Lowering, x: Value, *, axes: tuple[int, ...] | None) -> Value:
    return x if axes == () else _reshaping(out, "squeeze2", {"axes": axes or ()}, X=x)


@writes("unsqueeze")
def unsqueeze(out: Lowering, x: Value, *, axes: tuple[int, ...]) -> Value:
    ordered = sorted(axes_in(axes, rank_of(x) + len(axes)))
    return _reshaping(out, "unsqueeze2", {"axes": ordered}, X=x) if axes else x


@writes("transpose")
def transpose(out: Lowering, x: Value, *, perm: tuple[int, ...]) -> Value:
    order = axes_in(perm, len(perm))
    return _reshaping(out, "transpose2", {"axis": order}, X=x) if len(order) > 1 else x


@writes("concat")
def concat(out: Lowering, *parts: Value, axis: int) -> Value:
    return out.put("concat", {"axis": axis % rank_of(parts[0])}, X=parts)


@writes("split", dynamic_attrs="sections")
def split(
    out: Lowering, x: Value, *, axis: int, sections: Ints | None, parts: int | None
) -> list[Value]:
    results = [out.like(value) for value in out.node.outputs]
    axis, tensors = axis % rank_of(x), None
    sizes = tuple(value.shape[axis] if value.shape else UNKNOWN for value in results)
    if is_static(sizes) and sum(sizes) == (x.shape or ())[axis]:
        sections = sizes
    elif isinstance(sections, Value):
        tensors = [out.vector(out.pick(sections, [i]), np.int32) for i in range(len(results))]
        sections = (-1,) * len(results)
    require(len(sections or ()) == len(results) or parts == len(results), "it drops a part")
    attrs = {"axis": axis, "sections": sections or (), "num": 0 if sections else parts}
    out.put("split", attrs, {"Out": results}, X=x, SectionsTensorList=tensors)
    return results


def _padded_dims(out: Lowering, dims: Ints, rank: int) -> Value:
    return out.vector(out.ints((1,) * (rank - length_of(dims)), dims))


def broadcast_together(out: Lowering, *operands: Value) -> list[Value]:
    """Each operand with the shape of the node's result."""
    shape, rank = out.node.output.shape, rank_of(out.node.output)
    if is_static(shape):
        return [v if v.shape == shape else out("expand", v, shape=shape) for v in operands]
    target = _padded_dims(out, out.dims(operands[0]), rank)
    for value in operands[1:]:
        target = out("maximum", target, _padded_dims(out, out.dims(value), rank))
    return [_expanded(out, value, target) for value in operands]


def _expanded(out: Lowering, x: Value, shape: Ints) -> Value:
    if missing := length_of(shape) - rank_of(x):
        x = out("unsqueeze", x, axes=tuple(range(missing)))
    listed, tensor = either(out, shape)
    result = out.fresh(x.dtype, out.node.output.shape)
    return out.put("expand_v2", {"shape": listed}, {"Out": result}, X=x, Shape=tensor)


@writes("expand", dynamic_attrs="shape")
def expand(out: Lowering, x: Value, *, shape: Ints) -> Value:
    """In Paddle, a 1 in `shape` does not keep a larger dimension."""
    rank = max(rank_of(x), length_of(shape))
    if isinstance(shape, Value):
        own, given = _padded_dims(out, out.dims(x), rank), _padded_dims(out, shape, rank)
        return _expanded(out, x, out("maximum", own, given))
    dims = enumerate((1,) * (rank - len(shape)) + shape, rank_of(x) - rank)
    kept = tuple(abs(dim) if axis < 0 else -1 if dim == 1 else dim for axis, dim in dims)
    return _expanded(out, x, kept) if rank else x


@writes("tile", dynamic_attrs="repeats")
def tile(out: Lowering, x: Value, *, repeats: Ints) -> Value:
    listed, tensor = either(out, repeats)
    return out.put("tile", {"repeat_times": listed}, X=x, RepeatTimes=tensor)


@writes("pad", dynamic_attrs="pads")
def pad(out: Lowering, x: Value, *, pads: Ints, mode: str, value: float) -> Value:
    rank = rank_of(x)
    if isinstance(pads, tuple) and min(pads, default=0) < 0:
        starts = [max(0, -before) for before in pads[:rank]]
        ends = [after if after < 0 else 2**62 for after in pads[rank:]]
        x, pads = out("slice", x, starts=starts, ends=ends), tuple(max(0, each) for each in pads)
    # Paddle's `pad` op corrupts memory under oneDNN, and `pad3d` reaches only three axes.
    if isinstance(pads, tuple) and mode == "constant":
        outer = range(rank if rank > 5 else rank - 3)
        for axis in outer:
            x = _bordered(out, x, axis, pads[axis], pads[axis + rank], value)
        pads = tuple(0 if index % rank in outer else each for index, each in enumerate(pads))
    if isinstance(pads, tuple) and not any(pads):
        return x
    if rank < 5:
        added = (0,) * (5 - rank)
        grown = out.ints(
            added, out.pick(pads, range(rank)), added, out.pick(pads, range(rank, 2 * rank))
        )
        volume = out("unsqueeze", x, axes=tuple(range(5 - rank)))
        volume = out("pad", volume, pads=grown, mode=mode, value=value)
        return out("squeeze", volume, axes=tuple(range(5 - rank)))
    known = contents(pads) if isinstance(pads, Value) else pads
    fits = rank == 5 and known is not None and all(known[index] == 0 for index in (0, 1, 5, 6))
    require(fits, "Paddle pads only the last three axes in this way")
    listed, tensor = either(out, out.pick(pads, (4, 9, 3, 8, 2, 7)))
    attrs = {"paddings": listed, "mode": _PADDLE_PAD_MODES[mode], "value": float(value)}
    return out.put("pad3d", attrs | {"data_format": "NCDHW"}, X=x, Paddings=tensor)


def _bordered(out: Lowering, x: Value, axis: int, before: int, after: int, value: float) -> Value:
    def border(length: int) -> list[Value]:
        if not length:
            return []
        shape = out.ints(out.dims(x, 0, axis), length, out.dims(x, axis + 1))
        return [out("full", shape=shape, value=value, dtype=x.dtype.name)]

    return out("concat", *border(before), x, *border(after), axis=axis) if before or after else x


@writes("shape")
def shape_(out: Lowering, x: Value) -> Value:
    narrow = out.put("shape", {}, {"Out": out.fresh(np.int32, out.node.output.shape)}, Input=x)
    narrow.known = out.node.output.known
    return out.cast(narrow, np.int64)


@writes("full", dynamic_attrs="shape value")
def full(out: Lowering, *, shape: Ints, value: Number, dtype: str) -> Value:
    if isinstance(value, Value):
        return _expanded(out, out.tensor(value, dtype), shape)
    listed, tensor = either(out, shape)
    code = DTYPE_CODES.get(np.dtype(dtype).name, -1)
    number = float(value) if np.dtype(dtype).kind == "f" else int(value)
    attrs = {"shape": Typed("longs", listed), "dtype": code, "force_cpu": False}
    attrs |= {"value": float(number), "str_value": str(number)}
    return out.put("fill_constant", attrs, ShapeTensor=tensor)


@writes("arange", dynamic_attrs="start end step")
def arange(out: Lowering, *, start: Number, end: Number, step: Number, dtype: str) -> Value:
    """Paddle counts the elements in `dtype`, adds the step up, and refuses an empty range."""
    numbers = (start, end, step)
    is_whole = np.dtype(dtype).kind == "i" and all(map(is_integer, numbers))
    if is_whole and not isinstance(step, Value):
        first, last, gap = (out.reshape(out.tensor(each, dtype), 1) for each in numbers)
        last = out("maximum" if step > 0 else "minimum", last, first)
        return out.put("range", Start=first, End=last, Step=gap)
    return counted_range(out, numbers, dtype)


@writes("tril triu")
def triangle(out: Lowering, x: Value, *, diagonal: int) -> Value:
    return out.put("tril_triu", {"diagonal": diagonal, "lower": out.node.op == "tril"}, X=x)
