"""The compiled core of `nms`, whose result has no fixed shape and so is made in Python."""

import numpy as np

from nbpasses.ir import Array
from nbpasses.kernels.arrays import address_of
from nbpasses.kernels.emit.records import float_word
from nbpasses.kernels.suppression import SuppressionArgs, suppress
from nbpasses.ops import boxes as reference
from nbpasses.program.jit import compiled


def survivors(boxes: Array, limit: int, overlap: float) -> Array:
    if boxes.dtype != np.float32:
        return reference.survivors(boxes, limit, overlap)
    lines, count = boxes.copy(), boxes.shape[1]
    places, total = np.empty(count, np.int64), np.empty(1, np.int64)
    args = SuppressionArgs(
        address_of(lines), count, min(max(0, limit), count), float_word(overlap), address_of(places)
    )
    words = np.array(args, np.int64)
    compiled((suppress,)).ctypes(address_of(words), address_of(total))
    return places[: total[0]]
