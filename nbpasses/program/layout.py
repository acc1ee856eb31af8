"""Where a plan's tensors lie, in terms of a run's slots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from nbpasses.plan.loops import Ring
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor
from nbpasses.program.assembler import without_section
from nbpasses.program.commands import ARENA
from nbpasses.program.program import View

if TYPE_CHECKING:
    from nbpasses.plan.plan import Plan


class Location(NamedTuple):
    """`offset` bytes after the address in the slot `base`. For `owner`, see `View`."""

    owner: int
    base: int
    offset: int = 0

    def shifted(self, nbytes: int) -> Location:
        return Location(self.owner, self.base, self.offset + nbytes)


class Layout:
    """A nested plan's arena, inputs and outputs are places of the plan around it."""

    def __init__(self, plan: Plan, arena: Location, ends: Sequence[Location]) -> None:
        self.plan, self.arena = plan, arena
        buffers = [tensor.buffer for tensor in (*plan.inputs, *plan.outputs)]
        self._ends = dict(zip(buffers, ends, strict=True))

    @classmethod
    def outermost(cls, plan: Plan) -> Layout:
        slots = range(ARENA, ARENA + 1 + len(plan.inputs) + len(plan.outputs))
        arena, *ends = (Location(slot, slot) for slot in slots)
        return cls(plan, arena, ends)

    def locate(self, buffer: Buffer) -> Location:
        if buffer.memory_space is MemorySpace.ARENA:
            return self.arena.shifted(self.plan.placements[buffer].offset)
        return self._ends[buffer]

    def ring_of(self, tensor: Tensor) -> Ring | None:
        place = self.plan.placements.get(tensor.buffer)
        return place.ring if place else None

    def view(self, tensor: Tensor, start: Location | None = None) -> View:
        """`start` is where its buffer is, which must be given for a weight."""
        if tensor.size == 0:
            return View(ARENA, ARENA, 0, tensor.shape, (0,) * len(tensor.shape), tensor.dtype)
        start, first_slot = start or self.locate(tensor.buffer), 0
        if ring := self.ring_of(tensor):
            found = tensor.find_rows(ring.span)
            assert found is not None
            tensor, first_slot = ring.slots(tensor, found[0])
        size = tensor.dtype.itemsize
        offset = without_section(start.offset) + tensor.offset * size
        strides = tuple(size * stride for stride in tensor.strides)
        return View(
            start.owner, start.base, offset, tensor.shape, strides, tensor.dtype, first_slot
        )
