"""What the arena holds part of the way through a run."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbpasses.debug.walk import Event, Scope
from nbpasses.ir import Array
from nbpasses.ops.control import FOR_EACH
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor


@dataclass(frozen=True)
class Snapshot:
    """A copy of the part `index` of a value, in its own axis order."""

    array: Array
    index: tuple[slice, ...]


class Progress:
    """How far each step has come, and so which rows of which values are in memory."""

    def __init__(self, scope: Scope) -> None:
        self.plan, self._scope, self.arena = scope.plan, scope, scope.arena
        #: The last kernel that ran, or the last `if` or `while` that ended.
        self.last: Event | None = None
        self._latest: dict[Step, Event] = {}

    def note(self, event: Event) -> None:
        self._latest[event.step] = event
        if event.step.node.op != FOR_EACH:
            self.last = event

    @property
    def written(self) -> list[tuple[int, int]]:
        """The ranges of the arena that the last firing wrote in."""
        event = self.last
        if event is None:
            return []
        ranges = []
        for tensor in (
            out for out in event.step.outputs if out.buffer.memory_space is MemorySpace.ARENA
        ):
            array, axis = event.scope.array(tensor), event.step.written_axis
            parts = [array]
            if event.rows is not None and axis is not None and tensor is event.step.output:
                slots = np.arange(*event.rows) % array.shape[axis]
                runs = np.split(slots, np.flatnonzero(np.diff(slots) < 0) + 1)
                parts = [array.swapaxes(0, axis)[run[0] : run[-1] + 1] for run in runs]
            for part in parts:
                low, high = np.lib.array_utils.byte_bounds(part)
                ranges.append((low - self.arena.ctypes.data, high - self.arena.ctypes.data))
        return ranges

    def tensor(self, name: str, nested: bool) -> Snapshot | None:
        """As much of the value as is in memory now. `nested` looks in the running plan first."""
        scopes = [self.last.scope, self._scope] if self.last and nested else [self._scope]
        for scope in scopes:
            tensor = scope.plan.tensors.get(name)
            if tensor is not None and (held := self._held(scope, tensor)) is not None:
                return held
        return None

    def _held(self, scope: Scope, tensor: Tensor) -> Snapshot | None:
        if tensor.buffer.memory_space is MemorySpace.HEAP:
            array = scope.made_by_numpy(tensor.buffer)
            return None if array is None else Snapshot(array.copy(), (slice(None),) * array.ndim)
        rows = self._rows_held(scope, tensor)
        if rows is None:
            return None
        array, index = scope.array(tensor), [slice(0, size) for size in tensor.shape]
        if rows:
            axis, begin, end = rows
            slots = np.arange(begin, end) + scope.first_slot(tensor)
            array, index[axis] = array.take(slots, axis, mode="wrap"), slice(begin, end)
        if scope is not self._scope and self.last and self.last.item is not None:
            whole = next((v.shape for v in self.plan.graph.values if v.name == tensor.name), None)
            is_left_over = any(scope.plan in plans[1:] for plans in self.plan.nested.values())
            for axis, (size, full) in enumerate(zip(tensor.shape, whole or (), strict=False)):
                if size != full:
                    start = int(full) - size if is_left_over else self.last.item * size
                    index[axis] = slice(start + index[axis].start, start + index[axis].stop)
        return Snapshot(np.array(array), tuple(index))

    def _reached(self, scope: Scope, step: Step) -> float:
        """The position that the step has written up to in this scope; infinite once it is done."""
        event, rows = self._latest.get(step), step.written_rows
        if event is None or event.scope is not scope:
            return 0
        if event.rows is None or event.rows[1] == step.rows:
            return np.inf
        return event.rows[1] * (rows.pitch if rows else 1)

    def _rows_held(self, scope: Scope, tensor: Tensor) -> tuple[int, ...] | None:
        """(axis, begin, end), or () for all of the tensor, or None for none of it."""
        plan, buffer = scope.plan, tensor.buffer
        if buffer.memory_space is MemorySpace.ARENA and not self._is_live(scope, buffer):
            return None
        end = min((self._reached(scope, writer) for writer in tensor.writers), default=np.inf)
        writes = [
            (step, out) for step in plan.steps for out in step.outputs if out.buffer is buffer
        ]
        after = max((plan.steps.index(writer) for writer in tensor.writers), default=-1)
        later = [s for s, out in writes if out.may_overlap(tensor) and plan.steps.index(s) > after]
        begin = max((self._reached(scope, step) for step in later), default=0)
        place = plan.placements.get(buffer)
        begin = max(begin, self._taken_over(scope, tensor))
        if (begin, end) == (0, np.inf) and not (place and place.ring):
            return ()
        writer, written = tensor.writers[0], tensor.writers[0].rows_in(buffer)
        begun = [step for step in (*tensor.writers, *later) if self._reached(scope, step)]
        spans = {rows and rows.span for rows in (written, *(step.written_rows for step in begun))}
        if not written or len(spans) > 1 or not (found := tensor.find_rows(written.span)):
            return None
        axis, rows = found
        if place and place.ring:
            if place.ring.length % rows.pitch:  # No step reads this view, and its rows wrap round.
                return None
            newest = min(rows.span, max(self._reached(scope, step) for step, _ in writes))
            begin = max(begin, newest - place.ring.length)
            if not place.ring.carried and (latest := self._latest.get(writer)) and latest.rows:
                is_fresh = latest.iteration == (self.last or latest).iteration
                begin = max(begin, written.at(latest.rows[0])) if is_fresh else end
        first = max(0, rows.reaching(int(min(begin, rows.span))))
        stop = min(tensor.shape[axis], rows.below(int(min(end, rows.span))))
        return (axis, first, stop) if first < stop else None

    def _taken_over(self, scope: Scope, tensor: Tensor) -> float:
        """The position up to which a loop's result has been written over the tensor's buffer."""
        plan, top = scope.plan, 0.0
        for step in plan.steps:
            heir = plan.placements.get(step.outputs[0].buffer) if step.outputs else None
            if heir and heir.takes_over is tensor.buffer:
                written = min(heir.size, self._reached(scope, step) * step.output.dtype.itemsize)
                top = max(top, heir.offset + written - plan.placements[tensor.buffer].offset)
        return float(np.ceil(top / tensor.dtype.itemsize))

    def _is_live(self, scope: Scope, buffer: Buffer) -> bool:
        plan = scope.plan
        if self.last is None:
            return False
        if self.last.scope is scope:
            now = self.last.index
        else:  # inside one of this plan's steps
            flat = self.plan.map.index_of
            now = sum(flat[step] <= flat[self.last.step] for step in plan.steps) - 1
        return plan.placements[buffer].first <= now <= plan.placements[buffer].last
