"""Pools in terms of ops that have a fast kernel, or one that serves any open size.

pool(x, argmax)    =  the first tap that is not below the pool's maximum   if unpadded
pool(x, avg)       =  pool(x, sum) / taps                                  if unpadded and not 2-D
pool(x, max)       =  maximum(a slice for each tap), an axis at a time     for open sizes; or sum
adaptive_pool(x)   =  concat(a reduction of each bin), an axis at a time   for open sizes
"""

import itertools
import math
from functools import partial, reduce
from typing import Any

from nbpasses.ir import Value
from nbpasses.ir.sizes import is_open
from nbpasses.ops import OPS
from nbpasses.ops.volumes import volume_windows
from nbpasses.ops.windows import Window, windows
from nbpasses.passes.fold.writer import EXACT, Writer
from nbpasses.tuning.passes import MAX_ARGMAX_TAPS, MAX_OPEN_BINS


def pool(op: Writer, x: Value, *, mode: str, **attrs: Any) -> Value | None:
    if mode == "avg":
        return _average(op, x, attrs)
    return _argmax(op, x, attrs) if mode == "argmax" else _by_taps(op, x, mode, attrs)


def summed(op: Writer, x: Value, **attrs: Any) -> Value:
    whole = {**OPS["pool_nd"].defaults, **attrs}
    return _by_taps(op, x, "sum", whole) or op("pool_nd", x, mode="sum", **attrs)


def _average(op: Writer, x: Value, attrs: dict[str, Any]) -> Value | None:
    """A kernel sums exactly, but only NumPy would average so."""
    is_padded = any(attrs["padding"]) or attrs["auto_pad"] or attrs["ceil_mode"]
    if is_padded or not (is_open(*x.dims[2:]) or op.precision.why_exact(op.node.output)):
        return None
    return op("divide", summed(op, x, **attrs), op.constant(math.prod(attrs["kernel"])))


def _tap(op: Writer, x: Value, axis: int, window: Window, tap: int) -> Value:
    """What it meets at each position, in an input that has its padding."""
    start = tap * window.dilation
    return op.part(
        x, axis, slice(start, start + (window.count - 1) * window.stride + 1, window.stride)
    )


def _by_taps(op: Writer, x: Value, mode: str, attrs: dict[str, Any]) -> Value | None:
    """The filter kernel's tables are for one size only."""
    if (
        not is_open(*x.dims[2:])
        or is_open(*attrs["kernel"])
        or max(attrs["kernel"]) > MAX_OPEN_BINS
    ):
        return None
    combine, neutral = {"max": ("maximum", -math.inf), "sum": ("add", 0)}[mode]
    for axis, window in enumerate(volume_windows(x.dims, attrs["kernel"], **attrs), 2):
        pads = [0] * 2 * len(x.dims)
        pads[axis :: len(x.dims)] = window.before, window.after + window.overhang
        x = op("pad", x, pads=pads, value=neutral) if any(pads) else x
        x = reduce(partial(op, combine), [_tap(op, x, axis, window, t) for t in range(window.taps)])
    return x


def _argmax(op: Writer, x: Value, attrs: dict[str, Any]) -> Value | None:
    if len(x.dims) != 4 or math.prod(x.dims[2:]) > EXACT:
        return None
    (rows, columns), width = windows(x.dims, **attrs), x.dims[3]
    padded = any(w.before or (w.count - 1) * w.stride + w.span > w.size for w in (rows, columns))
    if padded or not 1 < rows.taps * columns.taps <= MAX_ARGMAX_TAPS:
        return None
    best, found = op("pool2d", x, mode="max", **attrs), None
    for down, across in itertools.product(range(rows.taps)[::-1], range(columns.taps)[::-1]):
        offset = op.number(down * rows.dilation * width + across * columns.dilation)
        if found is not None:
            met = _tap(op, _tap(op, x, 2, rows, down), 3, columns, across)
            offset = op("where", op("less_than", met, best), found, offset)
        found = offset
    assert found is not None
    if is_open(*x.dims[2:]):
        lines = op("unsqueeze", op.counting(rows.count, step=rows.stride * width), axes=(1,))
        corners = op("add", lines, op.counting(columns.count, step=columns.stride))
    else:
        corners = op.constant(rows.positions[:, :1] * width + columns.positions[:, 0])
    return op("cast", op("add", found, corners), dtype="int64")


def adaptive_pool(op: Writer, x: Value, *, size: tuple[int, int], mode: str) -> Value | None:
    """The kernel's table of bins is for one size only."""
    counts = {axis: count for axis, count in enumerate(size, 2) if count != x.dims[axis]}
    if size == (1, 1) or not counts or not is_open(*x.dims[2:]) or is_open(*counts.values()):
        return None
    is_exact = mode == "avg" and op.precision.why_exact(op.node.output)
    if is_exact or max(counts.values()) > MAX_OPEN_BINS:
        return None
    for axis, count in counts.items():
        length = x.dims[axis]
        bins = (slice(i * length // count, -(-(i + 1) * length // count)) for i in range(count))
        reduction = "max" if mode == "max" else "mean"
        lines = [op(reduction, op.part(x, axis, cut), axes=(axis,), keepdim=True) for cut in bins]
        x = op("concat", *lines, axis=axis) if lines[1:] else lines[0]
    return x
