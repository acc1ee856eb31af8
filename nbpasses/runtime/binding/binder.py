"""What all bindings share: addresses of tensors, and constants that outlive one plan."""

import ctypes
import math
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbpasses.errors import Error
from nbpasses.ir import Array, DType
from nbpasses.memory import Plan
from nbpasses.memory.bands import Ring
from nbpasses.memory.lowering.state import as_weight
from nbpasses.memory.placement import ALIGNMENT
from nbpasses.memory.steps import Step
from nbpasses.memory.tensors import Buffer, Home, Tensor
from nbpasses.runtime.binding.sharing import Sharing
from nbpasses.runtime.kernels.dispatch import Split
from nbpasses.runtime.kernels.jit import Variant
from nbpasses.runtime.kernels.records import Operand

Constants = MutableMapping[Hashable, Array]
ABSOLUTE, ARENA = 0, 1  # the first base addresses; inputs and outputs follow
_BYTE = np.dtype(np.uint8)
_OBJECT_HEADER, _word_at = object.__basicsize__, ctypes.c_size_t.from_address


@dataclass(slots=True)
class Call:
    """One kernel on a box of `rows` by `columns` by `channels`; see `CallArgs`."""

    variant: Variant
    args: tuple[Any, ...]
    rows: int
    columns: int
    channels: int
    split: Split = Split.ROWS
    unit: int = 1
    row_step: int = 1
    first_row: int = 0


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


class Binder:
    """`constants` is shared by a model's plans and holds its arrays weakly; `held` keeps ours."""

    def __init__(self, plan: Plan, constants: Constants) -> None:
        self.plan, self._constants = plan, constants
        self.held: list[Array] = []
        self._weights: dict[Buffer, Array] = {}
        ends = [tensor.buffer for tensor in (*plan.inputs, *plan.outputs)]
        self.base_of = {buffer: index for index, buffer in enumerate(ends, ARENA + 1)}
        self.sharing = Sharing(plan)
        self._faults: list[tuple[Array, Callable[[int], Error]]] = []

    def hold(self, array: Array) -> int:
        self.held.append(array)
        return address_of(array)

    def fault_cell(self, refusal: Callable[[int], Error]) -> int:
        """The address at which a kernel leaves a number that it cannot take. That is never 0."""
        self._faults.append((cell := np.zeros(1, np.int64), refusal))
        return address_of(cell)

    def raise_faults(self) -> None:
        for cell, refusal in self._faults:
            if number := cell.item():
                for other, _ in self._faults:
                    other[0] = 0
                raise refusal(number)

    def shared(self, key: Hashable, make: Callable[[], Array]) -> Array:
        array = self._constants.get(key)
        if array is None:
            array = self._constants[key] = make()
        self.held.append(array)
        return array

    def filled(self, value: float, count: int) -> int:
        """The address of at least `count` floats."""
        count = 1 << max(6, count.bit_length())
        array = self.shared((value, count), lambda: aligned_copy(np.full(count, value, np.float32)))
        return address_of(array)

    def constant(self, buffer: Buffer) -> Array:
        if buffer not in self._weights:
            weight = buffer.weight
            assert weight is not None
            # Not copied to align it: for a moment, that would double a large table.
            self._weights[buffer] = self.shared(
                weight.key, lambda: np.require(weight.array(), None, ("C", "A"))
            )
        return self._weights[buffer]

    def packed(
        self, pack: Callable[..., Array], tensors: Sequence[Tensor], *options: Hashable
    ) -> int:
        """The address of `pack(*arrays, *options)`; only that result stays in memory."""
        weights = [as_weight(tensor) for tensor in tensors]
        key = (pack, *(weight.key for weight in weights), options)
        return address_of(self.shared(key, lambda: pack([w.array() for w in weights], *options)))

    def scratch(self, step: Step) -> Operand:
        """An item for each thread."""
        assert step.scratch is not None
        start = self.plan.placements[step.scratch].offset
        return Operand(ARENA, start, item=step.scratch.nbytes // self.plan.threads)

    def ring_of(self, tensor: Tensor) -> Ring | None:
        place = self.plan.placements.get(tensor.buffer)
        return place.ring if place else None

    def stride(self, tensor: Tensor, axis: int) -> int:
        """In bytes, as it is in memory: a ring's items are closer together."""
        ring, stride = self.ring_of(tensor), tensor.strides[axis]
        return (ring.shrunk(stride) if ring else stride) * tensor.dtype.itemsize

    def operand(self, tensor: Tensor, axes: Sequence[int] = (0, 1, 2, 3)) -> Operand:
        """`axes` are those of the tensor that serve as item, row, column and channel."""
        buffer, itemsize, first = tensor.buffer, tensor.dtype.itemsize, 0
        if buffer.home is Home.WEIGHT:
            base, start = ABSOLUTE, address_of(self.constant(buffer))
        elif buffer.home is not Home.ARENA:
            base, start = self.base_of[buffer], 0
        else:
            place = self.plan.placements[buffer]
            base, start = ARENA, place.offset
            if place.ring is not None:
                tensor, first = place.ring.slots(tensor, axes[1])
        item, row, column, channel = (itemsize * tensor.strides[axis] for axis in axes)
        start += tensor.offset * itemsize
        return Operand(base, start, item, row, column, channel, tensor.shape[axes[1]], 1, first)
