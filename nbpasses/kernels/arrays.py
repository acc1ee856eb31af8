"""Arrays as kernels want them."""

import ctypes
import math
import mmap
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from nbpasses.ir import Array, DType
from nbpasses.plan.placement import ALIGNMENT
from nbpasses.plan.steps import OVERREAD_BYTES
from nbpasses.tuning.kernels import PLAIN_SLAB_BYTES, SLAB_BYTES

_BYTE = np.dtype(np.uint8)


_OBJECT_HEADER, _word_at = object.__basicsize__, ctypes.c_size_t.from_address


def address_of(array: Array) -> int:
    """`array.ctypes.data` in an eighth of the time: NumPy's C ABI puts it first in the object."""
    return _word_at(id(array) + _OBJECT_HEADER).value


def aligned_empty(shape: Sequence[int], dtype: DType | type) -> Array:
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, _BYTE)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % ALIGNMENT)


def _advise(pages: mmap.mmap, advice: str, *extent: int) -> None:
    with suppress(AttributeError, OSError):  # Only Linux has each, and not always.
        pages.madvise(getattr(mmap, advice), *extent)


def _new_pages(nbytes: int, plain_bytes: int = 0) -> mmap.mmap:
    """Huge ones, as NumPy asks for, after the first `plain_bytes`."""
    try:
        pages = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(error) from None
    _advise(pages, "MADV_HUGEPAGE", plain_bytes)
    return pages


class _Slab(threading.local):
    """A mapping that arrays share, so that they can share huge pages. It goes with the last one."""

    pages: Callable[[], mmap.mmap | None] = staticmethod(lambda: None)
    used = 0

    def take(self, nbytes: int) -> tuple[mmap.mmap, int]:
        pages = self.pages()
        if pages is None or self.used + nbytes > len(pages):
            pages = _new_pages(SLAB_BYTES, PLAIN_SLAB_BYTES if pages is None else 0)
            self.pages, self.used = weakref.ref(pages), 0
        self.used += nbytes
        return pages, self.used - nbytes


_SLAB = _Slab()


def mapped_floats(count: int) -> Array:
    """Zeros in pages of their own. On the heap, they would pin the holes that temporaries leave."""
    nbytes = -(-(4 * count + OVERREAD_BYTES) // mmap.PAGESIZE) * mmap.PAGESIZE
    if nbytes > SLAB_BYTES // 4:
        return np.frombuffer(_new_pages(nbytes), np.float32, count)
    pages, start = _SLAB.take(nbytes)
    array = np.frombuffer(pages, np.float32, count, start)
    weakref.finalize(array, _advise, pages, "MADV_DONTNEED", start, nbytes).atexit = False
    return array


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
