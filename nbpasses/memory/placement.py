"""Give each buffer its lifetime and its place in the arena."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nbpasses.memory.bands import Loop, Ring
from nbpasses.memory.flow import Flow
from nbpasses.memory.packing import pack
from nbpasses.memory.tensors import Buffer

ALIGNMENT = 64
PACK_OFFSETS = "pack_offsets"  # the graph attribute


@dataclass(frozen=True)
class Placement:
    """Bytes `offset` to `offset + size` hold the buffer from step `first` to step `last`."""

    offset: int
    size: int
    first: int
    last: int
    ring: Ring | None = None


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def place(
    flow: Flow,
    loops: Sequence[Loop],
    rings: Mapping[Buffer, Ring],
    sizes: Mapping[Buffer, int],
    packed: bool,
) -> dict[Buffer, Placement]:
    """`sizes` are those of the buffers that hold nested arenas."""
    loop_at = {index: loop for loop in loops for index in range(loop.first, loop.last + 1)}
    scratch = {step.scratch for step in flow.steps}
    requests = []
    for buffer, (first, last) in flow.spans.items():
        ring, size = rings.get(buffer), sizes.get(buffer, buffer.nbytes)
        if ring is not None:
            size = size // ring.full_rows * ring.rows
        if buffer not in scratch and (ring is None or ring.carried):
            first = loop_at[first].first if first in loop_at else first
            last = loop_at[last].last if last in loop_at else last
        requests.append((first, last + 1, aligned(size)))
    offsets = pack(requests, ALIGNMENT) if packed else _by_variable(list(flow.spans), requests)
    return {
        buffer: Placement(offset, size, first, stop - 1, rings.get(buffer))
        for buffer, offset, (first, stop, size) in zip(flow.spans, offsets, requests, strict=True)
    }


def _by_variable(buffers: list[Buffer], requests: list[tuple[int, int, int]]) -> list[int]:
    """One slot for each variable, as large as its largest version.

    Loops and concats stretch lifetimes, so a version that would meet the one before moves out.
    """
    sizes: list[int] = []
    slot_of = [0] * len(buffers)
    open_slots: dict[str, tuple[int, int]] = {}
    for index in sorted(range(len(buffers)), key=lambda index: requests[index][0]):
        (first, stop, size), variable = requests[index], buffers[index].variable
        slot, busy_until = open_slots.get(variable, (-1, 0))
        if slot < 0 or busy_until > first or not variable:
            slot = len(sizes)
            sizes.append(0)
        sizes[slot], slot_of[index] = max(sizes[slot], size), slot
        open_slots[variable] = (slot, stop)
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + size)
    return [starts[slot] for slot in slot_of]
