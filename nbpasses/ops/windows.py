"""The geometry that convolutions and pools share: a window sliding along one axis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Dim
from nbpasses.ir.sizes import larger
from nbpasses.ir.sizes.extremes import extremes
from nbpasses.ops.ramps import ramp
from nbpasses.ops.registry import Reach


@dataclass(frozen=True)
class Window:
    """Position r of the result reads `r * stride - before + tap * dilation` for each tap."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window passes the end of the padding."""
        return max(
            0, (self.count - 1) * self.stride + self.span - self.size - self.before - self.after
        )

    @property
    def positions(self) -> Array:
        """What each tap meets, as [position of the result, tap]. Some lie outside the input."""
        starts = np.arange(self.count) * self.stride - self.before
        return np.asarray(starts[:, None] + np.arange(self.taps) * self.dilation)

    def reach(self, axis: int) -> Reach:
        if (self.span, self.stride, self.before, self.count) == (1, 1, 0, self.size):
            return Reach(axis)
        least, most = extremes(self.before)
        starts = -most, self.span - least
        return Reach(axis, *(ramp(self.count, own, self.stride, self.size) for own in starts))


def window(
    size: int,
    taps: int,
    axis: int,
    *,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    auto_pad: str | None,
    ceil_mode: bool | None = None,
    count_overhang: bool = False,
    **other_attrs: Any,
) -> Window:
    """`axis` is 0 for height and 1 for width; `padding` is (top, left, bottom, right).

    Only pools have a `ceil_mode`. With `count_overhang`, the padding reaches the last window's end.
    """
    check_geometry(stride, padding, dilation)
    step, span = stride[axis], (taps - 1) * dilation[axis] + 1
    before, after = padding[axis], padding[axis + 2]
    if auto_pad is not None:
        count = -(-size // step)
        total = (count - 1) * step + span - size
        total = larger(0, total) if span < step else total
        before = {"same_upper": total // 2, "same_lower": total - total // 2}[auto_pad]
        after = total - before
    elif ceil_mode:
        # The last window is left out if it would start in the padding at the end.
        spare = after - span
        count = -(-(size + before + (min(0, spare + step) if spare < 0 else spare)) // step)
    else:
        room = size + before + after - span
        # The runtimes round towards zero, so a pool's one window may overhang.
        count = 1 if ceil_mode is not None and -step < room < 0 else room // step + 1
    if count < 1 or taps < 1:
        raise ShapeError(f"a window of {span} does not fit in {size + before + after}")
    if count_overhang:
        after = larger(after, (count - 1) * step + span - size - before)
    return Window(size, taps, step, dilation[axis], before, after, count)


def check_geometry(stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]) -> None:
    if (len(stride), len(dilation), len(padding)) != (2, 2, 4):
        raise ShapeError("stride and dilation take 2 numbers, and padding takes 4")
    if any(step <= 0 for step in (*stride, *dilation)) or any(pad < 0 for pad in padding):
        raise ShapeError("stride and dilation must be positive, and padding not negative")


def windows(shape: Sequence[int], kernel: Sequence[int], **attrs: Any) -> tuple[Window, Window]:
    return window(shape[2], kernel[0], 0, **attrs), window(shape[3], kernel[1], 1, **attrs)


def result_dims(shape: Sequence[Dim], kernel: Sequence[Dim], **attrs: Any) -> tuple[Dim, ...]:
    return tuple(
        window(size, taps, axis, **attrs).count
        if isinstance(size, int) and isinstance(taps, int)
        else UNKNOWN
        for axis, (size, taps) in enumerate(zip(shape[2:], kernel, strict=True))
    )


def taps_of(x: Array, rows: Window, columns: Window, fill: Any) -> Iterator[tuple[int, int, Array]]:
    """For each tap, the element of the padded `x` that it meets at each position of the result."""
    pads = [
        (w.before, max(0, (w.count - 1) * w.stride + w.span - w.size - w.before))
        for w in (rows, columns)
    ]
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    for i in range(rows.taps):
        for j in range(columns.taps):
            met = padded[
                :, :, i * rows.dilation :: rows.stride, j * columns.dilation :: columns.stride
            ]
            yield i, j, met[:, :, : rows.count, : columns.count]
