"""NumPy's indexing, written as slice, gather, squeeze and unsqueeze."""

from __future__ import annotations

import numbers
import operator
from typing import TYPE_CHECKING, Any

from nbpasses.errors import ShapeError
from nbpasses.ir import Dim

if TYPE_CHECKING:
    from nbpasses.builder.tensor import Tensor

_FAR = 2**31 - 1  # Past the end of any axis, and small enough for every file format.


def indexed(x: Tensor, index: tuple[Any, ...]) -> Tensor:
    """Integers, slices, None, `...`, or one array or tensor of integers among slices."""
    entries = _without_ellipsis(x, index)
    along = [entry for entry in entries if entry is not None]
    single = [axis for axis, entry in enumerate(along) if isinstance(entry, numbers.Integral)]
    tables = [a for a, entry in enumerate(along) if a not in single and type(entry) is not slice]
    if tables and (len(tables) > 1 or single or len(along) < len(entries)):
        raise ShapeError("an array of indices can only stand beside slices: index in two steps")
    cuts = {
        axis: _bounds(x, x.shape[axis], entry)
        for axis, entry in enumerate(along)
        if axis not in tables and entry != slice(None)
    }
    op = x.builder.op
    if cuts:
        starts, ends, steps = zip(*cuts.values(), strict=True)
        stepped = steps if set(steps) != {1} else None
        x = op("slice", x, starts=starts, ends=ends, axes=tuple(cuts), steps=stepped)
    if tables:
        x = op("gather", x, along[tables[0]], axis=tables[0])
    if single:
        x = op("squeeze", x, axes=single)
    kept = [entry for entry in entries if not isinstance(entry, numbers.Integral)]
    if added := [axis for axis, entry in enumerate(kept) if entry is None]:
        x = op("unsqueeze", x, axes=added)
    return x


def _without_ellipsis(x: Tensor, index: tuple[Any, ...]) -> list[Any]:
    spare = x.ndim - sum(entry is not None and entry is not ... for entry in index)
    if spare < 0 or sum(entry is ... for entry in index) > 1:
        raise ShapeError(f"too many indices for `{x!r}`")
    filled = ([slice(None)] * spare if entry is ... else [entry] for entry in index)
    return [entry for entries in filled for entry in entries]


def _bounds(x: Tensor, length: Dim, entry: Any) -> tuple[int, int, int]:
    if not isinstance(entry, slice):
        if isinstance(length, int) and not -length <= entry < length:
            raise ShapeError(f"index {entry} is out of range for `{x!r}`")
        return int(entry), int(entry) + 1 or _FAR, 1
    try:
        step = 1 if entry.step is None else operator.index(entry.step)
        first, last = (0, _FAR) if step > 0 else (-1, -_FAR)
        start = first if entry.start is None else operator.index(entry.start)
        return start, last if entry.stop is None else operator.index(entry.stop), step
    except TypeError:
        raise ShapeError(
            "the bounds of a slice must be integers; the builder's `slice` also takes tensors"
        ) from None
