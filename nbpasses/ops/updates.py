"""Writing into part of a tensor."""

import weakref
from typing import Any

import numpy as np

from nbpasses.ir import UNKNOWN, Array, Shape, Value
from nbpasses.ops.dims import shape_of
from nbpasses.ops.elementwise import common_dtype
from nbpasses.ops.registry import register_op
from nbpasses.ops.views import slice_index


def _shape(x: Value, value: Value, **attrs: Any) -> Shape:
    return shape_of(x)


@register_op(shape=_shape, dtype=common_dtype, symbolic=("starts", "ends", "steps"), in_place=(0,))
def set_value(
    x: Array,
    value: Array,
    *,
    starts: tuple[int, ...],
    ends: tuple[int, ...],
    axes: tuple[int, ...],
    steps: tuple[int, ...] | None = None,
    decrease_axes: tuple[int, ...] = (),
) -> Array:
    """A copy of `x` after `x[slices] = value`. On `decrease_axes`, the start is a plain index."""
    index: list[Any] = list(slice_index(x.ndim, starts, ends, axes, steps))
    for axis in decrease_axes:
        index[axis] = index[axis].start
    result = x.copy()
    result[(*index, ...)] = value
    return result


class _Reserve(np.ndarray[Any, Any]):
    """The memory behind a stack: `latest`, its longest stack so far, and room for more items."""

    latest: "weakref.ref[Array]"


@register_op(shape=lambda stack, item: (UNKNOWN, *item.shape), dtype=common_dtype, moves=True)
def append(stack: Array, item: Array) -> Array:
    """Add `item` along a leading axis. An empty stack takes an item of any shape."""
    count = len(stack)
    if count and stack.shape[1:] != item.shape:
        raise ValueError(f"an item of shape {item.shape} follows some of shape {stack.shape[1:]}")
    # Doubling the room makes a loop of appends linear in time. Only the longest stack may grow
    # in place, since no other array covers what lies past its end.
    reserve = stack.base
    if not (isinstance(reserve, _Reserve) and reserve.latest() is stack and count < len(reserve)):
        reserve = _Reserve((2 * count + 1, *item.shape), item.dtype)
        reserve[:count] = stack if count else item
    reserve[count] = item
    longer: Array = np.ndarray((count + 1, *item.shape), item.dtype, reserve)
    reserve.latest = weakref.ref(longer)
    return longer
