"""Reductions over `axes`; None means every axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbpasses.ir import Array, Node, Shape, Value
from nbpasses.ops.dims import axes_in, shape_of
from nbpasses.ops.facts import attrs_of
from nbpasses.ops.registry import Reach, Reaches, register_op


def reduced_axes(axes: tuple[int, ...] | None, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axes is None else axes_in(axes, rank)


def _shape(x: Value, *, axes: tuple[int, ...] | None, keepdim: bool) -> Shape:
    shape = shape_of(x)
    gone = reduced_axes(axes, len(shape))
    return tuple(
        1 if axis in gone else dim for axis, dim in enumerate(shape) if keepdim or axis not in gone
    )


def _reach(node: Node, axis: int) -> Reaches | None:
    attrs, rank = attrs_of(node), len(node.inputs[0].dims)
    gone = reduced_axes(attrs["axes"], rank)
    own = axis if attrs["keepdim"] else [kept for kept in range(rank) if kept not in gone][axis]
    return None if own in gone else [Reach(own)]


def reduction(name: str, function: Callable[..., Any], **facts: Any) -> None:
    """Declare an op from a function with the signature of `numpy.sum`."""

    @register_op(name, shape=_shape, reach=_reach, flops=lambda n: n.inputs[0].size, **facts)
    def reference(x: Array, *, axes: tuple[int, ...] | None = None, keepdim: bool = False) -> Any:
        return function(x, axis=axes, keepdims=keepdim)


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The lowest and the highest value: what `max` and `min` give over no elements."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def _widely(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy adds one by one along an outer axis, where a long float32 total would drift."""
    return lambda x, **over: function(x, dtype=np.float64 if x.dtype.kind == "f" else None, **over)


reduction("sum", _widely(np.sum))
reduction("mean", _widely(np.mean))
reduction("prod", np.prod)
reduction("max", lambda x, **options: np.max(x, initial=extremes(x.dtype)[0], **options))
reduction("min", lambda x, **options: np.min(x, initial=extremes(x.dtype)[1], **options))


def _log_sum_exp(x: Array, *, axis: tuple[int, ...] | None, keepdims: bool) -> Any:
    top = np.max(x, axis, keepdims=True, initial=extremes(x.dtype)[0])
    top = np.where(np.isfinite(top), top, 0)
    total = np.log(np.sum(np.exp(x - top), axis, keepdims=True)) + top
    return total if keepdims else total.squeeze(axis)


reduction("logsumexp", _log_sum_exp)
