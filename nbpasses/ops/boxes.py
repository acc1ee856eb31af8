"""Selecting among a detector's boxes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nbpasses.ir import UNKNOWN, Array, Shape, Value
from nbpasses.ops.dims import same, shape_of
from nbpasses.ops.registry import register_op


def _shape(boxes: Value, scores: Value, **attrs: Any) -> Shape:
    (batch, count, corners), scored = shape_of(boxes, 3), shape_of(scores, 3)
    same(corners, 4, "the numbers of coordinates")
    same(batch, scored[0], "the batches")
    same(count, scored[2], "the numbers of boxes and scores")
    return (UNKNOWN, 3)


def _survivors(low: Array, high: Array, order: Array, limit: int, overlap: float) -> Iterator[int]:
    areas = (high - low).prod(axis=1)
    for _ in range(min(limit, len(order))):
        if not len(order):
            return
        best, rest = order[0], order[1:]
        yield int(best)
        sides = np.minimum(high[rest], high[best]) - np.maximum(low[rest], low[best])
        shared = np.maximum(sides, 0).prod(axis=1)
        order = rest[~(shared / (areas[rest] + areas[best] - shared) > overlap)]


@register_op(
    shape=_shape,
    dtype=lambda *operands, **attrs: np.int64,
    symbolic=("limit", "overlap", "threshold"),
)
def nms(
    boxes: Array,
    scores: Array,
    *,
    limit: int,
    overlap: float,
    threshold: float | None = None,
    centred: bool = False,
) -> Array:
    """Non-maximum suppression: rows of (item, class, box), up to `limit` for each item and class.

    `boxes` is [batch, boxes, 4], as two corners or, if `centred`, a centre and a size; `scores` is
    [batch, classes, boxes].
    """
    first, second = boxes[..., :2], boxes[..., 2:]
    if centred:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    rows = []
    for item, kind in np.ndindex(scores.shape[:2]):
        own = scores[item, kind]
        passed = np.arange(len(own)) if threshold is None else np.flatnonzero(own > threshold)
        order = passed[np.argsort(-own[passed], kind="stable")]
        kept = _survivors(low[item], high[item], order, limit, overlap)
        rows += [(item, kind, box) for box in kept]
    return np.array(rows, np.int64).reshape(-1, 3)
