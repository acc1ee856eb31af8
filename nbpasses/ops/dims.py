"""Arithmetic on shapes that may hold unknown dimensions."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Dim, Shape, Value, format_shape
from nbpasses.ir.sizes import is_open

# Exporters write the largest 64-bit integer for "to the end".
_ENDLESS = 1 << 48


def shape_of(value: Value, rank: int | None = None, least: int = 0) -> Shape:
    shape = value.shape
    if shape is None or len(shape) < least or rank not in (None, len(shape)):
        wanted = f"at least {least}" if rank is None else rank
        raise ShapeError(f"`{value.name}` must have {wanted} dimensions")
    return shape


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def axes_in(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    result = tuple(axis_in(axis, rank) for axis in axes)
    if len(set(result)) != len(result):
        raise ShapeError(f"the axes {result} repeat one axis")
    return result


def product(dims: Iterable[Dim]) -> Dim:
    factors = [dim for dim in dims if dim != 1]
    if len(factors) == 1:
        return factors[0]
    known = [dim for dim in factors if isinstance(dim, int)]
    return math.prod(known) if len(known) == len(factors) else UNKNOWN


def same(first: Dim, second: Dim, what: str) -> Dim:
    """The better known of two dimensions that must be equal."""
    if isinstance(first, int) and isinstance(second, int) and first != second:
        raise ShapeError(f"{what} differ: {first} and {second}")
    return second if isinstance(second, int) or first == UNKNOWN else first


def broadcast(shapes: Sequence[Shape]) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    result: list[Dim] = []
    for position in range(max(map(len, shapes)), 0, -1):
        dims = {shape[-position] for shape in shapes if len(shape) >= position} - {1}
        known = [dim for dim in dims if isinstance(dim, int)]
        if len(known) > 1:
            raise ShapeError(f"{' and '.join(map(format_shape, shapes))} do not broadcast")
        if known or len(dims) == 1:
            result.append(known[0] if known else dims.pop())
        else:
            result.append(UNKNOWN if dims else 1)
    return tuple(result)


def check_broadcasts_to(value: Value, shape: Shape) -> None:
    own = shape_of(value)
    pairs = zip(reversed(own), reversed(broadcast([own, shape])), reversed(shape), strict=False)
    if len(own) > len(shape) or any(
        wanted == 1 != got == dim for dim, got, wanted in pairs if isinstance(dim, int)
    ):
        raise ShapeError(f"`{value.name}` does not broadcast to {format_shape(shape)}")


class Taken(NamedTuple):
    """The positions that a slice takes."""

    start: int
    step: int
    count: int  # type: ignore[assignment]


def slice_bounds(cut: slice, size: int) -> tuple[int, int, int]:
    """`cut.indices(size)`, also for open sizes."""
    step = 1 if cut.step is None else int(cut.step)
    if step == 0 or not is_open(size, cut.start, cut.stop):
        return cut.indices(size)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def position(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        if not is_open(bound) and abs(bound) >= _ENDLESS:
            return high if bound > 0 else low
        return max(bound + size, low) if bound < 0 else min(bound, high)

    start, stop = map(position, (cut.start, cut.stop), (low, high) if step > 0 else (high, low))
    return start, stop, step


def taken_by(cut: slice, size: int) -> Taken:
    start, stop, step = slice_bounds(cut, size)
    return Taken(start, step, max(-((start - stop) // step), 0))


def with_dim(shape: Shape, axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])
