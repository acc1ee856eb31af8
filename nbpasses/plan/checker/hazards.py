"""Show that the reads which steps declare are safe, from the plan's bytes and bands.

Each row that is needed has been written, and has been neither overwritten in place, lapped in a
ring, nor given to another buffer.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from nbpasses.errors import PlanError
from nbpasses.ir import Array
from nbpasses.ir.sizes import is_open, smaller, surely_ascending, typical
from nbpasses.ops import Reach, overwritable
from nbpasses.plan.checker.rows import rows_needed
from nbpasses.plan.loops import Loop
from nbpasses.plan.overlaps import Overlaps
from nbpasses.plan.placement import ALIGNMENT
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Buffer, MemorySpace, Rows, Tensor


def check_hazards(plan: Plan) -> None:
    _Hazards(plan).run()


class _Hazards:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.position = {step: index for index, step in enumerate(plan.steps)}
        self.loop_of = {step: loop for loop in plan.loops for step in self._body(loop)}
        self.current: dict[Buffer, Overlaps[Step]] = defaultdict(Overlaps)
        self.overwriters: dict[tuple[Step, Buffer], list[tuple[Step, Tensor]]] = defaultdict(list)
        self.lifetimes: dict[Buffer, tuple[int, int]] = {}
        self.newest: dict[Buffer, Array] = {}
        self.sharing: set[Loop] = set()

    def _body(self, loop: Loop) -> list[Step]:
        return list(self.plan.steps[loop.first : loop.last + 1])

    def run(self) -> None:
        self._check_form()
        for loop in self.plan.loops:
            self._check_bands(loop)
        for step in self.plan.steps:
            for tensor in step.outputs:
                self._note_write(step, tensor)
        for step in self.plan.steps:
            for tensor, rows in zip(step.inputs, step.reaches, strict=True):
                self._check_access(step, tensor, rows)
                self._check_read(step, tensor, rows)
            for tensor, rows in _writes(step):
                self._check_access(step, tensor, rows, writes=True)
            if step.scratch is not None:
                self._touch(step.scratch, self.position[step], self.position[step])
        for tensor in self.plan.outputs:
            made = tensor.writers and all(writer in self.position for writer in tensor.writers)
            if not made and tensor.buffer.memory_space is MemorySpace.OUTPUT:
                raise PlanError(f"nothing writes the output `{tensor.name}`")
            for writer in tensor.writers:
                for step, _ in self.overwriters[writer, tensor.buffer]:
                    raise PlanError(f"`{step.node.name}` overwrites the output `{tensor.name}`")
        self._check_arena()

    def _bounds(self, step: Step) -> Array:
        loop = self.loop_of[step]
        return np.asarray(loop.bounds[self.position[step] - loop.first])

    def _check_form(self) -> None:
        plan, end = self.plan, 0
        for loop in sorted(plan.loops, key=lambda loop: loop.first):
            count = loop.last + 1 - loop.first
            if not end <= loop.first <= loop.last < len(plan.steps) or len(loop.bounds) != count:
                raise PlanError(f"the loop from step {loop.first} does not have steps of its own")
            end = loop.last + 1
        for index, step in enumerate(plan.steps):
            name = step.node.name
            if self.position[step] != index:
                raise PlanError(f"`{name}` is computed twice")
            is_copy = step.kernel is Kernel.COPY
            if len(step.reaches) != len(step.inputs) or (is_copy and len(step.buffers) != 2):
                raise PlanError(f"`{name}` does not have the operands that it declares")
            if step.scratch and step.scratch.memory_space is not MemorySpace.ARENA:
                raise PlanError(f"the scratch of `{name}` is not in the arena")
            for buffer in step.buffers:
                if buffer.memory_space is MemorySpace.ARENA and buffer not in plan.placements:
                    raise PlanError(f"`{name}` uses `{buffer.name}`, which has no place")

    def _check_bands(self, loop: Loop) -> None:
        for step in self._body(loop):
            bounds = self._bounds(step)
            if (
                step.axis is None
                or (bounds[0], bounds[-1]) != (0, typical(step.rows))
                or (np.diff(bounds) < 0).any()
            ):
                raise PlanError(f"the bands of `{step.node.name}` do not cover each row once")
            place = self.plan.placements.get(buffer := step.output.buffer)
            if place and place.ring and (rows := step.written_rows):
                self.newest[buffer] = np.maximum(
                    self.newest.get(buffer, 0), _positions(rows, bounds[:-1])
                )

    def _note_write(self, step: Step, tensor: Tensor) -> None:
        if tensor.buffer.memory_space in (MemorySpace.INPUT, MemorySpace.WEIGHT):
            raise PlanError(
                f"`{step.node.name}` writes to the {tensor.buffer.memory_space} "
                f"`{tensor.buffer.name}`"
            )
        current = self.current[tensor.buffer]
        for old, writer in current.meeting(tensor):
            self.overwriters[writer, old.buffer].append((step, tensor))
            if tensor.nbytes >= tensor.buffer.nbytes or _same_elements(old, tensor):
                current.remove(old, writer)
        current.add(tensor, step)

    def _touch(self, buffer: Buffer, first: int, last: int) -> None:
        old = self.lifetimes.get(buffer, (first, last))
        self.lifetimes[buffer] = (min(old[0], first), max(old[1], last))

    def _check_access(
        self, step: Step, tensor: Tensor, rows: Reach | None, writes: bool = False
    ) -> None:
        buffer, loop, at = tensor.buffer, self.loop_of.get(step), self.position[step]
        if buffer.memory_space is MemorySpace.HEAP:
            return
        low, high = tensor.footprint()
        if tensor.size and (low < 0 or high * tensor.dtype.itemsize > buffer.nbytes):
            raise PlanError(f"`{step.node.name}` reaches outside the buffer of `{tensor.name}`")
        if buffer.memory_space is not MemorySpace.ARENA:
            return
        ring = self.plan.placements[buffer].ring
        if ring is None:
            self._touch(buffer, *((loop.first, loop.last) if loop else (at, at)))
            return
        stored_rows = tensor.rows_along(rows.axis, ring.span) if rows else None
        if (
            not loop
            or not rows
            or not stored_rows
            or ring.length % stored_rows.pitch
            or buffer not in self.newest
        ):
            raise PlanError(f"`{step.node.name}` needs all of `{tensor.name}`, which is a ring")
        self._touch(buffer, at, at)
        bounds = self._bounds(step)
        oldest, stop = _positions(stored_rows, rows_needed(rows, bounds[:-1], bounds[1:]))
        if writes:
            self.newest[buffer] = np.maximum(self.newest[buffer], stop)
        if ((self.newest[buffer] - oldest > typical(ring.length)) & (oldest < stop)).any():
            raise PlanError(f"the ring of `{tensor.name}` laps rows that `{step.node.name}` uses")

    def _check_read(self, step: Step, tensor: Tensor, rows: Reach | None) -> None:
        name, buffer = step.node.name, tensor.buffer
        if not tensor.writers and buffer.memory_space in (MemorySpace.ARENA, MemorySpace.OUTPUT):
            raise PlanError(f"`{name}` reads `{tensor.name}`, which nothing writes")
        for writer in tensor.writers:
            made = [out for out in writer.outputs if out.buffer is buffer]
            if not made or self.position.get(writer, len(self.position)) >= self.position[step]:
                raise PlanError(
                    f"`{name}` reads `{tensor.name}` before `{writer.node.name}` writes it"
                )
            if self._share_loop(step, writer):
                low, high, bounds = self._window(step, tensor, rows, writer)
                if ((high > bounds[1:]) & (low < high)).any():
                    raise PlanError(
                        f"`{name}` reads rows of `{tensor.name}` "
                        f"before `{writer.node.name}` writes them"
                    )
                if (
                    (low < bounds[:-1]) & (low < high)
                ).any() and buffer.memory_space is MemorySpace.ARENA:
                    self._touch(buffer, self.loop_of[step].first, self.loop_of[step].last)
            for other, written in self.overwriters.get((writer, buffer), ()):
                if written.may_overlap(tensor) and not self._spares(
                    other, written, step, tensor, rows
                ):
                    raise PlanError(
                        f"`{other.node.name}` overwrites `{tensor.name}` "
                        f"before `{name}` has read it"
                    )

    def _share_loop(self, first: Step, second: Step) -> bool:
        return first in self.loop_of and self.loop_of[first] is self.loop_of.get(second)

    def _window(
        self, step: Step, tensor: Tensor, rows: Reach | None, writer: Step
    ) -> tuple[Array, Array, Array]:
        """In each iteration, the positions that `step` reads; and how far `writer` has come."""
        written = writer.rows_in(tensor.buffer)
        stored_rows = tensor.rows_along(rows.axis, written.span) if rows and written else None
        if rows is None or written is None or stored_rows is None:
            raise PlanError(
                f"`{step.node.name}` needs all of `{tensor.name}`, "
                f"but shares a loop with `{writer.node.name}`"
            )
        bounds = self._bounds(step)
        low, high = _positions(stored_rows, rows_needed(rows, bounds[:-1], bounds[1:]))
        return low, high, _positions(written, self._bounds(writer))

    def _spares(
        self, writer: Step, written: Tensor, step: Step, tensor: Tensor, rows: Reach | None
    ) -> bool:
        """Whether `writer` overwrites the rows of `tensor` only once `step` has read them."""
        if writer is step:
            allowed = [value.name for value in overwritable(step.node)]
            in_step = step.kernel is not Kernel.REFERENCE and (rows is None or rows.first is None)
            return in_step and tensor.name in allowed and _same_elements(tensor, written)
        if self.position[writer] < self.position[step]:
            return False
        if not self._share_loop(step, writer):
            return True
        low, high, bounds = self._window(step, tensor, rows, writer)
        return not ((bounds[:-1] > low) & (low < high)).any()

    def _check_arena(self) -> None:
        """Sweep through time, keeping the live buffers sorted by address."""
        live: list[tuple[int, int, int]] = []
        buffers = list(self.lifetimes)
        for _, starts, number in sorted(self._events(buffers)):
            place = self.plan.placements[buffer := buffers[number]]
            start, stop = place.offset, place.offset + place.size
            entry = (typical(start), typical(stop), number)
            at = bisect.bisect_left(live, entry)
            if not starts:
                del live[at]
                continue
            # Live buffers overlap in pairs at most, so one that reaches this far is close by.
            for *_, other in live[max(0, at - 2) : at + 2]:
                near = self.plan.placements[buffers[other]]
                is_below = surely_ascending(near.offset + near.size, start)
                if not (is_below or surely_ascending(stop, near.offset)):
                    self._check_sharing(buffer, buffers[other])
            live.insert(at, entry)

    def _check_sharing(self, new: Buffer, old: Buffer) -> None:
        """In each loop, one buffer may be written over another as that is used up."""
        steps, first, last = self.plan.steps, self.lifetimes[new][0], self.lifetimes[old][1]
        loop = self.loop_of.get(steps[first])
        is_only_pair = loop not in self.sharing
        if loop and last <= loop.last and is_only_pair and not self._overtakes(loop, new, old):
            self.sharing.add(loop)
            return
        raise PlanError(
            f"`{steps[first].node.name}` puts `{new.name}` over `{old.name}`, "
            f"which `{steps[last].node.name}` still needs"
        )

    def _overtakes(self, loop: Loop, new: Buffer, old: Buffer) -> bool:
        """Whether a write to `new` reaches a byte of `old` that is used then, or later."""
        places = self.plan.placements
        if places[new].ring or places[old].ring or self.lifetimes[old][0] >= loop.first:
            return True
        highest = np.full((loop.iterations, loop.last - loop.first + 1), -np.inf)
        lowest, uses = -highest, []
        for k, step in enumerate(self._body(loop)):
            if step.scratch in (new, old):
                return True
            for tensor, rows in (*zip(step.inputs, step.reaches, strict=True), *_writes(step)):
                if tensor.buffer in (old, new):
                    low, high, stored_rows = self._bytes_used(step, tensor, rows)
                    uses.append(stored_rows)
                    if tensor.buffer is old:
                        lowest[:, k] = np.minimum(lowest[:, k], low)
                    else:
                        highest[:, k] = np.maximum(highest[:, k], high)
        still_used = np.minimum.accumulate(lowest.ravel()[::-1])[::-1]
        ahead = int((highest.ravel() - still_used).max(initial=-typical(old.nbytes)))
        distance = places[old].offset - places[new].offset
        if not is_open(distance, old.nbytes, new.nbytes):
            return distance < ahead
        # Fewer rows use some of the same bytes, and rows of another length scale them all.
        if not (first := uses[0]) or not all(u and u.keeps_proportion_to(first) for u in uses):
            return True
        return distance < smaller(-(-ahead * first.pitch // typical(first.pitch)), new.nbytes)

    def _bytes_used(
        self, step: Step, tensor: Tensor, rows: Reach | None
    ) -> tuple[Array, Array, Rows | None]:
        """The range of its buffer that the step touches in each iteration; empty if it is idle."""
        size, bounds = tensor.dtype.itemsize, self._bounds(step)
        stored_rows = tensor.rows_along(rows.axis, tensor.buffer.nbytes // size) if rows else None
        low, high = (np.asarray(typical(end)) for end in tensor.footprint())
        if rows and stored_rows:
            low, high = _positions(stored_rows, rows_needed(rows, bounds[:-1], bounds[1:]))
        rests = (bounds[1:] == bounds[:-1]) | (low >= high)
        return (
            np.where(rests, np.inf, low * size),
            np.where(rests, -np.inf, high * size),
            stored_rows,
        )

    def _events(self, buffers: list[Buffer]) -> Iterator[tuple[int, bool, int]]:
        for number, buffer in enumerate(buffers):
            place, (first, last) = self.plan.placements[buffer], self.lifetimes[buffer]
            ring = place.ring
            needed = buffer.nbytes // ring.full_rows * ring.rows if ring else buffer.nbytes
            if place.offset < 0 or place.size < needed or first < place.first or last > place.last:
                raise PlanError(
                    f"`{buffer.name}` does not fit the place or the time that it is given"
                )
            if place.offset % ALIGNMENT:
                raise PlanError(f"`{buffer.name}` is not aligned to {ALIGNMENT} bytes")
            if place.size:
                yield first, True, number
                yield last + 1, False, number


def _positions(rows: Rows, table: ArrayLike) -> Array:
    """At the typical sizes: `ranges.py` extends what is shown from them."""
    return np.asarray((np.asarray(table) + typical(rows.first)) * typical(rows.pitch))


def _writes(step: Step) -> Iterator[tuple[Tensor, Reach | None]]:
    for number, tensor in enumerate(step.outputs):
        yield tensor, None if number or step.written_axis is None else Reach(step.written_axis)


def _same_elements(first: Tensor, second: Tensor) -> bool:
    return (first.offset, first.extents) == (second.offset, second.extents)
