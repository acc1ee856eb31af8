"""Run a Program one command at a time, and report its progress in the plan's terms."""

from __future__ import annotations

import array
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Array
from nbpasses.plan.constants import as_weight
from nbpasses.plan.loops import Loop
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Buffer, Tensor
from nbpasses.program.commands import COMMAND_BYTES, FINISHED, NEXT_COMMAND, Launch, encoded
from nbpasses.program.layout import Layout
from nbpasses.program.program import View
from nbpasses.program.source_map import ParallelSlices, RegionEnd, RegionStart, StepEnd, Steps

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Executor
    from nbpasses.runtime.frame import Frame


class Scope:
    """One run of the plan or of a nested plan, and its tensors."""

    def __init__(self, layout: Layout, frame: Frame, heap: dict[Buffer, int]) -> None:
        self.plan, self._layout, self._heap = layout.plan, layout, heap
        self._frame = frame.snapshot()

    @property
    def arena(self) -> Array:
        owner, base, offset = self._layout.arena
        size = self.plan.arena_bytes
        return self._frame.array(View(owner, base, offset, (size,), (1,), np.dtype(np.uint8)))

    def array(self, tensor: Tensor) -> Array:
        """The tensor where it lies. A ring gives its slots along the axis of its rows."""
        if tensor.is_constant:  # The Program may have it only in packed form.
            return as_weight(tensor).array()
        return self._frame.array(self._layout.view(tensor))

    def first_slot(self, tensor: Tensor) -> int:
        """Where the tensor's row 0 is in what `array` gives, modulo its length."""
        return self._layout.view(tensor).first_slot

    def made_by_numpy(self, buffer: Buffer) -> Array | None:
        return self._frame.heap.get(self._heap[buffer])

    def forget_heap(self) -> None:
        """Drop what NumPy made in an earlier run of this plan."""
        for step in self.plan.steps if self._frame.heap else ():
            for tensor in step.outputs:
                self._frame.heap.pop(self._heap.get(tensor.buffer, -1), None)


@dataclass(frozen=True)
class Event:
    """A step has just run: for `rows` if it is in a loop of bands, on slice `item` of the batch."""

    scope: Scope
    index: int
    item: int | None
    #: The iteration of each `while` around the step, outermost first.
    while_iterations: tuple[int, ...]
    seconds: float = 0.0
    loop: Loop | None = None
    iteration: int = 0
    rows: tuple[int, int] | None = None

    @property
    def step(self) -> Step:
        return self.scope.plan.steps[self.index]

    @property
    def is_last_iteration(self) -> bool:
        return self.loop is None or self.iteration == self.loop.iterations - 1


class Walk:
    """Iterating runs the Program from its start, and stops after each step and each band.

    The interpreter carries out all control flow. Only launches are taken apart, into their steps,
    and batch-parallel slices are run one after another.
    """

    def __init__(self, executor: Executor, frame: Frame) -> None:
        self._executor, self._frame, self._map = executor, frame, executor.source_map
        self.scope = Scope(self._map.layout, frame, self._map.heap)

    def __iter__(self) -> Iterator[Event]:
        self._go_to(0)
        return self._events(self.scope, None, ())

    def _go_to(self, command: int) -> None:
        self._frame.context[NEXT_COMMAND] = self._executor.entry + command * COMMAND_BYTES

    def _events(self, scope: Scope, item: int | None, around: tuple[int, ...]) -> Iterator[Event]:
        """Up to the end of the region, the worker's slice or the Program."""
        executor, frame, entries = self._executor, self._frame, Counter[int]()
        while True:
            command = (frame.context[NEXT_COMMAND] - executor.entry) // COMMAND_BYTES
            mark = self._map.marks.get(command)
            if isinstance(mark, Steps):
                yield from self._steps(mark, scope, item, around)
                self._go_to(command + 1)
            elif isinstance(mark, ParallelSlices):
                first = frame.slot(mark.counter)
                for worker in range(min(mark.workers, mark.slices - first)):
                    frame.set_slot(mark.counter, first + worker)
                    frame.set_slot(mark.counter + 1, worker)
                    self._go_to(command + mark.distance)
                    yield from self._events(scope, item, around)
                frame.set_slot(mark.counter, first)
                self._go_to(command + 1)
            elif executor.resume(frame, 0) == FINISHED or isinstance(mark, RegionEnd):
                return
            elif isinstance(mark, RegionStart):
                inner = Scope(mark.layout, frame, self._map.heap)
                inner.forget_heap()
                is_while = scope.plan.steps[mark.step].node.op == "while"
                within = (*around, entries[mark.step]) if is_while else around
                entries[mark.step] += 1
                number = item if mark.counter is None else mark.first + frame.slot(mark.counter)
                yield from self._events(inner, number, within)
            elif isinstance(mark, StepEnd):
                yield Event(scope, mark.step, item, around)

    def _steps(
        self, mark: Steps, scope: Scope, item: int | None, around: tuple[int, ...]
    ) -> Iterator[Event]:
        loop, first = mark.loop, self._frame.slot(mark.counter)
        for iteration in range(first, min(first + mark.pace, loop.iterations if loop else 1)):
            for place, index in enumerate(mark.indices):
                rows = loop.window(index, iteration) if loop else None
                if rows is None or rows[0] < rows[1]:
                    seconds = self._run_step(mark.calls[place : place + 2], iteration)
                    yield Event(scope, index, item, around, seconds, loop, iteration, rows)

    def _run_step(self, calls: Sequence[int], iteration: int) -> float:
        executor, frame = self._executor, self._frame
        if not calls:
            number, start = executor.resume(frame, 0), time.perf_counter()
            executor.run_numpy_step(frame, number)
            return time.perf_counter() - start
        first_call, stop_call = (executor.words_address + offset for offset in calls)
        stop = iteration + 1
        launch = Launch(first_call, stop_call, first=iteration, stop=stop, iterations=stop)
        command = array.array("q", encoded(launch))
        frame.context[NEXT_COMMAND] = command.buffer_info()[0]
        start = time.perf_counter()
        executor.resume(frame, 0)
        return time.perf_counter() - start
