"""Ops that only re-index their operand."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Dim, Node, Shape, Value, format_shape, is_static
from nbpasses.ir.sizes import Mode, size_mode, surely_ascending
from nbpasses.ops.dims import axes_in, axis_in, broadcast, product, shape_of, taken_by, with_dim
from nbpasses.ops.facts import attrs_of, broadcast_reach
from nbpasses.ops.ramps import ramp
from nbpasses.ops.registry import Function, Reach, Reaches, register_op


def _reshape_reach(node: Node, axis: int) -> Reaches | None:
    """An axis maps to the input's axis that starts at the same place in row-major order."""
    old, new = node.inputs[0].dims, node.output.dims
    outer, rows = math.prod(new[:axis]), new[axis]
    for own, size in enumerate(old):
        if math.prod(old[:own]) == outer and (size > 1 or rows == 1) and rows and size:
            if size == rows:
                return [Reach(own)]
            starts = 0, size + rows - 1
            return [Reach(own, *(ramp(rows, start, size, size, rows) for start in starts))]
    return None


def _reshaping(shape: Callable[..., Any] | None, **facts: Any) -> Callable[[Function], Function]:
    return register_op(
        shape=shape, reach=_reshape_reach, view=True, reshapes=True, moves=True, **facts
    )


@_reshaping(None)
def assign(x: Array) -> Array:
    """The identity."""
    return x


def _reshaped(old: Shape, shape: tuple[Dim, ...], allow_zero: bool) -> Shape:
    new = tuple(old[axis] if dim == 0 and not allow_zero else dim for axis, dim in enumerate(shape))
    if new.count(-1) > 1 or any(isinstance(dim, int) and dim < -1 for dim in new):
        raise ShapeError(f"{format_shape(shape)} is not a shape: only one dimension may be -1")
    if -1 in new:
        # A dimension copied by a 0 cancels, even when it is unknown.
        copied = {axis for axis, dim in enumerate(shape) if dim == 0 and not allow_zero}
        whole = product(dim for axis, dim in enumerate(old) if axis not in copied)
        rest = product(dim for axis, dim in enumerate(new) if axis not in copied and dim != -1)
        if isinstance(whole, int) and isinstance(rest, int):
            free: Dim = whole // rest
        else:
            free = whole if rest == 1 else UNKNOWN
        new = with_dim(new, new.index(-1), free)
    if is_static(old) and is_static(new) and math.prod(old) != math.prod(new):
        raise ShapeError(f"{math.prod(old)} elements do not fill {format_shape(shape)}")
    return new


def _reshape_shape(x: Value, *, shape: tuple[Dim, ...], allow_zero: bool) -> Shape:
    old = (UNKNOWN,) * (len(shape) + 1) if x.shape is None else x.shape
    return _reshaped(old, shape, allow_zero)


@_reshaping(_reshape_shape, symbolic=("shape",), any_rank=True)
def reshape(x: Array, *, shape: tuple[int, ...], allow_zero: bool = False) -> Array:
    """One dimension may be -1. A 0 copies the input's dimension, unless `allow_zero`."""
    return x.reshape([int(dim) for dim in _reshaped(x.shape, shape, allow_zero)])


def _flattened(old: Shape, start: int, stop: int) -> Shape:
    if not old:
        return (1,)
    start, stop = axis_in(start, len(old)), axis_in(stop, len(old))
    if start > stop:
        raise ShapeError(f"axis {start} comes after axis {stop}")
    return (*old[:start], product(old[start : stop + 1]), *old[stop + 1 :])


@_reshaping(lambda x, start, stop: _flattened(x.shape, start, stop))
def flatten(x: Array, *, start: int = 1, stop: int = -1) -> Array:
    """Merge the axes from `start` to `stop`, both included."""
    return x.reshape([int(dim) for dim in _flattened(x.shape, start, stop)])


def _squeeze_shape(x: Value, *, axes: tuple[int, ...] | None) -> Shape | None:
    shape = shape_of(x)
    if axes is None:
        with size_mode(Mode.EXACT):
            return tuple(dim for dim in shape if dim != 1) if x.is_static else None
    gone = axes_in(axes, len(shape))
    if any(isinstance(shape[axis], int) and shape[axis] != 1 for axis in gone):
        raise ShapeError(f"the axes {axes} are not all of size 1")
    return tuple(dim for axis, dim in enumerate(shape) if axis not in gone)


@_reshaping(_squeeze_shape)
def squeeze(x: Array, *, axes: tuple[int, ...] | None = None) -> Array:
    return x.squeeze(axes)


def _unsqueeze_shape(x: Value, *, axes: tuple[int, ...]) -> Shape:
    rank, old = len(shape_of(x)) + len(axes), iter(shape_of(x))
    added = axes_in(axes, rank)
    return tuple(1 if axis in added else next(old) for axis in range(rank))


@_reshaping(_unsqueeze_shape)
def unsqueeze(x: Array, *, axes: tuple[int, ...]) -> Array:
    """`axes` are positions in the result."""
    return np.expand_dims(x, axes)


def _transpose_shape(x: Value, *, perm: tuple[int, ...]) -> Shape:
    shape = shape_of(x, len(perm))
    return tuple(shape[axis] for axis in axes_in(perm, len(perm)))


def _transpose_reach(node: Node, axis: int) -> Reaches:
    perm = attrs_of(node)["perm"]
    return [Reach(perm[axis] % len(perm))]


@register_op(shape=_transpose_shape, reach=_transpose_reach, view=True, moves=True, keeps_rank=True)
def transpose(x: Array, *, perm: tuple[int, ...]) -> Array:
    return x.transpose(perm)


def slice_index(
    rank: int,
    starts: tuple[Any, ...],
    ends: tuple[Any, ...],
    axes: tuple[int, ...] | None,
    steps: tuple[int, ...] | None,
) -> tuple[slice, ...]:
    index = [slice(None)] * rank
    chosen = axes_in(range(len(starts)) if axes is None else axes, rank)
    for axis, *bounds in zip(chosen, starts, ends, steps or (1,) * len(chosen), strict=True):
        index[axis] = slice(*bounds)
    return tuple(index)


def _sliced_dim(dim: Dim, cut: slice) -> Dim:
    if cut == slice(None):
        return dim
    if isinstance(dim, str) or not is_static((cut.start, cut.stop)):
        return UNKNOWN
    return taken_by(cut, dim).count


def _slice_shape(x: Value, **attrs: Any) -> Shape:
    shape = shape_of(x)
    return tuple(map(_sliced_dim, shape, slice_index(len(shape), **attrs)))


def _slice_reach(node: Node, axis: int) -> Reaches:
    old = node.inputs[0].dims
    cut = slice_index(len(old), **attrs_of(node))[axis]
    if cut == slice(None):
        return [Reach(axis)]
    taken = taken_by(cut, old[axis])
    if taken.step < 0:
        first = taken.start + np.arange(int(taken.count)) * taken.step
        return [Reach(axis, first, first + 1)]
    starts = taken.start, taken.start + 1
    return [Reach(axis, *(ramp(taken.count, start, taken.step, old[axis]) for start in starts))]


@register_op(
    "slice",
    shape=_slice_shape,
    reach=_slice_reach,
    view=True,
    moves=True,
    symbolic=("starts", "ends"),
    keeps_rank=True,
)
def slice_(
    x: Array,
    *,
    starts: tuple[int, ...],
    ends: tuple[int, ...],
    axes: tuple[int, ...] | None = None,
    steps: tuple[int, ...] | None = None,
) -> Array:
    """Python's slices, on `axes` or on the leading axes."""
    return x[slice_index(x.ndim, starts, ends, axes, steps)]


def _section_sizes(dim: Dim, sections: tuple[int, ...] | None, parts: int | None) -> list[Dim]:
    if not sections:
        if not parts or parts < 1:
            raise ShapeError("give `sections` or a positive number of `parts`")
        if isinstance(dim, str):
            return [UNKNOWN] * parts
        each = -(-dim // parts)
        if surely_ascending((parts - 1) * each, dim):
            return [*[each] * (parts - 1), dim - (parts - 1) * each]
        return [max(0, min(each, dim - part * each)) for part in range(parts)]
    if isinstance(dim, str):
        return [UNKNOWN if size == -1 else size for size in sections]
    rest = dim - sum(size for size in sections if size != -1)
    if Counter(sections)[-1] > 1 or (rest and -1 not in sections):
        raise ShapeError(f"the sections {sections} do not add up to {dim}")
    return [rest if size == -1 else size for size in sections]


def _split_shape(x: Value, *, axis: int, sections: Any, parts: int | None) -> list[Shape]:
    shape = shape_of(x)
    axis = axis_in(axis, len(shape))
    return [with_dim(shape, axis, size) for size in _section_sizes(shape[axis], sections, parts)]


def _split_reach(node: Node, axis: int) -> Reaches | None:
    return None if axis == attrs_of(node)["axis"] % len(node.output.dims) else [Reach(axis)]


@register_op(shape=_split_shape, reach=_split_reach, view=True, moves=True, keeps_rank=True)
def split(
    x: Array, *, axis: int = 0, sections: tuple[int, ...] | None = None, parts: int | None = None
) -> list[Array]:
    """Into `sections`, of which one may be -1, or into equal `parts`, the last perhaps smaller."""
    sizes = [int(size) for size in _section_sizes(x.shape[axis], sections, parts)]
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def _expanded(old: Shape, shape: tuple[Dim, ...]) -> Shape:
    return broadcast([old, tuple(1 if dim == -1 else dim for dim in shape)])


@register_op(
    shape=lambda x, shape: _expanded(x.shape, shape),
    reach=lambda node, axis: broadcast_reach(node.operands, node.output, axis),
    view=True,
    moves=True,
    symbolic=("shape",),
)
def expand(x: Array, *, shape: tuple[int, ...]) -> Array:
    """Broadcast against `shape`; -1 keeps a dimension."""
    return np.broadcast_to(x, [int(dim) for dim in _expanded(x.shape, shape)])
