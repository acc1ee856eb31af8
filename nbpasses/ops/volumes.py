"""Convolutions and pools over any number of axes, for what the 2-D ops cannot express.

`padding` is the amount before each spatial axis, then after each.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Dim, Node, Shape, Value
from nbpasses.ops.convolution import transposed_flops, transposed_reach
from nbpasses.ops.dims import product, same, shape_of
from nbpasses.ops.elementwise import common_dtype
from nbpasses.ops.facts import attrs_of, first_operand_reach
from nbpasses.ops.pooling import tap_counts
from nbpasses.ops.reduction import extremes
from nbpasses.ops.registry import Reach, Reaches, register_op
from nbpasses.ops.windows import Window, window


def _window(size: int, taps: int, axis: int, **attrs: Any) -> Window:
    before, after = attrs["padding"][axis :: len(attrs["stride"])]
    attrs |= {key: (attrs[key][axis], 1) for key in ("stride", "dilation")}
    attrs["padding"] = (before, 0, after, 0)
    return window(size, taps, 0, **attrs)


def volume_windows(shape: Sequence[int], taps: Sequence[int], **attrs: Any) -> list[Window]:
    pairs = enumerate(zip(shape[2:], taps, strict=True))
    return [_window(size, count, axis, **attrs) for axis, (size, count) in pairs]


def _result_dims(shape: Shape, taps: Sequence[Dim], **attrs: Any) -> Iterator[Dim]:
    for axis, (size, count) in enumerate(zip(shape[2:], taps, strict=True)):
        if isinstance(size, int) and isinstance(count, int):
            yield _window(size, count, axis, **attrs).count
        else:
            yield UNKNOWN


def _met(tap: Sequence[int], windows: Sequence[Window]) -> tuple[Any, ...]:
    """The positions of the padded input that one tap meets."""
    cuts = (
        slice(index * w.dilation, index * w.dilation + (w.count - 1) * w.stride + 1, w.stride)
        for index, w in zip(tap, windows, strict=True)
    )
    return (..., *cuts)


def _taps(x: Array, windows: Sequence[Window], fill: Any) -> Iterator[tuple[Any, Array]]:
    pads = [(w.before, w.after + w.stride) for w in windows]
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    for tap in np.ndindex(*(w.taps for w in windows)):
        yield tap, padded[_met(tap, windows)]


def _conv_reach(node: Node, axis: int) -> Reaches | None:
    if axis < 2:
        return None if axis else first_operand_reach(node, Reach(0))
    x, weight = node.operands
    along = volume_windows(x.dims, weight.dims[2:], **attrs_of(node))[axis - 2]
    return first_operand_reach(node, along.reach(axis))


def _conv_shape(x: Value, weight: Value, *, groups: int, **attrs: Any) -> Shape:
    shape, (filters, depth, *taps) = shape_of(x, least=3), shape_of(weight, least=3)
    same(shape[1], product([depth, groups]), "the channels of the input and of the weight")
    return (shape[0], filters, *_result_dims(shape, taps, **attrs))


def _conv_flops(node: Node) -> int:
    return 2 * node.output.size * math.prod(node.inputs[1].dims[1:])


@register_op(
    shape=_conv_shape, dtype=common_dtype, reach=_conv_reach, flops=_conv_flops, takes_epilogue=True
)
def conv_nd(
    x: Array,
    weight: Array,
    *,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int = 1,
    auto_pad: str | None = None,
) -> Array:
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "auto_pad": auto_pad}
    windows = volume_windows(x.shape, weight.shape[2:], **geometry)
    counts, (filters, depth) = [w.count for w in windows], weight.shape[:2]
    result = np.zeros((len(x), groups, filters // groups, math.prod(counts)), x.dtype)
    for tap, met in _taps(x, windows, 0):
        matrix = np.ascontiguousarray(weight[(..., *tap)]).reshape(groups, -1, depth)
        result += matrix @ met.reshape(len(x), groups, depth, math.prod(counts))
    return result.reshape(len(x), filters, *counts)


def _spread_dims(shape: Shape, taps: Shape, stride: Any, dilation: Any) -> Iterator[Dim]:
    for size, count, step, gap in zip(shape[2:], taps, stride, dilation, strict=True):
        if min(step, gap) < 1:
            raise ShapeError("stride and dilation must be positive")
        known = isinstance(size, int) and isinstance(count, int)
        yield (int(size) - 1) * step + (int(count) - 1) * gap + 1 if known else UNKNOWN


def _transposed_shape(x: Value, weight: Value, *, groups: int, **attrs: Any) -> Shape:
    shape, kernel = shape_of(x, least=3), shape_of(weight, least=3)
    same(shape[1], kernel[0], "the channels of the input and of the weight")
    return (shape[0], product([kernel[1], groups]), *_spread_dims(shape, kernel[2:], **attrs))


@register_op(
    shape=_transposed_shape,
    dtype=common_dtype,
    reach=transposed_reach,
    flops=transposed_flops,
    takes_epilogue=True,
)
def conv_nd_transpose(
    x: Array, weight: Array, *, stride: tuple[int, ...], dilation: tuple[int, ...], groups: int = 1
) -> Array:
    """The whole result, with no padding cut from it."""
    dims = [int(dim) for dim in _spread_dims(x.shape, weight.shape[2:], stride, dilation)]
    geometry = {"stride": stride, "dilation": dilation, "padding": (0, 0) * len(dims)}
    result = np.zeros((len(x), weight.shape[1] * groups, *dims), x.dtype)
    windows = volume_windows(result.shape, weight.shape[2:], auto_pad=None, **geometry)
    grouped = x.reshape(len(x), groups, len(weight) // groups, math.prod(x.shape[2:]))
    for tap in np.ndindex(weight.shape[2:]):
        matrix = weight[(..., *tap)].reshape(groups, len(weight) // groups, -1).swapaxes(1, 2)
        result[_met(tap, windows)] += (matrix @ grouped).reshape(result.shape[:2] + x.shape[2:])
    return result


def _pool_shape(x: Value, *, kernel: tuple[int, ...], **attrs: Any) -> Shape:
    shape = shape_of(x, least=3)
    return (*shape[:2], *_result_dims(shape, kernel, **attrs))


@register_op(
    shape=_pool_shape,
    dtype=lambda x, mode, **attrs: np.int64 if mode == "argmax" else x.dtype,
    reach=lambda node, axis: [Reach(axis)] if axis < 2 else None,
)
def pool_nd(
    x: Array,
    *,
    kernel: tuple[int, ...],
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    mode: str = "max",
    auto_pad: str | None = None,
    ceil_mode: bool = False,
    count_padding: bool = False,
    count_overhang: bool = False,
) -> Array:
    """`mode` is "max", "avg", "sum", or "argmax": the maximum's flat position in its channel."""
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "auto_pad": auto_pad}
    windows = volume_windows(
        x.shape, kernel, ceil_mode=ceil_mode, count_overhang=count_overhang, **geometry
    )
    if mode in ("avg", "sum"):
        total = reduce(np.add, (met for _, met in _taps(x, windows, 0)))
        counts = reduce(np.multiply.outer, (tap_counts(w, count_padding) for w in windows))
        return total / counts.astype(x.dtype) if mode == "avg" else total
    lowest = extremes(x.dtype)[0]
    best = reduce(np.maximum, (met for _, met in _taps(x, windows, lowest)))
    if mode == "max":
        return best
    positions = np.arange(math.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:])
    found = np.full(best.shape, -1)
    pairs = zip(_taps(x, windows, lowest), _taps(positions, windows, -1), strict=True)
    for (_, met), (_, position) in pairs:
        found = np.where((found < 0) & ~(met < best), position, found)
    return found


@register_op(
    shape=lambda x, **attrs: shape_of(x, least=2),
    reach=lambda node, axis: None if axis == 1 else [Reach(axis)],
)
def lrn(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    """Local response norm: `x / (bias + alpha * mean square of `size` channels) ** beta`."""
    squares, channels = np.square(x), x.shape[1]
    total = squares.copy()
    for shift in range(1, min(size // 2 + 1, channels)):
        total[:, :-shift] += squares[:, shift:]
        if shift <= (size - 1) // 2:
            total[:, shift:] += squares[:, :-shift]
    return np.asarray(x / (bias + alpha / size * total) ** beta)
