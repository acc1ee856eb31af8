"""Arrays as kernels want them."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from nbpasses.ir import Array, DType
from nbpasses.plan.placement import ALIGNMENT

_BYTE = np.dtype(np.uint8)


_OBJECT_HEADER, _word_at = object.__basicsize__, ctypes.c_size_t.from_address


def address_of(array: Array) -> int:
    """`array.ctypes.data` in an eighth of the time: NumPy's C ABI puts it first in the object."""
    return _word_at(id(array) + _OBJECT_HEADER).value


def aligned_empty(shape: Sequence[int], dtype: DType | type) -> Array:
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, _BYTE)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % ALIGNMENT)


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
