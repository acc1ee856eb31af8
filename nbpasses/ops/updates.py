"""Writing into part of a tensor."""

from typing import Any

from nbpasses.ir import Array, Shape, Value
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
