"""Resizing, one axis at a time."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Dim, Node, Shape, Value
from nbpasses.ir.sizes import is_open, surely_ascending, typical
from nbpasses.ops.dims import shape_of
from nbpasses.ops.facts import attrs_of
from nbpasses.ops.registry import Reach, Reaches, register_op

MODES = ("nearest", "linear")
COORDINATES: tuple[str, ...] = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")
# Paddle's asymmetric, half-pixel and corner modes, which multiply by a rounded ratio.
COORDINATES += ("paddle", "paddle_half_pixel", "paddle_align_corners")
PRECISIONS = ("float32", "float64")
_EXACT_IN_FLOAT32 = 2**24
# From the positions, and whether the axis shrinks.
ROUNDINGS: dict[str, Callable[[Array, bool], Array]] = {
    "floor": lambda position, shrinks: np.floor(position),
    "ceil": lambda position, shrinks: np.ceil(position),
    "round_prefer_floor": lambda position, shrinks: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position, shrinks: np.floor(position + 0.5),
    "ceil_if_shrinking": lambda position, shrinks: (np.ceil if shrinks else np.floor)(position),
}


def scaled_length(length: int, factor: float, precision: str) -> int:
    """90 rows by 0.7 are 63 in float32, and 62 in float64."""
    numerator, denominator = float(factor).as_integer_ratio()
    if is_open(length) and surely_ascending(length * numerator, _EXACT_IN_FLOAT32):
        return length * numerator // denominator  # Nothing is rounded on the way.
    number = np.dtype(precision).type
    meant = _fraction_meant(float(number(factor)), precision) if is_open(length) else None
    if meant and surely_ascending(length * meant.numerator, _EXACT_IN_FLOAT32 // 4):
        return length * meant.numerator // meant.denominator
    return math.floor(float(number(length) * number(factor)))


def _fraction_meant(factor: float, precision: str) -> Fraction | None:
    """The simple fraction, such as 1/300, that gives the same lengths as its rounded `factor`.

    A factor that is too far below it leaves some whole products just short.
    """
    meant, last_digit = Fraction(factor).limit_denominator(4096), float(np.finfo(precision).eps)
    return meant if meant and -last_digit / 4 <= Fraction(factor) / meant - 1 <= 2**-24 else None


def _resized(
    shape: Shape, size: tuple[Dim, ...] | None, scale: tuple[float, ...] | None, precision: str
) -> tuple[Dim, ...]:
    given = size or scale
    if not given or len(given) > len(shape):
        raise ShapeError(f"give `size` or `scale` for up to {len(shape)} trailing axes")
    kept, changed = shape[: -len(given)], shape[-len(given) :]
    if size:
        return (*kept, *size)
    return kept + tuple(
        dim if by == 1 else UNKNOWN if isinstance(dim, str) else scaled_length(dim, by, precision)
        for dim, by in zip(changed, scale or (), strict=True)
    )


def _shape(x: Value, *, size: Any, scale: Any, **how: str) -> Shape:
    options = {"mode": MODES, "coordinates": COORDINATES, "rounding": ROUNDINGS}
    for name, choices in (options | {"precision": PRECISIONS}).items():
        if how[name] not in choices:
            raise ShapeError(f"{how[name]!r} is not one of {', '.join(choices)}")
    return _resized(shape_of(x), size, scale, how["precision"])


def positions(
    old: int,
    new: int,
    scale: float | None,
    coordinates: str,
    nearest: bool,
    crop: Sequence[float] = (),
) -> Array:
    """Where each of `new` elements lies among `old` ones. With no `scale`, it is `new / old`.

    The last digit of a position can decide which element is `nearest`, so for that it is worked
    out as the runtimes do it: in float32, and in the same order.
    """
    number: Any = np.float32 if nearest and max(old, new) < _EXACT_IN_FLOAT32 else np.float64
    index: Array = np.arange(new).astype(number)
    gaps = max(1, new - 1)
    factor = number(scale or new / max(1, old))
    ratio = number(0 if new < 2 else 1 / scale if scale else old / new)
    if factor == 1 and coordinates != "tf_crop_and_resize":
        return index.astype(np.float64)
    match coordinates:
        case "asymmetric":
            position = index / factor
        case "pytorch_half_pixel" if new == 1:
            position = index
        case "half_pixel" | "pytorch_half_pixel":
            position = (index + 0.5) / factor - 0.5
        case "half_pixel_symmetric":
            offset = old / 2 * (1 - new / (factor * old))
            position = (offset + (index.astype(np.float64) + 0.5) / factor - 0.5).astype(number)
        case "tf_half_pixel_for_nn":
            position = (index + 0.5) / factor
        case "align_corners":
            position = index * (old - 1) / gaps
        case "tf_crop_and_resize":
            start, end = map(number, crop)
            steps = index if new > 1 else index + 0.5
            position = start * (old - 1) + steps * (end - start) * (old - 1) / gaps
        case "paddle":
            position = index * ratio
        case "paddle_half_pixel":
            position = (index + 0.5) * ratio - 0.5
        case "paddle_align_corners":
            position = index * number((old - 1) / gaps)
        case _:
            raise ShapeError(f"{coordinates!r} is not a coordinate mode")
    position = position.astype(np.float64)
    if not nearest:  # A whole position reads one element: a trace of the next could be a NaN.
        return _snapped(position, np.rint(position), 1e-14 * old)
    # ONNX Runtime takes what is nearly halfway as a tie.
    return _snapped(position, np.floor(position) + 0.5, 0 if "paddle" in coordinates else 1e-6)


def _snapped(position: Array, target: Array, tolerance: float) -> Array:
    return np.where(np.abs(position - target) < tolerance, target, position)


def sources(
    shape: tuple[int, ...],
    axis: int,
    *,
    size: tuple[int, ...] | None,
    scale: tuple[float, ...] | None,
    mode: str,
    coordinates: str,
    rounding: str,
    precision: str,
) -> tuple[Array, Array, Array]:
    """For each position along `axis`: the two that it blends, and the share of the second.

    With open sizes, they are those of the typical shape; see `serves_shorter_axes`.
    """
    shape, size = tuple(map(typical, shape)), size and tuple(map(typical, size))
    resized = _resized(shape, size, scale, precision)
    old, new = shape[axis], int(resized[axis])
    if resized == tuple(shape) or axis < len(shape) - len(size or scale or ()):
        return np.arange(old), np.arange(old), np.zeros(old)
    factor = scale[axis - len(shape)] if scale and axis >= len(shape) - len(scale) else None
    position = positions(old, new, factor, coordinates, mode == "nearest")
    if mode == "nearest":
        position = ROUNDINGS[rounding](position, new < old)
    position = position.clip(0, old - 1)
    low = np.floor(position).astype(np.int64)
    return low, np.ceil(position).astype(np.int64), position - low


def serves_shorter_axes(node: Node, axis: int) -> bool:
    """Whether the axis's tables, cut short and kept to its last position, serve any open size.

    They do if it grows by a whole factor, and its positions do not depend on its length.
    """
    attrs, shape, new = attrs_of(node), node.inputs[0].dims, node.output.dims[axis]
    if not is_open(shape[axis], new):
        return True
    times, scale = typical(new) // max(1, typical(shape[axis])), attrs["scale"] or ()
    factor = scale[axis - len(shape)] if axis >= len(shape) - len(scale) else times
    if "corners" in attrs["coordinates"] or new != shape[axis] * times or factor != times:
        return False
    low = sources(shape, axis, **attrs)[0]
    # A row that is rounded up to the next would, as the last one, be read too late.
    return typical(shape[axis]) > 1 and bool((low <= np.arange(len(low)) // times).all())


def _reach(node: Node, axis: int) -> Reaches:
    shape, attrs = node.inputs[0].dims, attrs_of(node)
    if axis < len(shape) - len(attrs["size"] or attrs["scale"]):
        return [Reach(axis)]
    if not serves_shorter_axes(node, axis):
        return [None]
    low, high, _ = sources(shape, axis, **attrs)
    unchanged = np.array_equal(low, np.arange(typical(shape[axis]))) and np.array_equal(low, high)
    return [Reach(axis) if unchanged else Reach(axis, low, high + 1)]


@register_op(shape=_shape, reach=_reach, symbolic=("size",), keeps_rank=True, takes_epilogue=True)
def interpolate(
    x: Array,
    *,
    size: tuple[int, ...] | None = None,
    scale: tuple[float, ...] | None = None,
    mode: str = "nearest",
    coordinates: str = "asymmetric",
    rounding: str = "floor",
    precision: str = "float32",
) -> Array:
    """Resize the trailing axes to `size`, or by `scale`. The options are those of ONNX's Resize.

    Lengths are multiplied by `scale` in `precision`. If none changes, the result is a copy. Given
    both, `size` sets the lengths and `scale` the spacing.
    """
    shape = x.shape
    options = {"mode": mode, "coordinates": coordinates, "rounding": rounding}
    options["precision"] = precision
    for axis in range(x.ndim - len(size or scale or ()), x.ndim):
        low, high, share = sources(shape, axis, size=size, scale=scale, **options)
        result = x.take(low, axis)
        if share.any():
            share = share.astype(np.result_type(x.dtype, np.float32))
            share = share.reshape(-1, *[1] * (x.ndim - axis - 1))
            result = result * (1 - share) + x.take(high, axis) * share
        x = result
    return x
