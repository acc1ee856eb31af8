"""The memory of one run of one Program."""

from __future__ import annotations

import array
import mmap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.errors import PlanError
from nbpasses.ir import Array
from nbpasses.kernels.arrays import address_of
from nbpasses.program.commands import ARENA, CONTEXT_WORDS, ZERO
from nbpasses.program.program import FIRST_SECTION, Place, Program
from nbpasses.units import format_bytes

if TYPE_CHECKING:
    from nbpasses.runtime.stages import Rest


def anonymous_pages(nbytes: int, purpose: str) -> mmap.mmap:
    """Straight from the system, so that they are aligned and are given back when dropped."""
    try:
        return mmap.mmap(-1, max(1, nbytes), access=mmap.ACCESS_COPY)
    except (OSError, OverflowError) as error:
        raise PlanError(
            f"there is no room for {purpose} of {format_bytes(nbytes)}: {error}"
        ) from None


def new_arena(nbytes: int) -> Array:
    return np.frombuffer(anonymous_pages(nbytes, "an arena"), np.uint8)[:nbytes]


class Frame:
    """`memories` are the arena, the inputs and the outputs, less those that NumPy will make."""

    #: Runs a later stage, perhaps in this same arena. Without it, NumPy does.
    later: Callable[[Rest, list[Array]], list[Array]] | None = None

    def __init__(
        self, program: Program, memories: Sequence[Array | None], context: array.array[int]
    ) -> None:
        self.program, self.memories = program, memories
        #: A `Context`, and then the slots.
        self.context = context
        self.heap: dict[int, Array] = {}

    @property
    def arena(self) -> Array:
        arena = self.memories[0]
        assert arena is not None
        return arena

    def slot(self, number: int) -> int:
        return self.context[CONTEXT_WORDS + number]

    def set_slot(self, number: int, value: int) -> None:
        self.context[CONTEXT_WORDS + number] = value

    def snapshot(self) -> Frame:
        """The same memory, with the slots as they are now."""
        twin = Frame(self.program, self.memories, self.context[:])
        twin.heap = self.heap
        return twin

    def array(self, place: Place) -> Array:
        """The tensor where it lies. A ring gives its slots along the axis of its rows."""
        if isinstance(place, int):
            return self.heap[place]
        owner, base, offset, shape, strides, dtype, _ = place
        if 0 in shape:
            return np.empty(shape, dtype)
        if owner < 0:
            memory: Array | None = self.program.sections[-owner - FIRST_SECTION].array
        else:
            memory = self.memories[owner - ARENA]
        assert memory is not None
        if base not in (ZERO, owner):
            offset += self.slot(base) - address_of(memory)
        return np.ndarray(shape, dtype, memory, offset, strides)
