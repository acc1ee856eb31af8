"""A compiled model: its plans, and the one arena that they all run in."""

from __future__ import annotations

import contextlib
import copy
import operator
import os
import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbpasses.debug.poison import poisoned_run
from nbpasses.debug.profile import Profile, Row, profile_rows
from nbpasses.debug.stepper import Stepper
from nbpasses.display import Displayed, with_gaps
from nbpasses.errors import InputError, PlanError, ShapeError, UnsupportedError
from nbpasses.forks import forks_deferred
from nbpasses.ir import Array, Graph
from nbpasses.memory import Plan, check_plan
from nbpasses.ops import Shapes
from nbpasses.ops.carried import carried_by
from nbpasses.plan.footprint import Footprint, together
from nbpasses.reference.feeds import (
    Feeds,
    as_run,
    changes_since_loading,
    check_runnable,
    checked_inputs,
    out_of_memory,
)
from nbpasses.rewrite.interface import Carry, Outputs, with_outputs, with_state
from nbpasses.runtime.compiler import Compiler, Passes
from nbpasses.runtime.destinations import Destinations, Out
from nbpasses.runtime.open_plans import RunSizes
from nbpasses.runtime.plan_cache import PlanCache, keep_within
from nbpasses.runtime.size_limits import UpTo
from nbpasses.runtime.stages import Rest
from nbpasses.runtime.state import Advance, State

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Executor
    from nbpasses.runtime.frame import Frame
    from nbpasses.runtime.machine import Machine
    from nbpasses.runtime.thread_pool import ThreadPool

_MODELS: weakref.WeakSet[Model] = weakref.WeakSet()
_shape = operator.attrgetter("shape")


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
        self._compiler = self._original = compiler
        #: One for each translation of the model that runs have called for.
        self._compilers: dict[Hashable, Compiler] = {}
        self._first = PlanCache(compiler)
        self._caches = {compiler: self._first}
        self._later_stages: list[Executor] = []
        self._carried = carried_by(compiler.graph)
        self._machine: Machine | None = None
        self._lock = threading.RLock()
        _MODELS.add(self)
        if plan is not None or compiler.is_static:
            self._remember(plan or compiler.plan())
            with contextlib.suppress(UnsupportedError):  # It can be looked at; `run` says why not.
                self._load_first()
        elif largest := compiler.limits and compiler.limits.largest:
            self._first.use(self._first.open.plan_up_to(largest, self._load_open))

    @classmethod
    def from_plan(cls, plan: Plan) -> Model:
        check_plan(plan)
        return cls(Compiler(plan.graph, [], plan.arena_bytes, plan.threads, later_stages=0), plan)

    @property
    def graph(self) -> Graph:
        """The graph that was compiled, less the passes that wait for shapes."""
        return self._compiler.graph

    @property
    def threads(self) -> int:
        return self._compiler.threads

    @property
    def is_planned(self) -> bool:
        """False until a graph with unknown dimensions has met its first shapes."""
        return self._first.has_plan

    @property
    def plan(self) -> Plan:
        """With unknown dimensions, the plan for the shapes that were last run or asked for."""
        with self._lock:
            return self._first.plan or self.plan_for({})

    @property
    def footprint(self) -> Footprint:
        """That of all the plans that it keeps: at the largest sizes seen, or those of `up_to`."""
        with self._lock:
            if not self.is_planned:
                self.plan_for({})
            caches = self._caches.values()
            fixed = [plan.footprint for cache in caches for plan in cache.plans]
            opened = [executor for cache in caches for executor in cache.open.executors]
            limits = self._compiler.limits
            if limits and limits.largest:
                return together(fixed + [executor.typical_footprint for executor in opened])
            used = [executor.used_footprint for executor in opened]
            if limits:  # A dimension that has no limit may have outgrown its typical size.
                pairs = zip(used, (executor.typical_footprint for executor in opened), strict=True)
                used = [max(pair, key=operator.attrgetter("total_bytes")) for pair in pairs]
            return together(fixed + used)

    @property
    def later_plans(self) -> list[Plan]:
        """The plans of the stages that followed `plan` in the last run."""
        with self._lock:
            return [executor.plan for executor in self._later_stages]

    def plan_for(self, shapes: Shapes) -> Plan:
        with self._lock:
            plan = self._compiler.plan(shapes)
            self._shrink([plan.footprint])
            return self._remember(plan)

    def _remember(self, plan: Plan) -> Plan:
        self._later_stages = []
        return self._first.add(tuple(tensor.shape for tensor in plan.inputs), plan)

    def _shrink(self, needed: Sequence[Footprint]) -> None:
        """A small input is often planned with no streaming, and so in more than a large one."""
        nbytes = max(compiler.ceiling for compiler in self._caches)
        for cache in self._caches.values():
            cache.drop_above(nbytes)
        if (total := self._compiler.budgets.total) is not None:
            nbytes = keep_within(total, list(self._caches.values()), needed).arena_bytes
        if self._machine is not None:
            self._machine.shrink_to(nbytes)

    def _load_first(self) -> Executor:
        check_runnable(self.plan.graph)
        return self._load(self._first)

    @forks_deferred()
    def _load(self, cache: PlanCache) -> Executor:
        """Load the kernels of the cache's latest plan, and pack its weights."""
        return cache.executor(self._started_machine())

    @forks_deferred()
    def _load_open(self, plan: Plan) -> Executor:
        check_runnable(plan.graph)
        return self._started_machine().load(plan)

    def _started_machine(self) -> Machine:
        if self._machine is None:
            from nbpasses.runtime.machine import Machine  # This is what loads LLVM.

            self._machine = Machine(self.threads, self._original.source)
        return self._machine

    def _select_compiler(self, feeds: Feeds) -> None:
        key = changes_since_loading(self._original.source, feeds)
        if key not in self._compilers:
            self._compilers[key] = self._original.for_feeds(feeds)
        self._compiler = self._compilers[key]
        self._first = self._cache_of(self._compiler)

    def _cache_of(self, compiler: Compiler) -> PlanCache:
        if compiler not in self._caches:
            self._caches[compiler] = PlanCache(compiler)
        return self._caches[compiler]

    def _open(
        self, cache: PlanCache, sizes: RunSizes, earlier: Sequence[_Visit]
    ) -> Executor | None:
        """A plan with open sizes that is ready for these, if the cache has or wants one."""
        if executor := cache.open.fitted(sizes):
            return cache.use(executor)
        footprints = self._footprints(earlier)
        if executor := cache.open.planned(sizes, self._load_open, footprints):
            if self._compiler.budgets.total is not None:
                self._shrink([*footprints, executor.typical_footprint])
            cache.use(executor)
        return executor

    def _footprints(self, visits: Sequence[_Visit]) -> list[Footprint]:
        """Only a total budget needs them."""
        has_total = self._compiler.budgets.total is not None
        return [visit.executor.typical_footprint for visit in visits if has_total]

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
        assert self._machine is not None
        place = visit.destinations.place if visit.destinations else None
        return self._machine.start(visit.executor, visit.inputs, pool, place)

    def _prepare(self, feeds: Feeds, stepwise: bool, advance: Advance | None = None) -> _Visit:
        """What goes `stepwise` needs a plan whose sizes are numbers."""
        if self._original.has_variants:
            self._select_compiler(feeds)
        inputs = (advance.inputs if advance else checked_inputs)(self._compiler.graph, feeds)
        key = tuple(map(_shape, inputs))
        if executor := self._first.loaded(key):
            return _Visit(executor, inputs)
        if not self._first.recall(key):
            executor = self._open(self._first, RunSizes(key, {}), [])
            if executor and not stepwise:
                return _Visit(executor, inputs)
            if plan := executor and _proved(executor.plan):
                self._remember(plan)
            else:
                names = [value.name for value in self.graph.inputs]
                self.plan_for(dict(zip(names, key, strict=True)))
        return _Visit(self._load_first(), inputs)

    def _prepare_later(
        self, rest: Rest, inputs: Sequence[Array], earlier: list[_Visit], stepwise: bool
    ) -> _Visit:
        cache, constants = self._cache_of(rest.compiler), rest.constants(inputs)
        shapes = tuple(map(_shape, inputs))
        key = (*shapes, *(data.tobytes() for data in constants.values()))
        if not cache.recall(key):
            executor = self._open(cache, RunSizes(shapes, constants), earlier)
            if executor and not stepwise:
                return _Visit(executor, inputs)
            if not (plan := executor and _proved(executor.plan)):
                footprints = self._footprints(earlier)
                plan = rest.compiler.plan_stage(inputs, constants, footprints)
                self._shrink([*footprints, plan.footprint])
            cache.add(key, plan)
        return _Visit(self._load(cache), inputs)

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
        visits.append(self._prepare_later(rest, inputs, visits, manner is not _Manner.PLAIN))
        self._later_stages.append(visits[-1].executor)
        return list(self._run(visits, pool, manner).values())

    def _run_all(self, visits: list[_Visit], manner: _Manner) -> dict[str, Array]:
        assert self._machine is not None
        alone = visits[0].executor.is_brief and manner is not _Manner.POISONED
        pool = self._machine.alone if alone else self._machine.pool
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
            return stepper if stage else stepper.compare_with(self._compiler.source)

    def profile(self, feeds: Feeds, runs: int = 3, *, state: State | None = None) -> Profile:
        """The time of each step, of later stages too: the least over `runs` runs."""
        with self._lock:
            visits = self._visits(self._begin(feeds, None, state, stepwise=True))
            rows: list[Row] = []
            results: list[Array] = []
            assert self._machine is not None
            pool = self._machine.pool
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
            return export(self, folder, target)

    def __reduce__(self) -> tuple[type[Model], tuple[Any, ...]]:
        return Model, (self._original,)

    def __repr__(self) -> str:
        if not self.is_planned:
            text = f"<Model {self.graph.name}: planned for each input shape when it is first seen>"
            return with_gaps(text, self.graph)
        return repr(self.plan).replace("Plan", f"Model {self.graph.name}", 1)


def _proved(plan: Plan) -> Plan | None:
    """An open plan with its sizes filled in may keep tables that suit only the typical sizes."""
    try:
        check_plan(plan)
    except PlanError:
        return None
    return plan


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
    outputs: Outputs | None = None,
) -> Model:
    """Apply passes to a copy of the graph and plan its memory.

    `passes`: None for the default pipeline, `[]` for none.
    `budget` bounds the arena, and `total_budget` the whole footprint: bytes, or text such as
    "16MiB". The plan is the fastest that fits; with neither, the smallest that costs little time.
    `threads`: by default, the cores that the process may use.
    `up_to` gives the largest size of open dimensions, by label, or an input's largest shape.
    `carry` ties outputs to the next run's inputs: `{output: input}`, or "auto"; see `new_state`.
    `outputs` keeps only some: names, or a dict such as `{"logits": numpy.s_[:, -1]}`.
    """
    if isinstance(graph, Graph) and (carry is not None or outputs is not None):
        graph = as_run(graph, {})
        graph = graph if carry is None else with_state(graph, carry)
        graph = graph if outputs is None else with_outputs(graph, outputs)
    return Model(Compiler(graph, passes, budget, threads, total_budget=total_budget, up_to=up_to))
