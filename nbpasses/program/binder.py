"""What a kernel's binding asks for: the addresses of tensors, tables, weights and code.

Each is an `Address`, which is relocated when the Program is loaded. It may be added to, and put in
a record, but not in an array.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.sizes import at_most_typical
from nbpasses.ir.sizes.filling import filled
from nbpasses.kernels.arrays import aligned_copy
from nbpasses.kernels.emit.records import Operand, words
from nbpasses.kernels.launch import Variant
from nbpasses.plan.constants import as_weight
from nbpasses.plan.loops import Ring
from nbpasses.plan.plan import Plan
from nbpasses.plan.residency import paged_tables
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor
from nbpasses.program.assembler import Address, Assembler
from nbpasses.program.commands import ZERO
from nbpasses.program.constants import Constants, dense, is_paged, paged, shared
from nbpasses.program.layout import Layout, Location
from nbpasses.program.program import Role, Section
from nbpasses.program.sharing import Sharing
from nbpasses.program.sized_tables import SizedTables


class Binder:
    """A nested plan's binder has the assembler of the plan around it, and a layout inside that."""

    def __init__(
        self,
        plan: Plan,
        constants: Constants,
        assembler: Assembler | None = None,
        layout: Layout | None = None,
    ) -> None:
        self.plan, self._constants = plan, constants
        self._assembler = assembler or Assembler()
        self.layout = layout or Layout.outermost(plan)
        self.sharing = Sharing(plan)
        self._paged = paged_tables(plan)

    def hold(self, array: Array) -> int:
        """The address of a table of numbers."""
        assert not array.dtype.hasobject  # As `np.arange` of an open size would be.
        section = Section(np.ascontiguousarray(array), Role.TABLE)
        return self._assembler.section(id(section), lambda: section)

    def sized_tables(
        self, step: Step, make: Callable[..., Sequence[Array]], *arguments: Any
    ) -> list[int]:
        """The addresses of `make(*arguments)`, which is called again when the sizes change."""
        largest = make(*filled(arguments, at_most_typical))
        starts = [self._assembler.append([0] * -(-table.nbytes // 8)) for table in largest]
        tables = SizedTables(step.node.name, make, arguments, tuple(map(int, starts)))
        self._assembler.sized_tables.append(tables)
        return [*starts]

    def records(self, records: Sequence[tuple[Any, ...]]) -> int:
        """The address of a table of records, whose fields may be addresses."""
        return self._assembler.append([word for record in records for word in words(record)])

    def code(self, variant: Variant) -> int:
        """The address of a kernel that another kernel calls."""
        return self._assembler.code(variant)

    def fault(self, before: str, after: str) -> int:
        """Where a kernel leaves a number, never 0, that it cannot take; and the message for it."""
        return self._assembler.fault(before, after)

    def filled(self, value: float, count: int) -> int:
        """The address of at least `count` floats."""
        count = 1 << max(6, count.bit_length())
        return self._shared(
            (value, count), lambda: aligned_copy(np.full(count, value, np.float32)), Role.TABLE
        )

    def packed(
        self, pack: Callable[..., Array], tensors: Sequence[Tensor], *options: Hashable
    ) -> int:
        """The address of `pack(*arrays, *options)`; only that result stays in memory."""
        weights = [as_weight(tensor) for tensor in tensors]
        key = (pack, *(weight.key for weight in weights), options)
        nbytes = sum(weight.nbytes for weight in weights)
        return self._shared(
            key, lambda: pack([w.array() for w in weights], *options), Role.WEIGHT, nbytes
        )

    def _shared(
        self, key: Hashable, make: Callable[[], Array], role: Role, nbytes: int = 0
    ) -> Address:
        constants = self._constants  # A closure over `self` would be a cycle that holds the plan.

        def section() -> Section:
            array = shared(constants, key, make)
            return Section(array, Role.PAGED if is_paged(array) else role)

        return self._assembler.section(key, section, nbytes)

    def locate(self, buffer: Buffer) -> Location:
        if buffer.memory_space is not MemorySpace.WEIGHT:
            return self.layout.locate(buffer)
        weight, read = buffer.weight, paged if buffer in self._paged else dense
        assert weight is not None
        address = self._shared(weight.key, lambda: read(weight), Role.WEIGHT, weight.nbytes)
        return Location(-address.section, ZERO, address)

    def scratch(self, step: Step) -> Operand:
        """An item for each thread."""
        assert step.scratch is not None
        _, base, start = self.locate(step.scratch)
        return Operand(base, start, item=step.scratch.nbytes // self.plan.threads)

    def ring_of(self, tensor: Tensor) -> Ring | None:
        return self.layout.ring_of(tensor)

    def stride(self, tensor: Tensor, axis: int) -> int:
        """In bytes, as it is in memory: a ring's items are closer together."""
        ring, stride = self.ring_of(tensor), tensor.strides[axis]
        return (ring.shrunk(stride) if ring else stride) * tensor.dtype.itemsize

    def operand(self, tensor: Tensor, axes: Sequence[int] = (0, 1, 2, 3)) -> Operand:
        """`axes` are those of the tensor that serve as item, row, column and channel."""
        (_, base, start), itemsize, first = self.locate(tensor.buffer), tensor.dtype.itemsize, 0
        if ring := self.ring_of(tensor):
            tensor, first = ring.slots(tensor, axes[1])
        item, row, column, channel = (itemsize * tensor.strides[axis] for axis in axes)
        start += tensor.offset * itemsize
        return Operand(base, start, item, row, column, channel, tensor.shape[axes[1]], 1, first)
