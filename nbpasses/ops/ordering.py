"""Ops that work along one axis, in order: searches, sorts and running totals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Dim, Node, Shape, Value
from nbpasses.ops.dims import axis_in, shape_of, with_dim
from nbpasses.ops.facts import attrs_of
from nbpasses.ops.registry import Reach, Reaches, register_op

_LONG_LINE, _BITS_OF_NAN = 256, 0x7F800001


def _same_shape(x: Value, *, axis: int, **attrs: Any) -> Shape:
    axis_in(axis, len(shape_of(x)))
    return shape_of(x)


def _other_axes(node: Node, axis: int) -> Reaches | None:
    rank = len(node.inputs[0].dims)
    own = attrs_of(node)["axis"] % rank
    if len(node.output.dims) < rank:
        return [Reach(axis + (axis >= own))]
    return None if axis == own else [Reach(axis)]


def _search_shape(x: Value, *, axis: int, keepdim: bool, last: bool) -> Shape:
    shape = shape_of(x)
    axis = axis_in(axis, len(shape))
    return (*shape[:axis], *[1] * keepdim, *shape[axis + 1 :])


def _search(name: str, function: Callable[..., Any]) -> None:
    @register_op(
        name,
        shape=_search_shape,
        dtype=lambda x, **attrs: np.int64,
        reach=_other_axes,
        flops=lambda node: node.inputs[0].size,
    )
    def reference(x: Array, *, axis: int = -1, keepdim: bool = False, last: bool = False) -> Any:
        """Of equal elements, the first, or the `last`."""
        if last:
            return x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=keepdim)
        return function(x, axis, keepdims=keepdim)


_search("argmax", np.argmax)
_search("argmin", np.argmin)


def _running(name: str, function: np.ufunc) -> None:
    @register_op(name, shape=_same_shape, reach=_other_axes, keeps_rank=True)
    def reference(
        x: Array, *, axis: int = -1, exclusive: bool = False, reverse: bool = False
    ) -> Array:
        """An `exclusive` total leaves out the element at its own position."""
        step = -1 if reverse else 1
        totals = function.accumulate(np.moveaxis(x, axis, 0)[::step], 0, x.dtype)
        if exclusive:
            totals = np.concatenate([np.full_like(totals[:1], function.identity), totals[:-1]])
        return np.moveaxis(totals[::step], 0, axis)


_running("cumsum", np.add)
_running("cumprod", np.multiply)
_running("logcumsumexp", np.logaddexp)


def _check_count(k: Dim, length: Dim) -> None:
    if isinstance(k, int) and isinstance(length, int) and not 0 <= k <= length:
        raise ShapeError(f"cannot take {k} of {length} elements")


def best_first(x: Array, count: int, largest: bool = True) -> Array:
    """The places of the `count` best along the last axis. Ties keep their order; NaN is worst."""
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    if x.dtype != np.float32 or not _LONG_LINE <= x.shape[-1] < 2**32:
        return np.argsort(keys, kind="stable")[..., :count]
    # Sorting integers is ten times as fast, so each holds a key's rank and then its place.
    bits = np.abs(keys).view(np.int32).astype(np.int64)
    ranks = np.where(keys < 0, -bits, np.minimum(bits, _BITS_OF_NAN))
    return np.asarray(np.sort(ranks << 32 | np.arange(x.shape[-1]))[..., :count] & (2**32 - 1))


def _topk_shape(x: Value, *, k: Dim, axis: int, largest: bool) -> list[Shape]:
    shape = shape_of(x)
    axis = axis_in(axis, len(shape))
    _check_count(k, shape[axis])
    return [with_dim(shape, axis, k)] * 2


@register_op(
    shape=_topk_shape,
    dtype=lambda x, **attrs: [x.dtype, np.int64],
    reach=_other_axes,
    symbolic=("k",),
    keeps_rank=True,
)
def topk(x: Array, *, k: int, axis: int = -1, largest: bool = True) -> list[Array]:
    """The sorted values and their indices. Equal values keep their order."""
    _check_count(k, x.shape[axis])
    indices = best_first(x.swapaxes(axis, -1), k, largest).swapaxes(axis, -1)
    return [np.take_along_axis(x, indices, axis), indices]


@register_op(
    shape=_same_shape, reach=_other_axes, flops=lambda node: 5 * node.output.size, in_place=(0,)
)
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    # The largest element's 1 is left out of the sum, so that tiny shares keep their digits.
    top = shifted == 0
    others = np.where(top, 0, np.exp(shifted)).sum(axis, keepdims=True)
    ties = top.sum(axis, x.dtype, keepdims=True) - 1
    return np.asarray(shifted - np.log1p(others + ties))


def _unique_shapes(x: Value, *, axis: int, sort: bool) -> list[Shape]:
    shape = shape_of(x)
    axis = axis_in(axis, len(shape))
    return [with_dim(shape, axis, UNKNOWN), (UNKNOWN,), (shape[axis],), (UNKNOWN,)]


@register_op(shape=_unique_shapes, dtype=lambda x, **attrs: [x.dtype, *[np.int64] * 3])
def unique(x: Array, *, axis: int = 0, sort: bool = True) -> list[Array]:
    """The distinct slices, where each first occurs, each slice's place among them, and counts."""
    _, first, places, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(first)) if sort else np.argsort(first)
    return [
        x.take(first[order], axis),
        first[order],
        np.argsort(order)[places.ravel()],
        counts[order],
    ]
