"""The memory of one run of one plan."""

import mmap
from collections.abc import Sequence

import numpy as np

from nbpasses.errors import PlanError
from nbpasses.ir import Array
from nbpasses.memory.tensors import Buffer, Home, Tensor
from nbpasses.runtime.binding.binder import ARENA, Binder
from nbpasses.runtime.crew import Crew
from nbpasses.runtime.kernels.dispatch import Team
from nbpasses.units import format_bytes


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
    """`outputs` has a dense array for each result, or None where its shape is not yet known."""

    def __init__(
        self,
        binder: Binder,
        crew: Crew,
        arena: Array,
        inputs: Sequence[Array],
        outputs: Sequence[Array | None],
    ) -> None:
        self.binder, self.crew, self.arena = binder, crew, arena
        self.ends = [*inputs, *outputs]
        self.heap: dict[Buffer, Array] = {}
        addresses = [0 if array is None else array.ctypes.data for array in (arena, *self.ends)]
        self._words = np.array(
            [*Team(crew.board_address, crew.threads, 0), 0, *addresses], np.int64
        )
        self.team_address = int(self._words.ctypes.data)
        self._words[Team._fields.index("bases")] = self.team_address + 8 * len(Team._fields)

    def array(self, tensor: Tensor) -> Array:
        """The tensor where it lies. A ring gives its slots along the axis of its rows."""
        buffer, shape, strides, offset = tensor.buffer, tensor.shape, tensor.strides, tensor.offset
        if buffer.home is Home.HEAP:
            return self.heap[buffer]
        if tensor.size == 0:
            return np.empty(shape, tensor.dtype)
        start, size = 0, tensor.dtype.itemsize
        if buffer.home is Home.WEIGHT:
            memory: Array | None = self.binder.constant(buffer)
        elif buffer.home is Home.ARENA:
            memory, place = self.arena, self.binder.plan.placements[buffer]
            start = place.offset
            if (ring := place.ring) is not None:
                extents = zip(shape, strides, strict=True)
                shape = tuple(
                    ring.rows if own == (ring.full_rows, ring.pitch) else own[0] for own in extents
                )
                strides, offset = tuple(map(ring.shrunk, strides)), ring.shrunk(offset)
        else:
            memory = self.ends[self.binder.base_of[buffer] - ARENA - 1]
        return np.ndarray(
            shape, tensor.dtype, memory, start + offset * size, [size * s for s in strides]
        )
