"""Give each buffer its lifetime and its place in the arena."""

from collections.abc import Mapping, Sequence

import numpy as np

from nbpasses.analysis.live_bytes import live_bytes
from nbpasses.memory.packing.groups import Piece, pack_groups
from nbpasses.memory.packing.offsets import pack
from nbpasses.memory.schedule.takeover import Takeover, find_takeover
from nbpasses.plan.flow import Flow
from nbpasses.plan.loops import Loop, Ring
from nbpasses.plan.placement import ALIGNMENT, Placement, aligned
from nbpasses.plan.tensors import Buffer

PACK_OFFSETS = "pack_offsets"  # the graph attribute
Request = tuple[int, int, int]  # the first step, the one after the last, and the bytes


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
    buffers = list(flow.spans)
    takeovers = [found for loop in loops if packed and (found := find_takeover(flow, loop))]
    if packed:
        offsets, takeovers = _packed(dict(zip(buffers, requests, strict=True)), takeovers)
    else:
        offsets = _by_variable(buffers, requests)
    taken = {takeover.new: (takeover.old, takeover.open_shift) for takeover in takeovers}
    return {
        buffer: Placement(offset, size, first, stop - 1, rings.get(buffer), *taken.get(buffer, ()))
        for buffer, offset, (first, stop, size) in zip(buffers, offsets, requests, strict=True)
    }


def _packed(
    requests: Mapping[Buffer, Request], takeovers: Sequence[Takeover]
) -> tuple[list[int], list[Takeover]]:
    """The offsets, and the takeovers that were needed for them."""
    steps = max((stop for _, stop, _ in requests.values()), default=1)
    apart = np.array(live_bytes(requests.values(), steps), np.int64)
    live, loads = apart.copy(), {}
    for takeover in takeovers:
        (_, stop, old), (first, _, new) = requests[takeover.old], requests[takeover.new]
        loads[takeover] = apart[first:stop].max()
        live[first:stop] -= max(0, min(old, new - aligned(takeover.shift)))
    bound = int(live.max())
    if needed := [takeover for takeover in takeovers if loads[takeover] > bound]:
        chains = _chains(requests, needed)
        bases, height = pack_groups([list(chain.values()) for chain in chains], bound)
        if height < apart.max():
            offsets = {
                buffer: base + piece.offset
                for chain, base in zip(chains, bases, strict=True)
                for buffer, piece in chain.items()
            }
            return [offsets[buffer] for buffer in requests], needed
    return pack(requests.values(), ALIGNMENT), []


def _chains(
    requests: Mapping[Buffer, Request], takeovers: Sequence[Takeover]
) -> list[dict[Buffer, Piece]]:
    """Chains of buffers, each written over the one before. The last has the lowest offset."""
    chain_of = {buffer: {buffer: Piece(*request)} for buffer, request in requests.items()}
    chains = dict(chain_of)
    for takeover in reversed(takeovers):
        chain = chain_of[takeover.old] = chain_of[takeover.new]
        del chains[takeover.old]
        chain[takeover.old] = Piece(
            *requests[takeover.old], chain[takeover.new].offset + aligned(takeover.shift)
        )
    return list(chains.values())


def _by_variable(buffers: list[Buffer], requests: list[Request]) -> list[int]:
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
