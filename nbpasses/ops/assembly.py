"""Ops that put a tensor together from parts, from a table or from nothing."""

from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Dim, Node, Shape, Value
from nbpasses.ir.sizes import is_open, surely_ascending
from nbpasses.ir.sizes.extremes import extremes
from nbpasses.ops.dims import axis_in, same, shape_of, with_dim
from nbpasses.ops.elementwise import common_dtype
from nbpasses.ops.facts import attrs_of, scalar
from nbpasses.ops.ramps import ramp
from nbpasses.ops.registry import Reach, Reaches, is_builtin, op_of, register_op


def _concat_shape(*parts: Value, axis: int) -> Shape:
    result = shape_of(parts[0])
    axis = axis_in(axis, len(result))
    for part in parts[1:]:
        shape = with_dim(shape_of(part, len(result)), axis, result[axis])
        result = tuple(same(a, b, "the parts") for a, b in zip(result, shape, strict=True))
    lengths = [shape_of(part)[axis] for part in parts]
    known = [length for length in lengths if isinstance(length, int)]
    return with_dim(result, axis, sum(known) if known == lengths else UNKNOWN)


def _concat_reach(node: Node, axis: int) -> Reaches | None:
    joined = attrs_of(node)["axis"] % len(node.output.dims)
    return None if axis == joined else [Reach(axis)] * len(node.operands)


@register_op(
    shape=_concat_shape, dtype=common_dtype, reach=_concat_reach, moves=True, keeps_rank=True
)
def concat(*parts: Array, axis: int = 0) -> Array:
    return np.concatenate(parts, axis)


def _pad_shape(x: Value, *, pads: tuple[int, ...], mode: str, value: float) -> Shape:
    shape = shape_of(x)
    if len(pads) != 2 * len(shape) or mode not in ("constant", "reflect", "edge", "wrap"):
        raise ShapeError("pad takes two numbers an axis, and constant, reflect, edge or wrap")
    return tuple(
        dim if before + after == 0 else UNKNOWN if isinstance(dim, str) else dim + before + after
        for dim, before, after in zip(shape, pads, pads[len(shape) :], strict=False)
    )


def pad_sources(size: int, before: int, after: int, mode: str) -> Array:
    """The position that each one of the result repeats, along one axis."""
    return pad(np.arange(int(size)), pads=(int(before), int(after)), mode=mode)


def repeats_nearby(size: int, before: int, after: int, mode: str) -> bool:
    """Whether an open axis is padded with its own ends, mirrored at most once."""
    if not is_open(size) or is_open(before) or before < 0 or after < 0:
        return False
    if mode == "reflect":
        return surely_ascending(before + 1, size) and surely_ascending(after + 1, size)
    return mode == "edge" or before == after == 0


def _pad_reach(node: Node, axis: int) -> Reaches | None:
    attrs, old = attrs_of(node), node.inputs[0].dims
    before, after = attrs["pads"][axis :: len(old)]
    if before == after == 0:
        return [Reach(axis)]
    rows = node.output.dims[axis]
    if repeats_nearby(old[axis], before, after, attrs["mode"]):  # Any row may be among the last.
        starts = -before - 2 * extremes(after)[1], before + 1
        return [Reach(axis, *(ramp(rows, start, 1, old[axis]) for start in starts))]
    if attrs["mode"] != "constant":
        taken = pad_sources(old[axis], before, after, attrs["mode"])
        first, stop = np.minimum.accumulate(taken[::-1])[::-1], np.maximum.accumulate(taken) + 1
        return [Reach(axis, first, stop)]
    least, most = extremes(before)
    return [Reach(axis, ramp(rows, -most, 1, old[axis]), ramp(rows, 1 - least, 1, old[axis]))]


@register_op(shape=_pad_shape, reach=_pad_reach, keeps_rank=True)
def pad(x: Array, *, pads: tuple[int, ...], mode: str = "constant", value: float = 0) -> Array:
    """`pads` is the amount before each axis, then after each. A negative amount cuts."""
    pairs = list(zip(pads[: x.ndim], pads[x.ndim :], strict=True))
    kept = tuple(slice(max(0, -a), b if b < 0 else None) for a, b in pairs)
    grown = [(max(0, a), max(0, b)) for a, b in pairs]
    if mode == "constant":  # A cut may reach into what the other side adds.
        return np.asarray(np.pad(x, grown, constant_values=value)[kept]) if pairs else x
    options: dict[str, Any] = {"mode": mode}
    return np.asarray(np.pad(x[kept], grown, **options))


def _gather_shape(x: Value, indices: Value, *, axis: int) -> Shape:
    if indices.dtype.kind not in "iu":
        raise ShapeError("the indices must be integers")
    shape = shape_of(x)
    axis = axis_in(axis, len(shape))
    largest, rows = _largest_counted(indices), shape[axis]
    if largest is not None and isinstance(rows, int) and largest >= rows:
        raise ShapeError(f"the indices count up to {largest}, and there are only {rows} entries")
    return (*shape[:axis], *shape_of(indices), *shape[axis + 1 :])


def _largest_counted(indices: Value) -> int | None:
    """The last of a range of positions, which a table of embeddings may be too short for."""
    offset = 0.0
    while (node := indices.producer) and indices.is_static and indices.size and not node.epilogue:
        op = op_of(node)
        if op is None or not is_builtin(op) or indices.dtype not in (np.int32, np.int64):
            break
        if node.op == "arange":
            start, step = attrs_of(node)["start"], attrs_of(node)["step"]
            whole = isinstance(start, int) and isinstance(step, int)
            last: int = int(offset) + start + max(step, 0) * (indices.size - 1)
            return last if whole else None
        if node.op == "add" and (shift := scalar(node.inputs[1])) is not None:
            offset += shift
        elif not (op.reshapes or node.op in ("cast", "expand", "tile")):
            break
        indices = node.inputs[0]
    return None


def _gather_reach(node: Node, axis: int) -> Reaches:
    x, indices = node.operands
    start = attrs_of(node)["axis"] % len(x.dims)
    if start <= axis < start + len(indices.dims):
        return [None, Reach(axis - start)]
    return [Reach(axis if axis < start else axis - len(indices.dims) + 1), None]


@register_op(shape=_gather_shape, reach=_gather_reach, moves=True)
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    """`numpy.take`: a negative index counts from the end, and one out of range is an error."""
    if not x.flags.c_contiguous:  # `take` would first copy all of it.
        return np.asarray(x[(slice(None),) * (axis % x.ndim) + (indices,)], x.dtype)
    return np.asarray(x.take(indices, axis), x.dtype)


@register_op("shape", shape=lambda x: (len(x.shape),), dtype=lambda x: np.int64)
def shape_(x: Array) -> Array:
    return np.array(x.shape, np.int64)


def _full_shape(*, shape: tuple[Dim, ...], **attrs: Any) -> Shape:
    return shape


@register_op(shape=_full_shape, dtype=lambda dtype, **attrs: dtype, symbolic=("shape",))
def full(*, shape: tuple[int, ...], value: float = 0, dtype: str = "float32") -> Array:
    return np.broadcast_to(np.asarray(value).astype(dtype), shape)
