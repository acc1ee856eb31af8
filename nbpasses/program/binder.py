"""What all bindings share: addresses of tensors, and constants that outlive one plan."""

from collections.abc import Callable, Hashable, MutableMapping, Sequence

import numpy as np

from nbpasses.errors import Error, InputError
from nbpasses.ir import Array
from nbpasses.kernels.arrays import address_of, aligned_copy
from nbpasses.kernels.emit.records import Operand, words
from nbpasses.kernels.launch import Variant
from nbpasses.plan.constants import as_weight
from nbpasses.plan.loops import Ring
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Buffer, Home, Tensor
from nbpasses.program.jit import compiled
from nbpasses.program.sharing import Sharing

Constants = MutableMapping[Hashable, Array]
ABSOLUTE, ARENA = 0, 1  # the first base addresses; inputs and outputs follow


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

    def records(self, records: Sequence[tuple[int, ...]]) -> int:
        """The address of a table of records, whose fields may be addresses."""
        return self.hold(np.array([words(record) for record in records], np.int64))

    def code(self, variant: Variant) -> int:
        """The address of a kernel that another kernel calls."""
        return compiled(variant).address

    def fault(self, before: str, after: str) -> int:
        """Where a kernel leaves a number that it cannot take, and the message around that."""
        return self.fault_cell(lambda number: InputError(f"{before}{number}{after}"))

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
