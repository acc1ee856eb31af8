"""Move small steps that would end a loop of bands out of its way.

A position bias, or a gate made from a second input, is often computed just before its use, in the
middle of a block. It goes back to the nearest place where little is live, which is between blocks.
A copy into a returned array goes back as far as it can, since that frees its source.
"""

from collections import defaultdict

import numpy as np

from nbpasses.analysis.live_bytes import live_bytes
from nbpasses.ir import Array
from nbpasses.ir.sizes import typical_sizes
from nbpasses.plan.flow import STREAM
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Buffer, MemorySpace
from nbpasses.tuning.planner import LONGEST_LOOP, NEGLIGIBLE_SHARE


@typical_sizes()
def hoist_small_steps(steps: list[Step]) -> list[Step]:
    if not any(step.node.hints.get(STREAM) for step in steps):
        return steps
    crossing = _crossing(steps)
    movable = _movable(steps, NEGLIGIBLE_SHARE * crossing.max())
    # The first gap between steps that comes after each buffer's latest write, and its latest use.
    written: dict[Buffer, int] = {}
    used: dict[Buffer, int] = {}
    places: dict[Step, float] = {}
    for index, step in enumerate(steps):
        gap, places[step] = index + 1, index + 0.5
        returns = (
            step.kernel is Kernel.COPY and step.output.buffer.memory_space is MemorySpace.OUTPUT
        )
        if returns or step in movable:
            after = [written.get(tensor.buffer, 0) for tensor in step.inputs]
            # The parts of a returned array are each written once, and so wait for nothing else.
            after += [0 if returns else used.get(result.buffer, 0) for result in step.outputs]
            nearby = crossing[min(index, max(index - LONGEST_LOOP, *after)) : index + 1]
            gap = places[step] = max(after) if returns else index - int(nearby[::-1].argmin())
        for buffer in step.buffers:
            used[buffer] = max(gap, used.get(buffer, 0))
        for tensor in step.outputs:
            written[tensor.buffer] = max(gap, written.get(tensor.buffer, 0))
    return sorted(steps, key=places.__getitem__)


def _crossing(steps: list[Step]) -> Array:
    """The bytes that are live in the gap before each step."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for index, step in enumerate(steps):
        for buffer in step.buffers:
            spans[buffer] = (spans.get(buffer, (index,))[0], index)
    intervals = [
        (first + 1, last + 1, buffer.nbytes)
        for buffer, (first, last) in spans.items()
        if buffer.memory_space is MemorySpace.ARENA
    ]
    return np.array(live_bytes(intervals, len(steps) + 1))


def _movable(steps: list[Step], limit: float) -> set[Step]:
    """Small steps that are needed whole, and the small or constant ones that serve them."""
    constant = _constant_steps(steps)
    readers: dict[Step, list[Step]] = defaultdict(list)
    needed_whole: set[Step] = set()
    movable: set[Step] = set()
    for step in reversed(steps):
        buffers = [tensor.buffer for tensor in step.outputs]
        is_small = all(
            touched.nbytes <= limit
            for touched in step.buffers
            if touched.memory_space is MemorySpace.ARENA
        )
        only_serves = bool(readers[step]) and movable.issuperset(readers[step])
        in_the_way = step.rows < 2 or step in needed_whole
        is_plain = step.kernel is not Kernel.REGIONS and all(
            b.memory_space is MemorySpace.ARENA for b in buffers
        )
        if is_plain and (
            (is_small and in_the_way) or (only_serves and (is_small or step in constant))
        ):
            movable.add(step)
        for tensor, rows in zip(step.inputs, step.reaches, strict=True):
            for writer in tensor.writers:
                readers[writer].append(step)
            needed_whole.update(() if rows else tensor.writers)
    return movable


def _constant_steps(steps: list[Step]) -> set[Step]:
    """Those that follow from weights alone."""
    constant: set[Step] = set()
    for step in steps:
        if all(
            t.is_constant or (t.writers and constant.issuperset(t.writers)) for t in step.inputs
        ):
            constant.add(step)
    return constant
