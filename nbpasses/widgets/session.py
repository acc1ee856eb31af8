"""The state that panes share, and every way to change it."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from types import EllipsisType
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from nbpasses.collector import collecting_seldom
from nbpasses.debug.stepper import Stepper
from nbpasses.errors import Error, InputError, PassError
from nbpasses.ir import Array, Graph
from nbpasses.ir.verify import require_graph
from nbpasses.memory import Plan
from nbpasses.memory.budgets import Budgets
from nbpasses.ops import Shapes, with_shapes
from nbpasses.plan.paths import ops_by_path
from nbpasses.reference.feeds import Feeds, as_run, checked_inputs
from nbpasses.render.drawing.items import items_of
from nbpasses.render.page import Findings
from nbpasses.render.pool_map import writer_of
from nbpasses.rewrite import DfgPassManager, PassLike, PassResult
from nbpasses.rewrite.interface import Carry, with_state
from nbpasses.runtime.compiler import thread_count
from nbpasses.runtime.model import Model
from nbpasses.widgets.execution import PREPARING, Sample, Verdict, judge, with_carried
from nbpasses.widgets.outcome import Outcome, work_out
from nbpasses.widgets.pipeline import Pipeline
from nbpasses.widgets.state import Selection, State

T = TypeVar("T")
P = ParamSpec("P")
#: It works out its view of a state, and gives the function that shows that view.
Watcher = Callable[[State], Callable[[], None]]


def _locked(
    method: Callable[Concatenate["Session", P], T],
) -> Callable[Concatenate["Session", P], T]:
    @wraps(method)
    def in_turn(session: "Session", /, *arguments: P.args, **options: P.kwargs) -> T:
        with session.lock, collecting_seldom():
            return method(session, *arguments, **options)

    return in_turn


class Session:
    """Each change is a transaction: if it fails, or any pane cannot show it, nothing changes."""

    def __init__(
        self,
        graph: Graph,
        inputs: Feeds | None = None,
        *,
        shapes: Shapes | None = None,
        passes: Iterable[PassLike] | None = None,
        budget: int | str | None = None,
        total_budget: int | str | None = None,
        threads: int | None = None,
        carry: Carry | None = None,
    ) -> None:
        require_graph(graph)
        if carry is not None:
            graph = with_state(as_run(graph, {}), carry)
        graph = as_run(with_shapes(graph, shapes) if shapes else graph.copy(), inputs or {})
        self._given: dict[str, Array] = {}
        if inputs is not None:
            inputs = with_carried(graph, inputs)
            checked_inputs(graph, inputs)
            self._given = {value.name: np.asarray(inputs[value.name]) for value in graph.inputs}
            graph = with_shapes(graph, {name: fed.shape for name, fed in self._given.items()})
        self._sample: Sample | None = None
        #: Called with a few words before each piece of long work.
        self.say: Callable[[str], None] = lambda words: None
        self.watchers: list[Watcher] = []
        #: Held through each change: Jupyter may run the panes' actions beside a cell.
        self.lock = threading.RLock()
        pipeline, threads = Pipeline.of(passes), thread_count(threads)
        budgets = Budgets.parse(budget, total_budget)
        outcome = work_out(graph, pipeline.enabled, budgets, threads, carry, self.say)
        self.state = State(pipeline, outcome)

    def _commit(self, state: State) -> None:
        shows = [watcher(state) for watcher in self.watchers]
        self.state = state
        for show in shows:
            show()

    @_locked
    def _update(self, /, **changes: Any) -> None:
        self._commit(replace(self.state, **changes))

    # What the settings lead to.

    @property
    def outcome(self) -> Outcome:
        """With the user's passes as they are now."""
        self.catch_up()
        if self.state.stale:
            raise PassError(self.state.stale)
        return self.state.outcome

    @property
    def passes(self) -> DfgPassManager:
        """The passes that are on, in order, with their options."""
        return self.outcome.passes

    @property
    def result(self) -> PassResult:
        return self.outcome.result

    @property
    def plan(self) -> Plan:
        return self.outcome.require_plan()

    @property
    def model(self) -> Model:
        return self.outcome.model

    @property
    def code(self) -> str:
        """Python that compiles `graph` as the session does."""
        return self.outcome.code

    @_locked
    def findings(self) -> Findings:
        """What `report` writes."""
        outcome = self.outcome
        while outcome.unmeasured:
            self.say(f"Planning without {outcome.unmeasured[-1]}")
            outcome.measure_next()
        return outcome.findings

    # Settings.

    def pipeline(self) -> Pipeline:
        return self.state.pipeline.up_to_date()

    def toggle(self, name: str, enabled: bool | None = None) -> None:
        self.change(pipeline=self.pipeline().toggled(name, enabled))

    def move(self, name: str, position: int) -> None:
        self.change(pipeline=self.pipeline().moved(name, position))

    def configure(self, name: str, /, **options: Any) -> None:
        self.change(pipeline=self.pipeline().configured(name, **options))

    def set_shapes(self, shapes: Shapes) -> None:
        self.change(shapes=shapes)

    def set_budget(self, budget: int | str | None) -> None:
        self.change(budget=budget)

    def set_total_budget(self, total_budget: int | str | None) -> None:
        self.change(total_budget=total_budget)

    @_locked
    def change(
        self,
        *,
        shapes: Shapes | None = None,
        budget: int | str | EllipsisType | None = ...,
        total_budget: int | str | EllipsisType | None = ...,
        pipeline: Pipeline | None = None,
    ) -> None:
        """Change several settings at once, as when a larger shape needs a larger budget."""
        state, old = self.state, self.state.outcome
        pipeline = pipeline or self.pipeline()
        graph = old.graph if shapes is None else with_shapes(old.graph, shapes)
        budgets = Budgets.parse(
            old.budgets.arena if budget is ... else budget,
            old.budgets.total if total_budget is ... else total_budget,
        )
        settings = graph, pipeline.enabled, budgets
        if settings == (old.graph, old.entries, old.budgets):
            return self._update(pipeline=pipeline, stale="")
        outcome = work_out(*settings, old.threads, old.carry, self.say, old)
        selection = replace(state.selection, step=None, buffer=None)
        return self._commit(
            State(pipeline, outcome, "", old.plan, selection, state.shown_pass, state.original)
        )

    @_locked
    def catch_up(self) -> None:
        """List the passes that have been registered since, and run those that have been edited."""
        pipeline = self.pipeline()
        if pipeline != self.state.pipeline:
            try:
                self.change(pipeline=pipeline)
            except Exception as error:
                self._update(pipeline=pipeline, stale=describe(error))

    # What is looked at.

    def select(self, name: str) -> None:
        """Select an op, an input or an output by name; "" selects nothing."""
        self.choose(self._named(name) if name else Selection())

    def _named(self, name: str) -> Selection:
        for graph in self.state.graphs:
            if paths := [path for path in ops_by_path(graph) if path[-1] == name]:
                return Selection(min(paths, key=len))
        for item in items_of(self.state.graphs[0]):
            if item.name == name:
                return Selection(port=item.key)
        raise InputError(f"the graph has no op, input or output named `{name}`")

    def choose(self, selection: Selection) -> None:
        """An op may be chosen in a pass's diff. A step or a buffer is the plan's, and ends that."""
        in_diff = selection and selection.step is None
        self._update(selection=selection, shown_pass=self.state.shown_pass if in_diff else "")

    @_locked
    def select_step(self, index: int) -> None:
        self.choose(Selection.of(_entry(self.plan.map.steps, index, "step")))

    @_locked
    def select_buffer(self, index: int) -> None:
        """Select a buffer of the plan's map, and the step that first writes it."""
        pool = self.plan.map
        self.choose(Selection.of(writer_of(pool, _entry(pool.buffers, index, "buffer")), index))

    def show_pass(self, name: str) -> None:
        """Show what a pass did; "" goes back to the graph."""
        self.catch_up()
        self._update(selection=Selection(), shown_pass=name and self.state.pipeline[name].name)

    def show_original(self, original: bool) -> None:
        self._update(original=original)

    # Running.

    def _prepared(self) -> tuple[Model, Sample]:
        """What was run on inputs that have since changed is dropped."""
        self.say(PREPARING)
        model, graph = self.model, self.state.outcome.graph
        if self._sample is None or not self._sample.is_current(graph, self._given):
            self._sample = Sample(graph, self._given)
            if self.state.verdict or self.state.stepper:
                self._update(verdict=None, stepper=None)
        return model, self._sample

    @_locked
    def run(self) -> Verdict:
        """Run the plan, and compare its outputs with the reference's, which has no passes."""
        verdict = judge(*self._prepared(), self.say)
        self._update(verdict=verdict)
        return verdict

    @_locked
    def profile(self) -> None:
        """Time each step, for the graph's colours."""
        model, sample = self._prepared()
        feeds, held = sample.start()
        self._update(profile=self.state.profile or model.profile(feeds, state=held), original=False)

    def _stepper(self) -> Stepper:
        """One that is under way keeps its inputs."""
        self.catch_up()
        if self.state.stepper and self.state.stepper.position:
            return self.state.stepper
        model, sample = self._prepared()
        feeds, held = sample.start()
        return self.state.stepper or model.stepper(feeds, state=held).compare_with(sample.graph)

    @contextmanager
    def stepping(self) -> Iterator[Stepper]:
        """Move the stepper inside this block; the panes then follow it."""
        with self.lock:
            stepper = self._stepper()
            start = stepper.position
            try:
                yield stepper
                firing, steps = stepper.current, stepper.plan.map.steps
                selection = Selection.of(steps[firing.step]) if firing else Selection()
                self._update(stepper=stepper, selection=selection, shown_pass="")
            except BaseException:
                stepper.seek(start)
                raise

    def step(self, count: int = 1) -> None:
        """Forwards, or back if `count` is negative."""
        with self.stepping() as stepper:
            stepper.seek(stepper.position + count)

    def step_op(self, direction: int = 1) -> None:
        """To the next op, or for -1 to the one before, in each iteration and each slice."""
        with self.stepping() as stepper:
            (stepper.step_op if direction > 0 else stepper.back_op)()

    @_locked
    def run_to_selected(self) -> None:
        """To the next time that the selected step runs; after its last time, to its first."""
        self.catch_up()
        if (goal := self.state.selected_step) is None:
            raise InputError("select an op that is a step of the plan, in the graph or the map")
        with self.stepping() as stepper:
            goals = stepper.plan.map.repeats_of(goal)

            def arrives() -> bool:
                start, firing = stepper.position, stepper.run_to(goal.index).current
                return stepper.position > start and firing is not None and firing.step in goals

            if not (arrives() or (stepper.reset() and arrives())):
                raise InputError(
                    f"`{goal.name}` does not run on these inputs: they skip its branch or loop"
                )


def describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _entry(entries: Sequence[T], index: int, noun: str) -> T:
    if index not in range(len(entries)):
        raise InputError(f"the plan has no {noun} {index!r}: it has {len(entries):,}, from 0")
    return entries[index]
