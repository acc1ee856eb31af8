"""A cache is the first rows of a *room*: an array whose pages are resident only once written."""

import math
import mmap
from contextlib import suppress
from typing import Any

import numpy as np

from nbpasses.ir import Array, DType
from nbpasses.runtime.frame import anonymous_pages
from nbpasses.tuning.state import CACHE_GROWTH, LEAST_CACHE_BYTES


def new_cache(shape: tuple[int, ...], dtype: DType) -> Array:
    row_bytes = max(1, math.prod(shape[1:]) * dtype.itemsize)
    rows = max(1, LEAST_CACHE_BYTES // row_bytes, CACHE_GROWTH * shape[0])
    pages = anonymous_pages(rows * row_bytes, "a cache")
    with suppress(AttributeError, OSError):  # A huge page would make 2 MiB of each resident.
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.ndarray((rows, *shape[1:]), dtype, pages)[: shape[0]]


def lengthened(cache: Array, shape: tuple[int, ...]) -> Array:
    """At the same address if there is room, and otherwise a new cache with nothing in it yet."""
    room: Any = cache.base
    if room is not None and type(room.base) is mmap.mmap:
        longer: Array = room[: shape[0]]
        if longer.shape == shape:
            return longer
    return new_cache(shape, cache.dtype)


def release_rest(cache: Array) -> None:
    """Give back the pages of its room that lie past it."""
    pages = getattr(cache.base, "base", None)
    used = -(-cache.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    if isinstance(pages, mmap.mmap) and used < len(pages):
        with suppress(AttributeError):  # Windows has no such call.
            pages.madvise(mmap.MADV_DONTNEED, used)
