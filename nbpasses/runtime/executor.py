"""Run a plan: compiled calls in stretches, with Python only between them."""

from __future__ import annotations

import itertools
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from nbpasses.ir import Array
from nbpasses.kernels.arrays import address_of, aligned_empty
from nbpasses.kernels.binding import BINDINGS, Call
from nbpasses.kernels.emit.records import word_count, words
from nbpasses.memory import Plan
from nbpasses.ops.batch import batch_items, batch_slices
from nbpasses.ops.control import FOR_EACH
from nbpasses.plan.loops import Loop
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Buffer, Home, Tensor
from nbpasses.program.binder import Binder, Constants
from nbpasses.program.dispatch import CallArgs, Stretch, lead, serve
from nbpasses.program.jit import compile_all, compiled
from nbpasses.runtime.abreast import Abreast
from nbpasses.runtime.crew import Crew
from nbpasses.runtime.frame import Frame
from nbpasses.runtime.python_steps import StagedFrame, run_in_python

# Python looks for an interrupt after about this long.
_STRETCH_SECONDS = 0.05
# Waking another thread costs the caller about this long.
_WAKING_SECONDS = 20e-6
# Stores that straddle cache lines are slow, but aligning an array takes half a microsecond.
_ALIGNED_BYTES = 32 * 1024
# The address of a stretch of calls, or a step that runs in Python, with its rows if in a loop.
_Action = int | tuple[Step, tuple[int, int] | None]


@dataclass(frozen=True)
class Event:
    """A step has just run: for `rows` if it is in a loop of bands, on slice `item` of the batch."""

    executor: Executor
    frame: Frame
    index: int
    rows: tuple[int, int] | None = None
    item: int | None = None
    turn: int = 0
    seconds: float = 0.0
    #: The turn of each `while` around the step, outermost first.
    turns: tuple[int, ...] = ()

    @property
    def step(self) -> Step:
        return self.executor.plan.steps[self.index]


def _output_maker(tensor: Tensor) -> Callable[[], Array | None]:
    if tensor.buffer.home is Home.HEAP:
        return lambda: None
    empty = aligned_empty if tensor.buffer.nbytes >= _ALIGNED_BYTES else np.empty
    return partial(empty, tensor.shape, tensor.dtype)


def _last_needs(plan: Plan) -> dict[Step, list[Buffer]]:
    """The arrays outside the arena that can be dropped after each step."""
    last = {own: step for step in plan.steps for own in step.buffers if own.home is Home.HEAP}
    for tensor in plan.outputs:
        last.pop(tensor.buffer, None)
    needs: dict[Step, list[Buffer]] = {}
    for buffer, step in last.items():
        needs.setdefault(step, []).append(buffer)
    return needs


class Executor:
    def __init__(self, plan: Plan, constants: Constants) -> None:
        self.plan, self.binder = plan, Binder(plan, constants)
        self.loop_of = {i: loop for loop in plan.loops for i in range(loop.first, loop.last + 1)}
        calls = [
            list(BINDINGS[step.kernel](self.binder, step)) if step.kernel in BINDINGS else []
            for step in plan.steps
        ]
        variants = [call.variant for own in calls for call in own]
        compile_all([(lead,), *[(serve,)] * (plan.threads > 1), *variants])
        self._lead = compiled((lead,)).ctypes
        self._seconds = self.binder.sharing.seconds
        table = self.binder.hold(np.array(list(self._call_rows(calls)), np.int64))
        size = 8 * word_count(CallArgs)
        self._first_call = list(
            itertools.accumulate((len(own) * size for own in calls), initial=table)
        )
        self._program = list(self._stretches())
        #: Whether a run would be over before another thread could help.
        self.is_brief = all(calls) and sum(self._seconds) < _WAKING_SECONDS
        self.has_later_stage = plan.has_later_stage
        self._output_makers = [_output_maker(tensor) for tensor in plan.outputs]
        self._output_places = list(enumerate(plan.graph.outputs, len(plan.inputs)))
        self._last_needs = _last_needs(plan)
        self._nested = {
            step: [Executor(child, constants) for child in children]
            for step, children in plan.nested.items()
        }
        self._abreast = {
            step: Abreast(self.binder, cast("list[int]", body._program), step.lanes)
            for step, (body, *_) in self._nested.items()
            if step.lanes > 1
        }
        for step in plan.steps:
            for tensor in step.inputs:
                if step.kernel not in BINDINGS and tensor.is_constant:
                    self.binder.constant(tensor.buffer)

    def _call_rows(self, calls: Sequence[Sequence[Call]]) -> Iterator[CallArgs]:
        hold = self.binder.hold
        everything = hold(np.array([0, 1 << 60], np.int64))
        for index, own in enumerate(calls):
            loop = self.loop_of.get(index)
            bounds = (
                hold(np.ascontiguousarray(loop.bounds[index - loop.first])) if loop else everything
            )
            for call in own:
                yield CallArgs(
                    compiled(call.variant).address,
                    hold(np.array(words(call.args), np.int64)),
                    bounds,
                    call.row_step,
                    call.first_row,
                    call.rows,
                    call.columns,
                    call.channels,
                    call.split,
                    call.unit,
                    self.binder.sharing.parts(self.plan.steps[index]),
                )

    def _stretch(self, first: int, last: int, first_turn: int = 0, stop_turn: int = 1) -> Array:
        calls = self._first_call[first], self._first_call[last + 1]
        return np.array(Stretch(*calls, first_turn, stop_turn), np.int64)

    def _stretches(self) -> Iterator[_Action]:
        steps, hold, first = self.plan.steps, self.binder.hold, 0
        while first < len(steps):
            last = first
            if loop := self.loop_of.get(first):
                last = loop.last
                yield from self._turns(loop)
            elif steps[first].kernel in BINDINGS:
                seconds = self._seconds[first]
                while seconds < _STRETCH_SECONDS and self._is_whole_call(last + 1):
                    last += 1
                    seconds += self._seconds[last]
                yield hold(self._stretch(first, last))
            else:
                yield steps[first], None
            first = last + 1

    def _turns(self, loop: Loop) -> Iterator[_Action]:
        steps, hold, body = self.plan.steps, self.binder.hold, range(loop.first, loop.last + 1)
        in_python = [index for index in body if steps[index].kernel not in BINDINGS]
        turns_in_time = int(loop.turns * _STRETCH_SECONDS / sum(self._seconds[i] for i in body))
        pace = 1 if in_python else max(1, turns_in_time)
        for turn in range(0, loop.turns, pace):
            for after, stop in itertools.pairwise([loop.first - 1, *in_python, loop.last + 1]):
                if after + 1 < stop:
                    yield hold(
                        self._stretch(after + 1, stop - 1, turn, min(loop.turns, turn + pace))
                    )
                if stop in body:
                    yield steps[stop], loop.window(stop, turn)

    def _is_whole_call(self, index: int) -> bool:
        steps = self.plan.steps
        return index < len(steps) and steps[index].kernel in BINDINGS and index not in self.loop_of

    def start(self, crew: Crew, arena: Array, inputs: Sequence[Array]) -> StagedFrame:
        """A frame with new arrays for the results."""
        ends = [*inputs, *map(operator.call, self._output_makers)]
        return StagedFrame(self.binder, crew, arena, ends)

    def results(self, frame: Frame) -> dict[str, Array]:
        results = {}
        for place, name in self._output_places:
            if (array := frame.ends[place]) is None:
                tensor = self.plan.outputs[place - len(self.plan.inputs)]
                array = np.array(frame.array(tensor), order="C")
            results[name] = array
        return results

    def run(self, frame: Frame) -> None:
        for action in self._program:
            if isinstance(action, int):
                self._run_calls(action, frame)
                continue
            step, rows = action
            if step.lanes > 1:
                self._run_abreast(step, frame)
            elif step.kernel is Kernel.REGIONS:
                for executor, inner, _ in self._regions(step, frame):
                    executor.run(inner)
            else:
                run_in_python(step, frame, rows)
                for buffer in self._last_needs.get(step, ()):
                    del frame.heap[buffer]

    def _run_abreast(self, step: Step, frame: Frame) -> None:
        slices = self._regions(step, frame)
        while frames := [inner for _, inner, _ in itertools.islice(slices, step.lanes)]:
            try:
                self._lead(self._abreast[step].stretch(frames), frame.team_address)
            finally:
                frames[0].binder.raise_faults()

    def _run_calls(self, stretch: int, frame: Frame) -> None:
        try:
            self._lead(stretch, frame.team_address)
        finally:  # Also after an interrupt, so that no fault is left for the next run.
            self.binder.raise_faults()

    def walk(
        self, frame: Frame, item: int | None = None, turns: tuple[int, ...] = ()
    ) -> Iterator[Event]:
        """Run as `run` does, stopping after each step and each band."""
        for index, step in enumerate(self.plan.steps):
            if loop := self.loop_of.get(index):
                bands = range(loop.turns if index == loop.first else 0)
                for turn, own in itertools.product(bands, range(loop.first, loop.last + 1)):
                    begin, end = loop.window(own, turn)
                    if begin < end:
                        seconds = self._fire(frame, own, turn)
                        yield Event(self, frame, own, (begin, end), item, turn, seconds, turns)
            elif step.kernel is Kernel.REGIONS:
                for turn, (executor, inner, number) in enumerate(self._regions(step, frame)):
                    within = (*turns, turn) if step.node.op == "while" else turns
                    yield from executor.walk(inner, item if number is None else number, within)
                yield Event(self, frame, index, None, item, turns=turns)
            else:
                yield Event(self, frame, index, None, item, 0, self._fire(frame, index, 0), turns)

    def _fire(self, frame: Frame, index: int, turn: int) -> float:
        step, stretch = self.plan.steps[index], self._stretch(index, index, turn, turn + 1)
        address, start = address_of(stretch), time.perf_counter()
        if step.kernel in BINDINGS:
            self._run_calls(address, frame)
        else:
            loop = self.loop_of.get(index)
            run_in_python(step, frame, loop.window(index, turn) if loop else None)
        return time.perf_counter() - start

    def _regions(self, step: Step, frame: Frame) -> Iterator[tuple[Executor, Frame, int | None]]:
        """Each run of a nested plan that the step calls for; each lane runs its own in turn."""
        assert step.scratch is not None
        place, executors = self.plan.placements[step.scratch], self._nested[step]
        arenas = frame.arena[place.offset : place.offset + place.size].reshape(
            step.lanes, place.size // step.lanes
        )
        crews = [Crew(1) for _ in arenas] if step.lanes > 1 else [frame.crew]
        inputs, outputs = ([frame.array(t) for t in own] for own in (step.inputs, step.outputs))

        def nested(
            region: int, arguments: list[Array], results: list[Array], lane: int = 0
        ) -> tuple[Executor, Frame]:
            executor = executors[region]
            return executor, Frame(executor.binder, crews[lane], arenas[lane], arguments + results)

        if step.node.op == FOR_EACH:
            items, cut = batch_items(**step.node.attrs), step.node.attrs["cut"]
            for number, (region, taken) in enumerate(batch_slices(**step.node.attrs)):
                parts = [
                    array.reshape(items, -1)[taken] if own else array
                    for array, own in zip(
                        inputs + outputs, (*cut, *[True] * len(outputs)), strict=True
                    )
                ]
                ends = parts[: len(inputs)], parts[len(inputs) :]
                yield *nested(region, *ends, number % step.lanes), number
        elif step.node.op == "if":
            yield *nested(0 if inputs[0].item() else 1, inputs[1:], outputs), None
        else:
            carried = len(step.node.outputs)
            state, following, latest = outputs[:carried], outputs[carried:], inputs
            while True:
                for array, value in zip(state, latest[1:], strict=False):
                    array[...] = value
                if not latest[0].item():
                    break
                yield *nested(0, state + inputs[1 + carried :], following), None
                latest = following
