"""The memory of one run of one plan."""

import array
import mmap
from collections.abc import Sequence

import numpy as np

from nbpasses.errors import PlanError
from nbpasses.ir import Array
from nbpasses.kernels.arrays import address_of
from nbpasses.plan.tensors import Buffer, Home, Tensor
from nbpasses.program.binder import ARENA, Binder
from nbpasses.program.dispatch import Team
from nbpasses.runtime.crew import Crew
from nbpasses.units import format_bytes

_BASES, _TEAM_BYTES = Team._fields.index("bases"), 8 * len(Team._fields)


def new_arena(nbytes: int) -> Array:
    """Straight from the system, so that it is aligned and is given back when dropped."""
    try:
        return np.frombuffer(mmap.mmap(-1, max(1, nbytes), access=mmap.ACCESS_COPY), np.uint8)[
            :nbytes
        ]
    except (OSError, OverflowError) as error:
        raise PlanError(
            f"there is no room for an arena of {format_bytes(nbytes)}: {error}"
        ) from None


class Frame:
    """`ends` are the inputs, then a dense array for each result or None if its shape is unknown."""

    def __init__(
        self, binder: Binder, crew: Crew, arena: Array, ends: Sequence[Array | None]
    ) -> None:
        self.binder, self.crew, self.arena, self.ends = binder, crew, arena, ends
        self.heap: dict[Buffer, Array] = {}
        # A `Team`, and then the base addresses.
        words = [crew.board_address, crew.threads, 0, 0, address_of(arena)]
        for end in ends:
            words.append(0 if end is None else address_of(end))
        self._words = array.array("q", words)
        self.team_address = self._words.buffer_info()[0]
        self._words[_BASES] = self.team_address + _TEAM_BYTES

    def _slots(self, tensor: Tensor) -> tuple[Tensor, int]:
        if (ring := self.binder.ring_of(tensor)) is None:
            return tensor, 0
        found = tensor.find_rows(ring.span)
        assert found is not None
        return ring.slots(tensor, found[0])

    def first_slot(self, tensor: Tensor) -> int:
        """Where the tensor's row 0 is in what `array` gives, modulo its length."""
        return self._slots(tensor)[1]

    def array(self, tensor: Tensor) -> Array:
        """The tensor where it lies. A ring gives its slots along the axis of its rows."""
        buffer = tensor.buffer
        if buffer.home is Home.HEAP:
            return self.heap[buffer]
        if tensor.size == 0:
            return np.empty(tensor.shape, tensor.dtype)
        start, size = 0, tensor.dtype.itemsize
        if buffer.home is Home.WEIGHT:
            memory: Array | None = self.binder.constant(buffer)
        elif buffer.home is Home.ARENA:
            memory, start = self.arena, self.binder.plan.placements[buffer].offset
            tensor, _ = self._slots(tensor)
        else:
            memory = self.ends[self.binder.base_of[buffer] - ARENA - 1]
        strides = [size * stride for stride in tensor.strides]
        return np.ndarray(tensor.shape, tensor.dtype, memory, start + tensor.offset * size, strides)
