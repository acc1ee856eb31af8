"""Ops that read or write at given indices. A negative index counts from the end."""

from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Node, Shape, Value
from nbpasses.ops.dims import axis_in, same, shape_of
from nbpasses.ops.elementwise import common_dtype
from nbpasses.ops.facts import attrs_of
from nbpasses.ops.registry import Reach, Reaches, register_op

REDUCTIONS = {
    "add": np.add,
    "mean": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def _index_shape(indices: Value, rank: int | None = None, least: int = 0) -> Shape:
    if indices.dtype.kind not in "iu":
        raise ShapeError("the indices must be integers")
    return shape_of(indices, rank, least)


def _along_axis(indices: Array, axis: int) -> tuple[Array, ...]:
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def _take_shape(x: Value, indices: Value, *, axis: int) -> Shape:
    axis_in(axis, len(shape_of(x)))
    return _index_shape(indices, len(shape_of(x)))


def _take_reach(node: Node, axis: int) -> Reaches:
    x, indices = node.operands
    if axis == attrs_of(node)["axis"] % len(x.dims):
        return [None, Reach(axis)]
    if x.dims[axis] == indices.dims[axis]:
        return [Reach(axis), Reach(axis)]
    rows = np.arange(indices.dims[axis])
    return [Reach(axis, rows, rows + 1), Reach(axis)]


@register_op(shape=_take_shape, reach=_take_reach, keeps_rank=True)
def take_along_axis(x: Array, indices: Array, *, axis: int = 0) -> Array:
    """The result has the shape of `indices`, which replace the position along `axis`."""
    return np.asarray(x[_along_axis(indices, axis)])


def _gather_nd_shape(x: Value, indices: Value, *, batch_dims: int) -> Shape | None:
    shape, (*outer, depth) = shape_of(x), _index_shape(indices, least=1)
    if isinstance(depth, str):
        return None
    if not 0 <= batch_dims <= len(outer) or not 0 < depth <= len(shape) - batch_dims:
        raise ShapeError(f"{depth} indices after {batch_dims} batch axes do not fit the data")
    batch = (same(shape[axis], outer[axis], "the batch axes") for axis in range(batch_dims))
    return (*batch, *outer[batch_dims:], *shape[batch_dims + depth :])


def _gather_nd_reach(node: Node, axis: int) -> Reaches:
    x, indices = node.operands
    if axis >= len(indices.dims) - 1:
        return [Reach(axis - len(node.output.dims) + len(x.dims)), None]
    return [Reach(axis) if axis < attrs_of(node)["batch_dims"] else None, Reach(axis)]


@register_op(shape=_gather_nd_shape, reach=_gather_nd_reach)
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    """The last axis of `indices` addresses the axes of `x` that follow the shared batch axes."""
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return np.asarray(x[(*batch, *np.moveaxis(indices, -1, 0))])


def _scatter_shape(x: Value, indices: Value, updates: Value, *, reduce: Any, **attrs: Any) -> Shape:
    _index_shape(indices, least=1)
    common_dtype(x, updates)
    if reduce is not None and reduce not in REDUCTIONS:
        raise ShapeError(f"`reduce` must be None or one of {', '.join(REDUCTIONS)}")
    return shape_of(x)


def _scattered(x: Array, index: tuple[Array, ...], updates: Array, reduce: str | None) -> Array:
    if reduce == "mean":
        exact = object if x.dtype.kind in "iu" else np.float64  # Sums may pass the dtype's range.
        total = _scattered(x.astype(exact), index, updates.astype(exact), "add")
        count = _scattered(np.ones(x.shape, exact), index, np.ones(updates.shape, exact), "add")
        return np.asarray(total // count if exact is object else total / count, x.dtype)
    result = x.copy()
    if not index:  # Each update addresses the whole tensor.
        updates = updates.reshape(-1, *x.shape)
        return _scattered(x[None], (np.zeros(len(updates), int),), updates, reduce)[0, ...]
    if reduce is None:
        result[index] = updates
    else:
        REDUCTIONS[reduce].at(result, index, updates)
    return result


@register_op(shape=_scatter_shape, keeps_rank=True, in_place=(0,))
def put_along_axis(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduce: str | None = None
) -> Array:
    """The inverse of `take_along_axis`. `reduce` is None, "add", "mul", "max", "min" or "mean"."""
    axis %= x.ndim
    others = [own for own in range(x.ndim) if own != axis]
    if indices.size and all(
        indices.shape[i] == x.shape[i] and (x.shape[i] == 1 or not indices.strides[i])
        for i in others
    ):
        # Broadcast indices move whole slices, which is many times faster.
        line = indices[tuple(slice(None) if i == axis else slice(1) for i in range(x.ndim))].ravel()
        moved = _scattered(np.moveaxis(x, axis, 0), (line,), np.moveaxis(updates, axis, 0), reduce)
        return np.moveaxis(moved, 0, axis)
    return _scattered(x, _along_axis(indices, axis), updates, reduce)


@register_op(shape=_scatter_shape, keeps_rank=True, in_place=(0,))
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduce: str | None = None) -> Array:
    """A copy of `x` with `updates` written where `gather_nd` would read."""
    return _scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduce)


def _one_hot_reach(node: Node, axis: int) -> Reaches | None:
    return [Reach(axis)] if axis < len(node.inputs[0].dims) else None


@register_op(
    shape=lambda indices, depth: (*_index_shape(indices), depth),
    dtype=lambda indices, depth: bool,
    reach=_one_hot_reach,
    symbolic=("depth",),
)
def one_hot(indices: Array, *, depth: int) -> Array:
    """Booleans along a new last axis; all false for an index out of range."""
    positions = np.arange(depth)
    return np.asarray((indices[..., None] == positions) | (indices[..., None] == positions - depth))


@register_op(shape=lambda x: (UNKNOWN, len(x.shape)), dtype=lambda x: np.int64)
def nonzero(x: Array) -> Array:
    """One row of indices for each element that is not zero."""
    return np.argwhere(x)
