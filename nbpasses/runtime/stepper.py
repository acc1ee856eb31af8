"""Run a plan one step, or one band, at a time, and look into the real arena."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from nbpasses.display import Displayed
from nbpasses.errors import InputError
from nbpasses.ir import Array
from nbpasses.memory.steps import Kernel, Step
from nbpasses.memory.tensors import Buffer, Home, Tensor
from nbpasses.ops import evaluate_graph

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Event, Executor
    from nbpasses.runtime.frame import Frame

_POISON = 0xFF  # NaN as a float, -1 as an integer


def poisoned_run(executor: Executor, frame: Frame) -> None:
    """Any read of bytes that the plan calls dead then shows in the results."""
    frame.arena[:] = _POISON
    for event in executor.walk(frame):
        loop = event.executor.loop_of.get(event.index)
        last_turn = loop is None or event.turn == loop.turns - 1
        for place in event.executor.plan.placements.values():
            passing = place.ring is not None and not place.ring.carried
            if place.last == event.index and (last_turn or passing):
                event.frame.arena[place.offset : place.offset + place.size] = _POISON


class Firing(NamedTuple):
    """Step `step` of the plan's map has run: on `rows` of a band, on slice `item` of the batch."""

    step: int
    rows: tuple[int, int] | None
    item: int | None


@dataclass(frozen=True)
class Snapshot:
    """A copy of the part `index` of a value, in its own axis order."""

    array: Array
    index: tuple[slice, ...]


class Stepper(Displayed):
    def __init__(self, executor: Executor, inputs: Sequence[Array]) -> None:
        from nbpasses.runtime.machine import Machine

        self.plan = executor.plan
        self._executor, self._machine = executor, Machine(1)
        self._inputs = [array.copy() for array in inputs]
        self._expected: dict[str, Array] = {}
        self.reset()

    def reset(self) -> Self:
        self._frame = self._machine.start(self._executor, self._inputs)
        self.arena = self._frame.arena
        self.arena[:] = 0
        self._events = self._executor.walk(self._frame)
        #: The firings that have run.
        self.position = 0
        self.done = False
        self._last: Event | None = None
        self._latest: dict[Step, Event] = {}
        return self

    @property
    def current(self) -> Firing | None:
        last = self._last
        if last is None:
            return None
        return Firing(self.plan.map.index_of[last.step], last.rows, last.item)

    def step(self, count: int = 1) -> Self:
        goal = self.position + count
        while self.position < goal and not self.done:
            event = next(self._events, None)
            if event is not None:
                self._latest[event.step] = event
                if event.step.kernel is not Kernel.REGIONS:
                    self._last, self.position = event, self.position + 1
            self.done = event is None or self._is_final(event)
        return self

    def _is_final(self, event: Event) -> bool:
        ends_step = (
            event.rows is None or event.turn == event.executor.loop_of[event.index].turns - 1
        )
        return event.step is self.plan.steps[-1] and ends_step

    def back(self, count: int = 1) -> Self:
        """The arena is overwritten as it goes, so going back is running again from the start."""
        goal = self.position - count
        return self.reset().step(goal)

    def run_to(self, name: str) -> Self:
        """Run until the op of this name has next run."""
        steps = self.plan.map.steps
        if all(step.name != name for step in steps):
            raise InputError(
                f"no step of the plan is named `{name}`: a view or a fused op has none"
            )
        while not self.done:
            if (firing := self.step().current) and steps[firing.step].name == name:
                break
        return self

    def finish(self) -> dict[str, Array]:
        while not self.done:
            self.step()
        return self._executor.results(self._frame)

    @property
    def written(self) -> list[tuple[int, int]]:
        """The ranges of the arena that the last firing wrote in."""
        event = self._last
        if event is None:
            return []
        ranges = []
        for tensor in (own for own in event.step.outputs if own.buffer.home is Home.ARENA):
            array, axis = event.frame.array(tensor), event.step.written_axis
            parts = [array]
            if event.rows is not None and axis is not None:
                slots = np.arange(*event.rows) % array.shape[axis]
                runs = np.split(slots, np.flatnonzero(np.diff(slots) < 0) + 1)
                parts = [array.swapaxes(0, axis)[run[0] : run[-1] + 1] for run in runs]
            for part in parts:
                low, high = np.lib.array_utils.byte_bounds(part)
                ranges.append((low - self.arena.ctypes.data, high - self.arena.ctypes.data))
        return ranges

    def tensor(self, name: str) -> Snapshot | None:
        """As much of the value as is in memory now."""
        frames = [self._frame] if self._last is None else [self._last.frame, self._frame]
        for frame in frames:
            tensor = frame.binder.plan.tensors.get(name)
            if tensor is not None and (held := self._held(frame, tensor)) is not None:
                return held
        return None

    def _held(self, frame: Frame, tensor: Tensor) -> Snapshot | None:
        if tensor.buffer.home is Home.HEAP:
            array = frame.heap.get(tensor.buffer)
            return None if array is None else Snapshot(array.copy(), (slice(None),) * array.ndim)
        rows = self._rows_held(frame, tensor)
        if rows is None:
            return None
        array, index = frame.array(tensor), [slice(0, size) for size in tensor.shape]
        if rows:
            axis, begin, end = rows
            array, index[axis] = array.take(range(begin, end), axis, mode="wrap"), slice(begin, end)
        if frame is not self._frame and self._last and self._last.item is not None:
            whole = next((v.shape for v in self.plan.graph.values if v.name == tensor.name), None)
            for axis, (size, full) in enumerate(zip(tensor.shape, whole or (), strict=False)):
                if size != full:
                    start = self._last.item * size
                    index[axis] = slice(start + index[axis].start, start + index[axis].stop)
        return Snapshot(np.array(array), tuple(index))

    def _reached(self, frame: Frame, step: Step) -> float:
        """The rows that the step has made in this frame; infinite once it has made them all."""
        event = self._latest.get(step)
        if event is None or event.frame is not frame:
            return 0
        return np.inf if event.rows is None or event.rows[1] == step.rows else event.rows[1]

    def _rows_held(self, frame: Frame, tensor: Tensor) -> tuple[int, ...] | None:
        """(axis, begin, end), or () for all of the tensor, or None for none of it."""
        plan, buffer = frame.binder.plan, tensor.buffer
        if buffer.home is Home.ARENA and not self._is_live(frame, buffer):
            return None
        end = min((self._reached(frame, writer) for writer in tensor.writers), default=np.inf)
        writes = [
            (step, own) for step in plan.steps for own in step.outputs if own.buffer is buffer
        ]
        after = max((plan.steps.index(writer) for writer in tensor.writers), default=-1)
        later = [s for s, own in writes if own.may_overlap(tensor) and plan.steps.index(s) > after]
        begin = max((self._reached(frame, step) for step in later), default=0)
        place = plan.placements.get(buffer)
        if (begin, end) == (0, np.inf) and not (place and place.ring):
            return ()
        writer = tensor.writers[0]
        geometry = (
            None if writer.written_axis is None else writer.output.row_geometry(writer.written_axis)
        )
        axis = next(
            (a for a in range(len(tensor.shape)) if tensor.row_geometry(a) == geometry), None
        )
        if axis is None or geometry is None:
            return None
        end = min(end, geometry[0])
        if place and place.ring:
            newest = min(geometry[0], max(self._reached(frame, step) for step, _ in writes))
            begin = max(begin, newest - place.ring.rows)
            if not place.ring.carried and (latest := self._latest.get(writer)) and latest.rows:
                begin = (
                    max(begin, latest.rows[0])
                    if latest.turn == (self._last or latest).turn
                    else end
                )
        return (axis, int(begin), int(end)) if begin < end else None

    def _is_live(self, frame: Frame, buffer: Buffer) -> bool:
        plan = frame.binder.plan
        if self._last is None:
            return False
        if self._last.frame is frame:
            now = self._last.index
        else:  # inside one of this plan's steps
            flat = self.plan.map.index_of
            now = sum(flat[step] <= flat[self._last.step] for step in plan.steps) - 1
        return plan.placements[buffer].first <= now <= plan.placements[buffer].last

    def check(self, name: str) -> float:
        """The largest difference from the reference, over the reference's largest magnitude."""
        held, graph = self.tensor(name), self.plan.graph
        value = next((value for value in graph.values if value.name == name), None)
        if held is None or value is None:
            raise InputError(f"`{name}` is not a value of the main graph that is in memory now")
        if name not in self._expected:
            upto = graph.nodes[: graph.nodes.index(value.producer) + 1] if value.producer else []
            (result,) = evaluate_graph(graph.extract(upto, graph.inputs, [value]), self._inputs)
            self._expected = {name: result}
        expected = self._expected[name][held.index].astype(np.float64)
        with np.errstate(invalid="ignore"):
            difference = np.where(held.array == expected, 0, np.abs(held.array - expected))
        finite = np.abs(expected[np.isfinite(expected)])
        return float(difference.max(initial=0) / (finite.max(initial=0) or 1))

    def __repr__(self) -> str:
        firing = self.current
        if firing is None:
            return f"<Stepper: at the start of {len(self.plan.map.steps)} steps>"
        step = self.plan.map.steps[firing.step]
        where = "" if firing.rows is None else f", rows {firing.rows[0]} to {firing.rows[1]}"
        where += "" if firing.item is None else f", slice {firing.item}"
        state = "done" if self.done else f"{self.position} run"
        return f"<Stepper: {state}; last `{step.name}` ({step.label}){where}>"
