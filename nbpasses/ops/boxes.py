"""Selecting among a detector's boxes."""

from typing import Any

import numpy as np

from nbpasses.ir import UNKNOWN, Array, Shape, Value
from nbpasses.ops.dims import same, shape_of
from nbpasses.ops.registry import register_op

_BLOCK = 64


def _shape(boxes: Value, scores: Value, **attrs: Any) -> Shape:
    (batch, count, corners), scored = shape_of(boxes, 3), shape_of(scores, 3)
    same(corners, 4, "the numbers of coordinates")
    same(batch, scored[0], "the batches")
    same(count, scored[2], "the numbers of boxes and scores")
    return (UNKNOWN, 3)


def _overlapping(these: Array, those: Array, overlap: float) -> Array:
    """For each pair. The rows of both are the low corner, the high corner and the area."""
    first, second = these[:, :, None], those[:, None, :]
    height, width = (
        np.maximum(np.minimum(first[i + 2], second[i + 2]) - np.maximum(first[i], second[i]), 0)
        for i in (0, 1)
    )
    shared = height * width
    return np.asarray(shared / (first[4] + second[4] - shared) > overlap)


def _survivors(low: Array, high: Array, limit: int, overlap: float) -> list[int]:
    """The best boxes come first. Each block is settled within itself, and then thins the rest."""
    order = np.arange(len(low))
    boxes = np.ascontiguousarray(np.vstack([low.T, high.T, (high - low).prod(axis=1)]))
    survivors: list[int] = []
    while len(order) and len(survivors) < limit:
        best, order = order[:_BLOCK], order[_BLOCK:]
        block = boxes.take(best, axis=1)
        rows = np.packbits(_overlapping(block, block, overlap), axis=1, bitorder="little")
        kept, beaten = [], 0
        for place, row in enumerate(rows):
            if not beaten >> place & 1:
                kept.append(place)
                beaten |= int.from_bytes(row, "little")
        survivors += best[kept].tolist()
        if len(order) and len(survivors) < limit:
            winners, others = block.take(kept, axis=1), boxes.take(order, axis=1)
            order = order[~_overlapping(winners, others, overlap).any(axis=0)]
    return survivors[: max(0, limit)]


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
        kept = _survivors(low[item, order], high[item, order], limit, overlap)
        rows += [(item, kind, box) for box in order[kept].tolist()]
    return np.array(rows, np.int64).reshape(-1, 3)
