"""Run a plan one step, or one band, at a time, and look into the real arena."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from nbpasses.display import Displayed
from nbpasses.errors import InputError
from nbpasses.ir import Array
from nbpasses.ops import evaluate_graph
from nbpasses.runtime.snapshots import Progress, Snapshot

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Event, Executor


class Firing(NamedTuple):
    """Step `step` of the plan's map has run: on `rows` of a band, on slice `item` of the batch."""

    step: int
    rows: tuple[int, int] | None
    item: int | None


class Stepper(Displayed):
    def __init__(self, executor: Executor, inputs: Sequence[Array]) -> None:
        from nbpasses.runtime.machine import Machine

        self.plan = executor.plan
        self._executor, self._machine = executor, Machine(1)
        self._inputs = [array.copy() for array in inputs]
        self._expected: dict[str, Array] = {}
        self.reset()

    def reset(self) -> Self:
        self._frame = self._machine.start(self._executor, self._inputs, self._machine.alone)
        self.arena = self._frame.arena
        self.arena[:] = 0
        self._events = self._executor.walk(self._frame)
        #: The firings that have run.
        self.position = 0
        self.done = False
        self._progress = Progress(self.plan, self._frame)
        return self

    @property
    def current(self) -> Firing | None:
        last = self._progress.last
        if last is None:
            return None
        return Firing(self.plan.map.index_of[last.step], last.rows, last.item)

    def step(self, count: int = 1) -> Self:
        goal = self.position + count
        while self.position < goal and not self.done:
            event = next(self._events, None)
            if event is not None:
                self._progress.note(event)
                self.position += event is self._progress.last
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
        return self._progress.written

    def tensor(self, name: str) -> Snapshot | None:
        """As much of the value as is in memory now."""
        return self._progress.tensor(name)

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
