"""A compiled model: what users call to run one, and to look into it."""

from __future__ import annotations

import copy
import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbpasses.debug.poison import poisoned_run
from nbpasses.debug.profile import Profile, Row, profile_rows
from nbpasses.debug.stepper import Stepper
from nbpasses.display import Displayed, with_gaps
from nbpasses.errors import InputError, ShapeError
from nbpasses.ir import Array, Graph
from nbpasses.memory import Plan, check_plan
from nbpasses.ops import Shapes
from nbpasses.ops.carried import carried_by
from nbpasses.plan.footprint import Footprint
from nbpasses.reference.feeds import (
    Feeds,
    as_run,
    checked_inputs,
    out_of_memory,
)
from nbpasses.rewrite.interface import Carry, Outputs, with_outputs, with_state
from nbpasses.runtime.compiler import Compiler, Passes
from nbpasses.runtime.destinations import Destinations, Out
from nbpasses.runtime.plans import Plans
from nbpasses.runtime.size_limits import UpTo
from nbpasses.runtime.stages import Rest
from nbpasses.runtime.state import Advance, State

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Executor
    from nbpasses.runtime.frame import Frame
    from nbpasses.runtime.thread_pool import ThreadPool

_MODELS: weakref.WeakSet[Model] = weakref.WeakSet()


@dataclass(slots=True)
class _Visit:
    """One stage of one run."""

    executor: Executor
    inputs: Sequence[Array]
    destinations: Destinations | None = None


class _Manner(Enum):
    PLAIN = auto()
    POISONED = auto()
    #: A run that finds the later stages for the stepper or the profiler.
    FOR_STEPPING = auto()


class Model(Displayed):
    """Runs take turns, so any number of Python threads may call one model."""

    def __init__(self, compiler: Compiler, plan: Plan | None = None) -> None:
        self._plans = Plans(compiler, plan)
        self._later_stages: list[Executor] = []
        self._carried = carried_by(compiler.graph)
        self._lock = threading.RLock()
        _MODELS.add(self)

    @classmethod
    def from_plan(cls, plan: Plan) -> Model:
        check_plan(plan)
        return cls(Compiler(plan.graph, [], plan.arena_bytes, plan.threads, later_stages=0), plan)

    @property
    def graph(self) -> Graph:
        """The graph that was compiled, less the passes that wait for shapes."""
        return self._plans.compiler.graph

    @property
    def threads(self) -> int:
        return self._plans.compiler.threads

    @property
    def is_planned(self) -> bool:
        """False until a graph with unknown dimensions has met its first shapes."""
        return self._plans.first.has_plan

    @property
    def plan(self) -> Plan:
        """With unknown dimensions, the plan for the shapes that were last run or asked for."""
        with self._lock:
            return self._plans.first.plan or self.plan_for({})

    @property
    def footprint(self) -> Footprint:
        """That of all the plans that it keeps: at the largest sizes seen, or those of `up_to`."""
        with self._lock:
            if not self.is_planned:
                self.plan_for({})
            return self._plans.footprint

    @property
    def later_plans(self) -> list[Plan]:
        """The plans of the stages that followed `plan` in the last run."""
        with self._lock:
            return [executor.plan for executor in self._later_stages]

    def plan_for(self, shapes: Shapes) -> Plan:
        with self._lock:
            plan, self._later_stages = self._plans.plan_for(shapes), []
            return plan

    def _begin(self, feeds: Feeds, out: Out | None, state: State | None, stepwise: bool) -> _Visit:
        """The first stage of a run."""
        if out is None and state is None and not self._carried:
            return self._prepare(feeds, stepwise)
        advance = Advance(state, self._carried) if state is not None or self._carried else None
        try:
            visit = self._prepare(feeds, stepwise, advance)
        except ShapeError as error:
            if advance and (note := advance.describe()):
                error.add_note(note)
            raise
        visit.destinations = Destinations(out, self.graph.outputs, visit.inputs, advance)
        return visit

    def _start(self, visit: _Visit, pool: ThreadPool) -> Frame:
        place = visit.destinations.place if visit.destinations else None
        return self._plans.machine.start(visit.executor, visit.inputs, pool, place)

    def _prepare(self, feeds: Feeds, stepwise: bool, advance: Advance | None = None) -> _Visit:
        if (plans := self._plans).original.has_variants:
            plans.select_translation(feeds)
        inputs = (advance.inputs if advance else checked_inputs)(plans.compiler.graph, feeds)
        return _Visit(plans.for_inputs(inputs, stepwise), inputs)

    def _run(self, visits: list[_Visit], pool: ThreadPool, manner: _Manner) -> dict[str, Array]:
        """The last of `visits`, and the stages after it, which are added to them."""
        executor, frame = visits[-1].executor, self._start(visits[-1], pool)
        if executor.has_later_stage:
            frame.later = partial(self._run_later, visits, pool, manner)
        if manner is _Manner.POISONED:
            poisoned_run(executor, frame)
        else:
            executor.run(frame)
        return executor.results(frame)

    def _run_later(
        self,
        visits: list[_Visit],
        pool: ThreadPool,
        manner: _Manner,
        rest: Rest,
        inputs: list[Array],
    ) -> list[Array]:
        earlier = [visit.executor for visit in visits]
        executor = self._plans.for_stage(rest, inputs, earlier, manner is not _Manner.PLAIN)
        visits.append(_Visit(executor, inputs))
        self._later_stages.append(executor)
        return list(self._run(visits, pool, manner).values())

    def _run_all(self, visits: list[_Visit], manner: _Manner) -> dict[str, Array]:
        alone = visits[0].executor.is_brief and manner is not _Manner.POISONED
        pool = self._plans.machine.alone if alone else self._plans.machine.pool
        self._later_stages = []
        try:
            pool.start()
            return self._run(visits, pool, manner)
        except MemoryError as error:
            raise out_of_memory(visits[-1].executor.plan.graph, error) from None
        finally:
            pool.stop()

    def _visits(self, first: _Visit) -> list[_Visit]:
        """Each stage with its inputs, which only a run can tell."""
        visits = [first]
        if first.executor.has_later_stage:
            self._run_all(visits, _Manner.FOR_STEPPING)
        return visits

    def new_state(self, initial: Feeds | None = None) -> State:
        """Empty caches and zeros for one stream, but for the carried inputs in `initial`."""
        return State.of(self.graph, initial)

    def run(
        self,
        feeds: Feeds,
        *,
        out: Out | None = None,
        state: State | None = None,
        poison: bool = False,
    ) -> dict[str, Array]:
        """The outputs by name: in the arrays that `out` gives, and otherwise in new ones.

        `state` supplies the carried inputs, and takes their outputs if the run succeeds.
        `poison` fills dead bytes with NaN after each step.
        """
        with self._lock:
            visit = self._begin(feeds, out, state, stepwise=poison)
            results = self._run_all([visit], _Manner.POISONED if poison else _Manner.PLAIN)
            return visit.destinations.finish(results) if visit.destinations else results

    def stepper(self, feeds: Feeds, stage: int = 0, *, state: State | None = None) -> Stepper:
        """Run one step at a time, in an arena of its own. Stages before `stage` are run first."""
        with self._lock:
            # The stepper may outlive the rows that the state has now.
            first = self._begin(feeds, None, copy.copy(state), stepwise=True)
            visits = self._visits(first) if stage else [first]
            if stage not in range(len(visits)):
                raise InputError(f"the last stage of this run is {len(visits) - 1}, not {stage!r}")
            try:
                stepper = Stepper(visits[stage].executor, visits[stage].inputs)
            except MemoryError as error:
                raise out_of_memory(visits[stage].executor.plan.graph, error) from None
            return stepper if stage else stepper.compare_with(self._plans.compiler.source)

    def profile(self, feeds: Feeds, runs: int = 3, *, state: State | None = None) -> Profile:
        """The time of each step, of later stages too: the least over `runs` runs."""
        with self._lock:
            visits = self._visits(self._begin(feeds, None, state, stepwise=True))
            rows: list[Row] = []
            results: list[Array] = []
            pool = self._plans.machine.pool
            try:
                pool.start()
                # Last first: each stage is handed the next one's results, and timed without it.
                for visit in reversed(visits):
                    frame = self._start(visit, pool)
                    frame.later = lambda rest, inputs: results
                    rows[:0] = profile_rows(visit.executor, frame, runs)
                    results[:] = visit.executor.results(frame).values()
            except MemoryError as error:
                raise out_of_memory(visit.executor.plan.graph, error) from None
            finally:
                pool.stop()
            return Profile(visits[0].executor.plan, rows)

    def export(self, folder: str | os.PathLike[str], target: str | None = None) -> Path:
        """Write a shared library, a C header and example, the weights, and a Python package.

        `target`: None for this CPU, "x86-64-v3", "aarch64-linux" or "armv8.0-linux".
        """
        from nbpasses.runtime.export import export

        with self._lock:
            return export(self._plans, folder, target)

    def __reduce__(self) -> tuple[type[Model], tuple[Any, ...]]:
        return Model, (self._plans.original,)

    def __repr__(self) -> str:
        if not self.is_planned:
            text = f"<Model {self.graph.name}: planned for each input shape when it is first seen>"
            return with_gaps(text, self.graph)
        return repr(self.plan).replace("Plan", f"Model {self.graph.name}", 1)


def _unlock_after_fork() -> None:
    """The thread that held a model's lock does not exist in the child."""
    for model in _MODELS:
        model._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_after_fork)


def compile(
    graph: Graph,
    passes: Passes = None,
    budget: float | str | None = None,
    threads: int | None = None,
    *,
    total_budget: float | str | None = None,
    up_to: UpTo | None = None,
    carry: Carry | None = None,
    cache: str | None = None,
    outputs: Outputs | None = None,
) -> Model:
    """Apply passes to a copy of the graph and plan its memory.

    `passes`: None for the default pipeline, `[]` for none.
    `budget` bounds the arena, and `total_budget` the whole footprint: bytes, or text such as
    "16MiB". The plan is the fastest that fits; with neither, the smallest that costs little time.
    `threads`: by default, the cores that the process may use.
    `up_to` gives the largest size of open dimensions, by label, or an input's largest shape.
    `carry` ties outputs to the next run's inputs: `{output: input}`, or "auto"; see `new_state`.
    `cache` keeps the carried keys and values in "float16" or "int8".
    `outputs` keeps only some: names, or a dict such as `{"logits": numpy.s_[:, -1]}`.
    """
    if cache is not None and carry is None:
        raise InputError('only a carried cache can be narrow: pass carry="auto" too')
    if isinstance(graph, Graph) and (carry is not None or outputs is not None):
        graph = as_run(graph, {})
        graph = graph if carry is None else with_state(graph, carry, cache)
        graph = graph if outputs is None else with_outputs(graph, outputs)
    return Model(Compiler(graph, passes, budget, threads, total_budget=total_budget, up_to=up_to))
