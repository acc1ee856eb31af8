"""Shapes and dtypes.

An unknown dimension is a string. The string is a label for people: two dimensions with one label
may be fed different sizes, so nothing may be proved from it.
"""

from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Dim: TypeAlias = int | str
Shape: TypeAlias = tuple[Dim, ...]

UNKNOWN = "?"


def is_static(shape: Shape | None) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and str not in map(type, shape)


def format_shape(shape: Shape | None) -> str:
    """`None`, an unknown rank, is written `[...]`."""
    return "[...]" if shape is None else f"[{', '.join(map(str, shape))}]"
