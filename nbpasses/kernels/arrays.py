"""Arrays as kernels want them."""

import ctypes
import math
import mmap
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from nbpasses.ir import Array, DType
from nbpasses.plan.placement import ALIGNMENT
from nbpasses.plan.steps import OVERREAD_BYTES

_BYTE = np.dtype(np.uint8)


_OBJECT_HEADER, _word_at = object.__basicsize__, ctypes.c_size_t.from_address


def address_of(array: Array) -> int:
    """`array.ctypes.data` in an eighth of the time: NumPy's C ABI puts it first in the object."""
    return _word_at(id(array) + _OBJECT_HEADER).value


def aligned_empty(shape: Sequence[int], dtype: DType | type) -> Array:
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, _BYTE)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % ALIGNMENT)


def mapped_floats(count: int) -> Array:
    """In pages of their own. On the heap, what lasts would pin the holes that temporaries leave."""
    try:
        pages = mmap.mmap(-1, 4 * count + OVERREAD_BYTES, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(error) from None
    with suppress(AttributeError, OSError):  # As NumPy does; only Linux has it, and not always.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.float32, count)


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
