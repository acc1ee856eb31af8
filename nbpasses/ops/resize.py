"""Resizing, one axis at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Dim, Node, Shape, Value
from nbpasses.ops.dims import shape_of
from nbpasses.ops.facts import attrs_of
from nbpasses.ops.registry import Reach, Reaches, register_op

MODES = ("nearest", "linear")
COORDINATES = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners", "paddle")
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
}


def _resized(
    shape: Shape, size: tuple[Dim, ...] | None, scale: tuple[float, ...] | None
) -> tuple[Dim, ...]:
    given = size or scale
    if not given or len(given) > len(shape):
        raise ShapeError(f"give `size` or `scale` for up to {len(shape)} trailing axes")
    kept, changed = shape[: -len(given)], shape[-len(given) :]
    if size:
        return (*kept, *size)
    return kept + tuple(
        dim
        if factor == 1
        else UNKNOWN
        if isinstance(dim, str)
        else math.floor(np.float32(dim) * np.float32(factor))
        for dim, factor in zip(changed, scale or (), strict=True)
    )


def _shape(x: Value, *, size: Any, scale: Any, mode: str, coordinates: str, rounding: str) -> Shape:
    for given, choices in ((mode, MODES), (coordinates, COORDINATES), (rounding, ROUNDINGS)):
        if given not in choices:
            raise ShapeError(f"{given!r} is not one of {', '.join(choices)}")
    return _resized(shape_of(x), size, scale)


def sources(
    shape: tuple[int, ...],
    axis: int,
    *,
    size: tuple[int, ...] | None,
    scale: tuple[float, ...] | None,
    mode: str,
    coordinates: str,
    rounding: str,
) -> tuple[Array, Array, Array]:
    """For each position along `axis`: the two that it blends, and the share of the second."""
    old, new = shape[axis], int(_resized(shape, size, scale)[axis])
    scaled = not size and scale and axis >= len(shape) - len(scale)
    # As a fraction, so that a position that is a whole number comes out as one.
    numerator, denominator = (1, scale[axis - len(shape)]) if scale and scaled else (old, new)
    index = np.arange(new)
    position: Array
    if coordinates == "align_corners":
        position = index * (old - 1) / max(1, new - 1)
    elif coordinates == "paddle":  # Asymmetric, in float32: a whole position may fall short.
        position = index.astype(np.float32) * np.float32(numerator / denominator)
    elif coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and new == 1):
        position = index * numerator / denominator
    else:
        position = (index + 0.5) * numerator / denominator - 0.5
    if mode == "nearest":
        position = ROUNDINGS[rounding](position)
    position = position.clip(0, old - 1)
    low = np.floor(position).astype(np.int64)
    return low, np.ceil(position).astype(np.int64), position - low


def _reach(node: Node, axis: int) -> Reaches:
    shape = node.inputs[0].dims
    low, high, _ = sources(shape, axis, **attrs_of(node))
    unchanged = np.array_equal(low, np.arange(shape[axis])) and np.array_equal(low, high)
    return [Reach(axis) if unchanged else Reach(axis, low, high + 1)]


@register_op(shape=_shape, reach=_reach, symbolic=("size",), keeps_rank=True, hosts=True)
def interpolate(
    x: Array,
    *,
    size: tuple[int, ...] | None = None,
    scale: tuple[float, ...] | None = None,
    mode: str = "nearest",
    coordinates: str = "asymmetric",
    rounding: str = "floor",
) -> Array:
    """Resize the trailing axes to `size`, or by `scale`. The options are those of ONNX's Resize."""
    shape = x.shape
    options = {"mode": mode, "coordinates": coordinates, "rounding": rounding}
    for axis in range(x.ndim - len(size or scale or ()), x.ndim):
        low, high, share = sources(shape, axis, size=size, scale=scale, **options)
        result = x.take(low, axis)
        if share.any():
            share = share.astype(np.result_type(x.dtype, np.float32))
            share = share.reshape(-1, *[1] * (x.ndim - axis - 1))
            result = result * (1 - share) + x.take(high, axis) * share
        x = result
    return x
