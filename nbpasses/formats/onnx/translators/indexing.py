"""Gathers, scatters and the ops that select by value."""

from typing import Any

import numpy as np

from nbpasses.formats.onnx.emitter import Emitter, given, translates
from nbpasses.ir import Value
from nbpasses.ops import scalar


@translates("Gather")
def gather(b: Emitter, x: Value, indices: Value, *, axis: int) -> Value:
    index = scalar(indices) if indices.shape == () else None
    is_shape = x.dtype == np.int64 and len(x.shape or ()) == 1
    if isinstance(index, int) and not is_shape:
        return b.pick(x, index, axis)
    return b("gather", x, indices, axis=axis)


@translates("GatherElements")
def gather_elements(b: Emitter, x: Value, indices: Value, *, axis: int) -> Value:
    return b("take_along_axis", x, indices, axis=axis)


@translates("GatherND")
def gather_nd(b: Emitter, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return b("gather_nd", x, indices, batch_dims=batch_dims)


@translates("Scatter", "ScatterElements")
def scatter_elements(b: Emitter, *operands: Value, axis: int, reduction: str = "none") -> Value:
    reduce = None if reduction == "none" else reduction
    return b("put_along_axis", *operands, axis=axis, reduce=reduce)


@translates("ScatterND")
def scatter_nd(b: Emitter, *operands: Value, reduction: str = "none") -> Value:
    return b("scatter_nd", *operands, reduce=None if reduction == "none" else reduction)


def _last_axis_to(b: Emitter, x: Value, axis: int) -> Value:
    if axis == -1:
        return x
    axis, last = b.axis(x, axis), b.rank(x) - 1
    return b.transpose(x, [*range(axis), last, *range(axis, last)])


@translates("OneHot")
def one_hot(b: Emitter, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    hot = b("one_hot", b.cast(indices, np.int64), depth=b.cast(depth, np.int64))
    return b("where", _last_axis_to(b, hot, axis), b.pick(values, 1), b.pick(values, 0))


@translates("Hardmax")
def hardmax(b: Emitter, x: Value, *, axis: int) -> Value:
    rows, own = (x, axis) if b.version >= 13 else (b("flatten", x, start=axis), -1)
    hot = b("one_hot", b("argmax", rows, axis=own), depth=b.dim(rows, own))
    return b.shaped_as(b.cast(_last_axis_to(b, hot, own), x.dtype), x)


@translates("NonZero")
def nonzero(b: Emitter, x: Value) -> Value:
    return b("transpose", b("nonzero", x), perm=(1, 0))


@translates("Compress")
def compress(b: Emitter, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x = b("flatten", x, start=0) if axis is None else x
    return b("gather", x, b("squeeze", b("nonzero", condition), axes=[1]), axis=axis)


@translates("ReverseSequence")
def reverse_sequence(
    b: Emitter, x: Value, lengths: Value, *, batch_axis: int, time_axis: int
) -> Value:
    times = b.along(b("arange", end=b.dim(x, time_axis)), time_axis, x)
    last = b.along(b("subtract", lengths, 1), batch_axis, x)
    sources = b("where", b("less_equal", times, last), b("subtract", last, times), times)
    return b("take_along_axis", x, b("expand", sources, shape=b("shape", x)), axis=time_axis)


@translates("Unique")
def unique(b: Emitter, x: Value, *, sorted: int, axis: int | None = None) -> tuple[Value, ...]:
    x = b("flatten", x, start=0) if axis is None else x
    return b.node("unique", [x], {"axis": axis, "sort": bool(sorted)}, 4).outputs


@translates("TopK")
def top_k(
    b: Emitter, x: Value, k: Any, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Value, ...]:
    return b.node("topk", [x], {"k": k, "axis": axis, "largest": bool(largest)}, 2).outputs


@translates("NonMaxSuppression")
def non_max_suppression(
    b: Emitter,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    options = {"limit": given(limit) or 0, "overlap": given(overlap) or 0.0}
    return b(
        "nms", boxes, scores, **options, threshold=given(threshold), centred=bool(center_point_box)
    )
