"""How far one runtime's answer is from another's."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

LIMIT = 1e-3

Outputs = NDArray[Any] | Iterable[NDArray[Any]] | Mapping[str, NDArray[Any]]


def error(actual: Outputs, expected: Outputs) -> float:
    """The largest difference divided by the largest expected magnitude, for the worst output.

    Each side is one array, or a list or dict of arrays in the model's output order. A wrong
    shape or a NaN is an infinite error.
    """
    pairs = zip(_arrays(actual), _arrays(expected), strict=True)
    return max(_array_error(*pair) for pair in pairs)


def _arrays(outputs: Outputs) -> list[NDArray[Any]]:
    if isinstance(outputs, np.ndarray):
        return [outputs]
    return list(outputs.values() if isinstance(outputs, Mapping) else outputs)


def _array_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    if actual.shape != expected.shape:
        return math.inf
    difference = float(np.abs(actual.astype(np.float64) - expected).max(initial=0))
    if difference == 0:
        return 0.0
    scale = float(np.abs(expected).max())
    return difference / scale if scale and math.isfinite(difference) else math.inf
