"""Pools on [batch, channels, height, width]."""

from functools import partial
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, Node, Shape, Value
from nbpasses.ops.dims import shape_of
from nbpasses.ops.facts import attrs_of
from nbpasses.ops.registry import Reach, Reaches, register_op
from nbpasses.ops.windows import Window, result_dims, taps_of, windows


def _check_mode(mode: str) -> None:
    if mode not in ("max", "avg"):
        raise ShapeError(f"the mode must be 'max' or 'avg', not {mode!r}")


def _shape(x: Value, *, kernel: tuple[int, int], mode: str, **attrs: Any) -> Shape:
    _check_mode(mode)
    shape = shape_of(x, 4)
    return (*shape[:2], *result_dims(shape, kernel, **attrs))


def _reach(node: Node, axis: int) -> Reaches:
    if axis < 2:
        return [Reach(axis)]
    return [windows(node.inputs[0].dims, **attrs_of(node))[axis - 2].reach(axis)]


def _flops(node: Node) -> int:
    height, width = attrs_of(node)["kernel"]
    return int(node.output.size * height * width)


def tap_counts(window: Window, count_padding: bool) -> Array:
    """How many taps an average divides by, at each position along one axis."""
    met = window.positions
    low, high = (-window.before, window.size + window.after) if count_padding else (0, window.size)
    return np.asarray(((met >= low) & (met < high)).sum(axis=1))


@register_op(shape=_shape, reach=_reach, flops=_flops)
def pool2d(
    x: Array,
    *,
    kernel: tuple[int, int],
    mode: str = "max",
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int, int, int] = (0, 0, 0, 0),
    dilation: tuple[int, int] = (1, 1),
    auto_pad: str | None = None,
    ceil_mode: bool = False,
    count_padding: bool = False,
    count_overhang: bool = False,
) -> Array:
    """`mode` is "max" or "avg"; the geometry is that of `conv2d`.

    A window may overhang the padded input in `ceil_mode`, or if it is the only one. An average
    that counts the padding counts that part too if `count_overhang`.
    """
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "auto_pad": auto_pad}
    rows, columns = windows(
        x.shape, kernel, ceil_mode=ceil_mode, count_overhang=count_overhang, **geometry
    )
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    fill, combine = (lowest, np.maximum) if mode == "max" else (0, np.add)
    result = np.full((*x.shape[:2], rows.count, columns.count), fill, x.dtype)
    for _, _, met in taps_of(x, rows, columns, fill):
        combine(result, met, out=result)
    if mode == "max":
        return result
    counts = np.outer(tap_counts(rows, count_padding), tap_counts(columns, count_padding))
    return np.asarray(result / counts.astype(x.dtype))


def _adaptive_shape(x: Value, *, size: tuple[int, int], mode: str) -> Shape:
    _check_mode(mode)
    height, width = size
    return (*shape_of(x, 4)[:2], height, width)


@register_op(
    shape=_adaptive_shape,
    reach=lambda node, axis: [Reach(axis)] if axis < 2 else None,
    flops=lambda node: node.inputs[0].size,
    keeps_rank=True,
)
def adaptive_pool2d(x: Array, *, size: tuple[int, int] = (1, 1), mode: str = "avg") -> Array:
    """Pool to `size`; (1, 1) is the global pool."""
    reduce: Any = np.max if mode == "max" else partial(np.sum, dtype=np.float64)
    lengths = []
    for axis, count in zip((3, 2), size[::-1], strict=True):
        length, moved = x.shape[axis], np.moveaxis(x, axis, -1)
        bins = [
            moved[..., i * length // count : -(-(i + 1) * length // count)] for i in range(count)
        ]
        x = np.stack([reduce(part, axis=-1) for part in bins], axis)
        lengths.append([part.shape[-1] for part in bins])
    # One division, so that an average that is a whole number comes out as one.
    return x if mode == "max" else np.asarray(x / np.outer(lengths[1], lengths[0]))
