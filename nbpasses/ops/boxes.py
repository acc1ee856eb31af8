"""Selecting among a detector's boxes."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from nbpasses.ir import UNKNOWN, Array, Shape, Value
from nbpasses.ops.dims import same, shape_of
from nbpasses.ops.ordering import best_first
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


def survivors(boxes: Array, limit: int, overlap: float) -> Array:
    """The best boxes come first. Each block is settled within itself, and then thins the rest."""
    order = np.arange(boxes.shape[1])
    found: list[int] = []
    while len(order) and len(found) < limit:
        best, order = order[:_BLOCK], order[_BLOCK:]
        block = boxes.take(best, axis=1)
        rows = np.packbits(_overlapping(block, block, overlap), axis=1, bitorder="little")
        kept, beaten = [], 0
        for place, row in enumerate(rows):
            if not beaten >> place & 1:
                kept.append(place)
                beaten |= int.from_bytes(row, "little")
        found += best[kept].tolist()
        if len(order) and len(found) < limit:
            winners, others = block.take(kept, axis=1), boxes.take(order, axis=1)
            order = order[~_overlapping(winners, others, overlap).any(axis=0)]
    return np.array(found[: max(0, limit)], np.int64)


#: While the executor runs, this is its kernel.
SURVIVORS: ContextVar[Callable[[Array, int, float], Array]] = ContextVar("survivors")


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
    first, second = np.ascontiguousarray(boxes.transpose(2, 0, 1)).reshape(2, 2, *boxes.shape[:2])
    if centred:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    lines = np.concatenate([low, high, (high - low).prod(axis=0, keepdims=True)])
    passes = np.ones(scores.shape, bool) if threshold is None else scores > threshold
    rows = [np.empty((0, 3), np.int64)]
    for item, kind in np.argwhere(passes.any(axis=2)).tolist():
        (passed,) = passes[item, kind].nonzero()
        order = passed[best_first(scores[item, kind, passed], len(passed))]
        kept = order[SURVIVORS.get(survivors)(lines[:, item].take(order, axis=1), limit, overlap)]
        rows.append(np.empty((len(kept), 3), np.int64))
        rows[-1][:, 0], rows[-1][:, 1], rows[-1][:, 2] = item, kind, kept
    return np.concatenate(rows)
