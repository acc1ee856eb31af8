"""Ops that read a tensor between its elements."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Dim, Node, Shape, Value
from nbpasses.ops.dims import axes_in, same, shape_of, with_dim
from nbpasses.ops.elementwise import common_dtype
from nbpasses.ops.facts import attrs_of
from nbpasses.ops.registry import Reach, Reaches, register_op
from nbpasses.ops.resize import ROUNDINGS, positions, scaled_length

_RADII = {"linear": 1, "cubic": 2}
_TIES = ("even", "away", "even_unreflected")


def _filter_taps(
    position: Array, mode: str, cubic_a: float = -0.75, stretch: float = 1.0
) -> list[tuple[Array, Array]]:
    """The whole positions near each `position`, and their weights."""
    radius, taps = math.ceil(_RADII[mode] * stretch), []
    for offset in range(1 - radius, radius + 1):
        index = np.floor(position) + offset
        d = np.abs(index - position) / stretch
        if mode == "linear":
            weight = np.maximum(1 - d, 0)
        else:
            near = ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1
            weight = np.where(d <= 1, near, np.where(d < 2, cubic_a * (d - 1) * (d - 2) ** 2, 0))
        taps.append((index, weight))
    return taps


def _targets(
    old: Sequence[int], size: Sequence[int], scale: Sequence[float], fit: str, precision: str
) -> list[tuple[int, float]]:
    """The new length and the scale of each resized axis."""
    if not size:
        pairs = zip(old, scale, strict=True)
        return [(scaled_length(dim, by, precision), by) for dim, by in pairs]
    scale = scale or [new / dim for dim, new in zip(old, size, strict=True)]
    if fit == "stretch":
        return list(zip(size, scale, strict=True))
    shared = min(scale) if fit == "not_larger" else max(scale)
    return [(int(shared * dim + 0.5), shared) for dim in old]


def _resample_shape(x: Value, *, axes: Any, size: Any, scale: Any, fit: str, **attrs: Any) -> Shape:
    shape = shape_of(x)
    axes = axes_in(axes, len(shape))
    old: list[Any] = [shape[axis] for axis in axes]
    new: Sequence[Dim]
    if str not in map(type, [*old, *size]):
        new = [length for length, _ in _targets(old, size, scale, fit, attrs["precision"])]
    elif size:
        new = size if fit == "stretch" else [UNKNOWN] * len(axes)
    else:
        new = [dim if by == 1 else UNKNOWN for dim, by in zip(old, scale, strict=True)]
    for axis, dim in zip(axes, new, strict=True):
        shape = with_dim(shape, axis, dim)
    return shape


def _resample_reach(node: Node, axis: int) -> Reaches | None:
    resized = axes_in(attrs_of(node)["axes"], len(node.output.dims))
    return None if axis in resized else [Reach(axis)]


def resample_taps(
    shape: Sequence[int], *, axes: Sequence[int], mode: str, coordinates: str, **attrs: Any
) -> Iterator[tuple[int, Array, Array, Array]]:
    """For each axis that changes: indices and weights as [position, tap], and what is inside."""
    lengths = [shape[axis] for axis in axes]
    targets = _targets(lengths, *(attrs[key] for key in ("size", "scale", "fit", "precision")))
    if lengths == [new for new, _ in targets] and coordinates != "tf_crop_and_resize":
        return
    for order, (axis, (new, factor)) in enumerate(zip(axes, targets, strict=True)):
        old, crop = shape[axis], attrs["crop"][order :: len(axes)]
        position = positions(old, new, factor, coordinates, mode == "nearest", crop)
        if np.array_equal(position, np.arange(old)):
            continue
        if mode == "nearest":
            nearest = ROUNDINGS[attrs["rounding"]](position, new < old)
            taps = [(nearest.clip(0, old - 1), np.ones(new))]
        else:
            stretch = max(1, 1 / factor) if attrs["antialias"] else 1
            taps = _filter_taps(position, mode, attrs["cubic_a"], stretch)
        indices, weights = (np.stack(own, axis=1) for own in zip(*taps, strict=True))
        if attrs["exclude_outside"]:
            weights = weights * (indices >= 0) * (indices < old)
        weights = weights / weights.sum(axis=1, keepdims=True)
        inside = (position >= 0) & (position <= old - 1) | (coordinates != "tf_crop_and_resize")
        yield axis % len(shape), indices.clip(0, old - 1).astype(np.int64), weights, inside


@register_op(shape=_resample_shape, reach=_resample_reach, symbolic=("size",), keeps_rank=True)
def resample(
    x: Array,
    *,
    axes: tuple[int, ...],
    size: tuple[int, ...] = (),
    scale: tuple[float, ...] = (),
    fit: str = "stretch",
    mode: str = "cubic",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic_a: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    crop: tuple[float, ...] = (),
    outside: float = 0.0,
    precision: str = "float32",
) -> Array:
    """`interpolate` with the rest of ONNX's Resize: cubic, antialiasing, crops, a kept aspect."""
    attrs: dict[str, Any] = {"axes": axes, "size": size, "scale": scale, "fit": fit, "crop": crop}
    attrs |= {"mode": mode, "coordinates": coordinates, "rounding": rounding, "cubic_a": cubic_a}
    attrs |= {"antialias": antialias, "exclude_outside": exclude_outside, "precision": precision}
    result = x.astype(np.result_type(x.dtype, np.float32))
    inside = np.ones((1,) * x.ndim, bool)
    for axis, indices, weights, kept in resample_taps(x.shape, **attrs):
        along = (-1, *[1] * (x.ndim - 1 - axis))
        inside = inside & kept.reshape(along)
        taps = zip(indices.T, weights.T.astype(result.dtype), strict=True)
        result = np.asarray(
            sum(result.take(index, axis) * weight.reshape(along) for index, weight in taps)
        )
    result = np.where(inside, result, outside)
    if x.dtype.kind in "iu":
        result = np.rint(result).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return result


def _grid_shape(
    x: Value, grid: Value, *, mode: str, padding: str, ties: str, **attrs: Any
) -> Shape:
    if ties not in _TIES:
        raise ShapeError(f"{ties!r} is not one of {', '.join(_TIES)}")
    if mode not in ("nearest", *_RADII) or padding not in ("zeros", "border", "reflection"):
        raise ShapeError(f"there is no mode {mode!r} with padding {padding!r}")
    shape = shape_of(x, least=3)
    batch, *places, depth = shape_of(grid, len(shape))
    same(depth, len(shape) - 2, "the grid's coordinates and the spatial axes")
    return (same(batch, shape[0], "the batches"), shape[1], *places)


def _grid_reach(node: Node, axis: int) -> Reaches:
    if axis < 2:
        return [Reach(axis), None if axis else Reach(0)]
    return [None, Reach(axis - 1)]


def _folded_in(position: Array, size: int, padding: str, align_corners: bool) -> Array:
    if padding == "reflection":
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        position = low + span - np.abs((position - low) % (2 * span or 1) - span)
    return position if padding == "zeros" else position.clip(0, size - 1)


def _nearest(position: Array, ties: str) -> Array:
    even: Array = np.rint(position)
    if ties != "away":
        return even
    return np.where(np.abs(position - even) == 0.5, position + np.copysign(0.5, position), even)


@register_op(shape=_grid_shape, reach=_grid_reach, keeps_rank=True)
def grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
    ties: str = "even",
) -> Array:
    """The last axis of `grid` holds coordinates in [-1, 1], that of the last axis of `x` first.

    Halfway between two elements, the nearest is the "even" one, the one "away" from zero, or the
    one that is even before any reflection ("even_unreflected").
    """
    per_axis = []
    for size, unit in zip(x.shape[2:], np.moveaxis(grid, -1, 0)[::-1], strict=True):
        position = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        if mode == "linear" or (mode == "nearest" and ties != "even_unreflected"):
            position = _folded_in(position, size, padding, align_corners)
        nearest = [(_nearest(position, ties), np.ones_like(position))]
        taps = []
        for index, weight in nearest if mode == "nearest" else _filter_taps(position, mode):
            index = _folded_in(index, size, padding, align_corners)
            inside = (index >= 0) & (index < size)
            taps.append((np.where(inside, index, 0).astype(np.int64), weight * inside))
        per_axis.append(taps)
    channels_last = np.ascontiguousarray(np.moveaxis(x, 1, -1))
    batch = np.arange(len(grid)).reshape(-1, *[1] * (grid.ndim - 2))
    result = np.zeros((*grid.shape[:-1], x.shape[1]), np.result_type(x.dtype, grid.dtype))
    for corner in itertools.product(*per_axis):
        indices, weights = zip(*corner, strict=True)
        result += channels_last[(batch, *indices)] * np.prod(weights, axis=0)[..., None]
    return np.moveaxis(result, -1, 1)


def _roi_shape(x: Value, boxes: Value, images: Value, *, size: Any, **attrs: Any) -> Shape:
    common_dtype(x, boxes)
    count = same(shape_of(boxes, 2)[0], shape_of(images, 1)[0], "the numbers of boxes and indices")
    height, width = size
    return (count, shape_of(x, 4)[1], height, width)


def _box_taps(starts: Array, lengths: Array, bins: int, samples: int, size: int) -> Any:
    """Along one axis: two indices and two weights, each [boxes, bins, samples]."""
    places = np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples
    position = starts[:, None, None] + places * lengths[:, None, None] / bins
    inside = (position >= -1) & (position <= size)
    taps = _filter_taps(position.clip(0, size - 1), "linear")
    return [(index.clip(0, size - 1).astype(np.int64), weight * inside) for index, weight in taps]


def _averaging(taps: Any, size: int, dtype: Any) -> Iterator[tuple[int, int, Array]]:
    """For each box, the positions that it reads, and the [bins, positions] that average them."""
    (low, _), (high, _) = taps
    boxes, bins, samples = low.shape
    matrices = np.zeros((boxes, bins, size), dtype)
    for index, weight in taps:
        np.add.at(matrices, (*np.indices(low.shape, sparse=True)[:2], index), weight / samples)
    spans = zip(low.min(axis=(1, 2)).tolist(), (high.max(axis=(1, 2)) + 1).tolist(), strict=True)
    for matrix, (start, stop) in zip(matrices, spans, strict=True):
        yield start, stop, matrix[:, start:stop]


def _box_means(x: Array, images: Array, rows: Any, columns: Any) -> Iterator[Array]:
    """`x` is channels last. An average over a grid is one product along each axis."""
    _, height, width, channels = x.shape
    along = _averaging(rows, height, x.dtype), _averaging(columns, width, x.dtype)
    for image, (top, bottom, down), (left, right, across) in zip(images, *along, strict=True):
        window = x[image, top:bottom, left:right].reshape(bottom - top, -1)
        yield across @ (down @ window).reshape(len(down), right - left, channels)


def _box_maxima(x: Array, images: Array, rows: Any, columns: Any) -> Iterator[Array]:
    for box, image in enumerate(images):
        corners = [
            x[image][row[box, :, :, None, None], column[box]]
            * np.multiply.outer(down[box], across[box])[..., None]
            for (row, down), (column, across) in itertools.product(rows, columns)
        ]
        yield np.max(corners, axis=(0, 2, 4))


def _roi_flops(node: Node) -> int:
    return 8 * node.output.size * int(attrs_of(node)["samples"] or 2) ** 2


@register_op(shape=_roi_shape, flops=_roi_flops)
def roi_align(
    x: Array,
    boxes: Array,
    images: Array,
    *,
    size: tuple[int, int],
    scale: float = 1.0,
    samples: int = 0,
    aligned: bool = True,
    mode: str = "avg",
) -> Array:
    """Pool each box (left, top, right, bottom) of the batch item in `images` to `size`."""
    result = np.zeros((len(boxes), *size, x.shape[1]), x.dtype)
    x, corners = np.ascontiguousarray(np.moveaxis(x, 1, -1)), boxes * scale - 0.5 * aligned
    starts, lengths = corners[:, 1::-1], corners[:, :1:-1] - corners[:, 1::-1]
    lengths = lengths if aligned else np.maximum(lengths, 1)
    counts = np.ceil(lengths / np.array(size, x.dtype))
    counts = np.full_like(counts, samples) if samples else counts
    # Boxes with as many samples are taken together. An empty box has none, and gives zeros.
    for count in np.unique(counts[(counts > 0).all(axis=1)], axis=0):
        alike = np.flatnonzero((counts == count).all(axis=1))
        rows, columns = (
            _box_taps(starts[alike, i], lengths[alike, i], size[i], int(count[i]), x.shape[1 + i])
            for i in (0, 1)
        )
        pooled = (_box_maxima if mode == "max" else _box_means)(x, images[alike], rows, columns)
        for box, own in zip(alike, pooled, strict=True):
            result[box] = own
    return np.moveaxis(result, -1, 1)
