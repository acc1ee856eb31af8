"""Run a plan one step, or one band, at a time, and look into the real arena."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from nbpasses.debug.comparison import relative_error
from nbpasses.debug.expected import Expected
from nbpasses.debug.snapshots import Progress, Snapshot
from nbpasses.debug.walk import Event, Walk
from nbpasses.display import Displayed
from nbpasses.errors import InputError
from nbpasses.ir import Array, Graph
from nbpasses.ops.control import FOR_EACH
from nbpasses.plan.paths import OpPath
from nbpasses.plan.steps import Kernel

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Executor


class Firing(NamedTuple):
    """Step `step` of the plan's map has run: on `rows` of a band, on slice `item` of the batch.

    `iterations` has the iteration of each `while` around it, outermost first. All count from 0. An
    `if` or a `while` fires when it ends, after the steps inside it.
    """

    step: int
    rows: tuple[int, int] | None
    item: int | None
    iterations: tuple[int, ...] = ()


class Stepper(Displayed):
    """A move that fails, or is interrupted, leaves it where it was."""

    def __init__(self, executor: Executor, inputs: Sequence[Array]) -> None:
        self.plan = executor.plan
        self._executor = executor
        self._inputs = [array.copy() for array in inputs]
        self.compare_with(self.plan.graph)
        self.reset()

    def compare_with(self, reference: Graph) -> Self:
        """Name the graph that `check` interprets: the plan's own, as it was before the passes."""
        self._expected = Expected(reference, self._inputs)
        return self

    def reset(self) -> Self:
        self._frame = self._executor.start_alone(self._inputs)
        self.arena = self._frame.arena
        self.arena[:] = 0
        walk = Walk(self._executor, self._frame)
        self._events = iter(walk)
        #: The firings that have run.
        self.position = 0
        self.done = False
        self._progress = Progress(walk.scope)
        #: The position at which each step first fired, in each iteration and each slice.
        self._first_bands: dict[Firing, int] = {}
        return self

    @property
    def current(self) -> Firing | None:
        last = self._progress.last
        if last is None:
            return None
        return Firing(
            self.plan.map.index_of[last.step], last.rows, last.item, last.while_iterations
        )

    @property
    def region(self) -> OpPath:
        """The path of the loop body or branch that the last firing was in; () outside any."""
        return self.plan.map.steps[self.current.step].path[:-1] if self.current else ()

    @property
    def where(self) -> list[str]:
        """The last firing's slice, iterations and rows, in words. The first two count from 1."""
        if (firing := self.current) is None:
            return []
        pool, words = self.plan.map, []
        if firing.item is not None:
            begun = [step for step in self.plan.steps if pool.index_of[step] <= firing.step]
            words.append(f"slice {firing.item + 1} of {begun[-1].node.attrs['slices']}")
        around = [loop for loop in pool.loops if loop.first <= firing.step <= loop.last]
        # A `while` is the step just before its body.
        whiles = (pool.steps[loop.first - 1].name for loop in around if loop.kind == "while")
        words += [
            f"iteration {n + 1} of {name}"
            for n, name in zip(firing.iterations, whiles, strict=True)
        ]
        if firing.rows is not None:
            words.append(f"rows {firing.rows[0]} to {firing.rows[1] - 1}")
        return words

    def step(self, count: int = 1) -> Self:
        return self.seek(self.position + max(0, count))

    def back(self, count: int = 1) -> Self:
        return self.seek(self.position - count)

    def seek(self, position: float) -> Self:
        """The arena is overwritten as it goes, so going back is running again from the start."""
        return self._move(lambda: self.position >= position, restart=position < self.position)

    def step_op(self) -> Self:
        """To the first band of the next op. An op counts again in each iteration and each slice."""
        count = len(self._first_bands)
        return self._move(lambda: len(self._first_bands) > count)

    def back_op(self) -> Self:
        starts = [0, *self._first_bands.values()]
        return self.seek(starts[max(0, bisect.bisect_left(starts, self.position) - 1)])

    def run_to(self, op: str | int) -> Self:
        """Run until the op of this name, or the map's step of this index, has next run."""
        pool, start = self.plan.map, self.position
        named = (pool.step_of(step.path) for step in pool.steps if step.name == op)
        chosen = filter(None, named) if isinstance(op, str) else [pool.steps[op]]
        goals = {index for step in chosen for index in pool.repeats_of(step)}
        if not goals:
            raise InputError(f"no step of the plan is named `{op}`: a view or a fused op has none")

        def arrived() -> bool:
            return self.position > start and self.current is not None and self.current.step in goals

        return self._move(arrived)

    def _move(self, arrived: Callable[[], bool], restart: bool = False) -> Self:
        start = self.position
        try:
            if restart:
                self.reset()
            while not (self.done or arrived()):
                self._advance()
        except BaseException:  # The walk cannot be resumed, and a kernel may have half run.
            self.reset().seek(start)
            raise
        return self

    def _advance(self) -> None:
        event = next(self._events, None)
        self.done = event is None or self._is_final(event)
        if event is not None:
            self._progress.note(event)
            if event is self._progress.last and (firing := self.current):
                self.position += 1
                self._first_bands.setdefault(firing._replace(rows=None), self.position)
        if self.done:
            for rest in self._events:  # No kernel is left, only the end of a run over slices.
                self._progress.note(rest)

    def _is_final(self, event: Event) -> bool:
        if not event.is_last_iteration:
            return False
        last = self.plan.steps[-1]
        if last.node.op == FOR_EACH and last.kernel is Kernel.REGIONS:
            body = self.plan.nested[last][-1].steps
            return event.step in body[-1:] and event.item == last.node.attrs["slices"] - 1
        return event.step is last

    def finish(self) -> dict[str, Array]:
        self.seek(math.inf)
        return self._executor.results(self._frame)

    @property
    def written(self) -> list[tuple[int, int]]:
        """The ranges of the arena that the last firing wrote in."""
        return self._progress.written

    def tensor(self, name: str, *, in_region: bool = True) -> Snapshot | None:
        """As much of the value as is in memory now.

        A value of the loop or branch that is running hides one of the same name in the main graph,
        unless `in_region` is False.
        """
        return self._progress.tensor(name, nested=in_region or not self.region)

    def check(self, name: str) -> float:
        """The largest difference from the reference, over the reference's largest magnitude."""
        held, ours = self.tensor(name, in_region=False), self.plan.graph
        value = next((value for value in ours.values if value.name == name), None)
        if held is None or value is None:
            raise InputError(f"`{name}` is not a value of the main graph that is in memory now")
        # Passes keep the names of outputs, and of the values that they leave as they were.
        theirs = self._expected.graph
        twins = [theirs.outputs.get(key) for key, out in ours.outputs.items() if out is value]
        twins += [other for other in theirs.values if other.name == name]
        if (twin := next(filter(None, twins), None)) is None:
            raise InputError(f"a pass made `{name}`, so the reference has nothing to compare")
        expected = self._expected.of(twin)
        return relative_error(held.array, expected[held.index[: expected.ndim]])

    def __repr__(self) -> str:
        firing = self.current
        if firing is None:
            return f"<Stepper: at the start of {len(self.plan.map.steps)} steps>"
        step = self.plan.map.steps[firing.step]
        where = "".join(f", {words}" for words in self.where)
        state = "done" if self.done else f"{self.position} run"
        return f"<Stepper: {state}; last `{step.name}` ({step.label}){where}>"
