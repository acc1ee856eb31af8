"""Weights are read or computed when asked for, so a compiled model holds only its packed copy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from nbpasses.errors import UnsupportedError
from nbpasses.ir.types import Array, DType
from nbpasses.tuning.runtime import MAX_DERIVATION_DEPTH


class Weight(ABC):
    """A constant tensor that graphs share and nothing changes."""

    def __init__(self, dtype: DType, shape: Sequence[int]) -> None:
        self.dtype = np.dtype(dtype)
        self.shape = tuple(map(int, shape))  # It pins an open size.

    @abstractmethod
    def array(self) -> Array:
        """The contents, which must not be written to. Each call may read or compute them anew."""

    def pieces(self, nbytes: int) -> Iterator[Array]:
        """The contents in row-major order, `nbytes` at a time: a multiple of an element's size."""
        flat, count = np.ravel(self.array()), nbytes // self.dtype.itemsize
        for start in range(0, flat.size, count):
            yield flat[start : start + count]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def available(self) -> bool:
        return True

    @property
    def key(self) -> Hashable:
        """Equal keys mean equal contents: plans for different shapes share packed weights."""
        return self


class ArrayWeight(Weight):
    """An array in memory, which the weight now owns."""

    def __init__(self, array: Array) -> None:
        super().__init__(array.dtype, array.shape)
        self._array = array.view()
        self._array.flags.writeable = False

    def array(self) -> Array:
        return self._array


class MissingWeight(Weight):
    """A weight whose type is declared but whose file is absent."""

    def __init__(self, dtype: DType, shape: Sequence[int], reason: str) -> None:
        super().__init__(dtype, shape)
        self.reason = reason

    def array(self) -> Array:
        raise UnsupportedError(self.reason)

    @property
    def available(self) -> bool:
        return False


class DerivedWeight(Weight):
    """`function(*arrays of sources, **options)`.

    The function must be defined at the top of a module, and the options must be hashable, so that
    the weight can be pickled and compared.
    """

    def __init__(
        self,
        dtype: DType,
        shape: Sequence[int],
        function: Callable[..., Array],
        *sources: Weight,
        **options: Any,
    ) -> None:
        super().__init__(dtype, shape)
        self._available = all(source.available for source in sources)
        self._function, self._options = function, options
        self._sources = tuple(map(self._shallow, sources))
        depths = (source.depth for source in self._sources if isinstance(source, DerivedWeight))
        self.depth: int = 1 + max(depths, default=0)
        keys = tuple(source.key for source in self._sources)
        self._key = (function, self.dtype, self.shape, keys, tuple(options.items()))

    @staticmethod
    def _shallow(source: Weight) -> Weight:
        if not isinstance(source, DerivedWeight) or source.depth < MAX_DERIVATION_DEPTH:
            return source
        try:
            return ArrayWeight(source.array())
        except UnsupportedError as error:
            return MissingWeight(source.dtype, source.shape, str(error))

    def array(self) -> Array:
        with np.errstate(all="ignore"):
            result = self._function(*(source.array() for source in self._sources), **self._options)
            return np.asarray(result, self.dtype).reshape(self.shape)

    @property
    def available(self) -> bool:
        return self._available

    @property
    def key(self) -> Hashable:
        return self._key
