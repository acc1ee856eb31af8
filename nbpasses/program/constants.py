"""The weights that a model's programs share: equal ones are held once, and large tables mapped."""

import mmap
import tempfile
import zlib
from collections.abc import Callable, Hashable, MutableMapping

import numpy as np

from nbpasses.ir import Array, Weight
from nbpasses.program import cache
from nbpasses.tuning.runtime import PAGED_WRITE_BYTES

#: It should hold its arrays weakly, so that they go with the last Program that has them.
Constants = MutableMapping[Hashable, Array]
# A prime number of bytes, so that the samples do not fall in step with an array's rows.
_SAMPLE_STRIDE = 1021


class _PagedFile(mmap.mmap):
    pass


def shared(constants: Constants, key: Hashable, make: Callable[[], Array]) -> Array:
    """The array that is known by `key`. If it has to be made, an equal one may stand in for it."""
    array = constants.get(key)
    if array is None:
        array = constants[key] = _first_equal(constants, make())
    return array


def _first_equal(constants: Constants, array: Array) -> Array:
    if array.dtype.hasobject or is_paged(array):  # Comparing would make a mapping resident.
        return array
    data = _bytes_of(array)
    for stride in (_SAMPLE_STRIDE, 1):  # A sample tells most arrays apart.
        checksum = zlib.crc32(np.ascontiguousarray(data[::stride]).data)
        first = constants.setdefault((array.dtype, array.shape, stride, checksum), array)
        if first is array or _bytes_of(first).data == data.data:
            return first
    return array


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def dense(weight: Weight) -> Array:
    """It is not copied to align it: for a moment, that would double a large table."""
    return np.require(weight.array(), None, ("C", "A"))


def paged(weight: Weight) -> Array:
    """The weight, mapped from a copy that has no name, so that nothing can change or cut it.

    The copy is in the cache's folder, since the temporary folder is often memory itself. Where it
    cannot be written, the weight is read into memory.
    """
    try:
        cache.root().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache.root()) as file:
            file.writelines(_bytes_of(piece).data for piece in weight.pieces(PAGED_WRITE_BYTES))
            file.flush()
            mapping = _PagedFile(file.fileno(), weight.nbytes, access=mmap.ACCESS_READ)
    except OSError:
        return dense(weight)
    return np.ndarray(weight.shape, weight.dtype, mapping)


def is_paged(array: Array) -> bool:
    return isinstance(array.base, _PagedFile)
