"""A compiled model: a plan for each input shape, and the one arena that they all run in."""

from __future__ import annotations

import contextlib
import operator
import os
import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from nbpasses.debug.poison import poisoned_run
from nbpasses.debug.profile import Profile, Row, profile_rows
from nbpasses.debug.stepper import Stepper
from nbpasses.display import Displayed, with_gaps
from nbpasses.errors import InputError, UnsupportedError
from nbpasses.forks import forks_deferred
from nbpasses.ir import Array, Graph
from nbpasses.memory import Plan, check_plan
from nbpasses.ops import Shapes
from nbpasses.plan.footprint import Footprint, together
from nbpasses.reference.feeds import (
    Feeds,
    changes_since_loading,
    check_runnable,
    checked_inputs,
    out_of_memory,
)
from nbpasses.runtime.compiler import Compiler, Passes
from nbpasses.runtime.plan_cache import PlanCache, keep_within
from nbpasses.runtime.stages import Rest

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Executor
    from nbpasses.runtime.machine import Machine
    from nbpasses.runtime.thread_pool import ThreadPool

_MODELS: weakref.WeakSet[Model] = weakref.WeakSet()
_shape = operator.attrgetter("shape")


@dataclass(slots=True)
class _Visit:
    """One stage of one run."""

    executor: Executor
    inputs: Sequence[Array]


class Model(Displayed):
    """Runs take turns, so any number of Python threads may call one model."""

    def __init__(self, compiler: Compiler, plan: Plan | None = None) -> None:
        self._compiler = self._original = compiler
        #: One for each translation of the model that runs have called for.
        self._compilers: dict[Hashable, Compiler] = {}
        self._first = PlanCache()
        self._caches = {compiler: self._first}
        self._later_plans: list[Plan] = []
        self._machine: Machine | None = None
        self._lock = threading.RLock()
        _MODELS.add(self)
        if plan is not None or compiler.is_static:
            self._remember(plan or compiler.plan())
            with contextlib.suppress(UnsupportedError):  # It can be looked at; `run` says why not.
                self._load_first()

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
        return self._first.plan is not None

    @property
    def plan(self) -> Plan:
        """With unknown dimensions, the plan for the shapes that were last run or asked for."""
        with self._lock:
            return self._first.plan or self.plan_for({})

    @property
    def footprint(self) -> Footprint:
        """That of `plan`, with what the model keeps for other shapes and for later stages."""
        with self._lock:
            return together(plan.footprint for plan in (self.plan, *self._kept_plans()))

    def _kept_plans(self) -> list[Plan]:
        return [plan for cache in self._caches.values() for plan in cache.plans]

    @property
    def later_plans(self) -> list[Plan]:
        """The plans of the stages that followed `plan` in the last run."""
        with self._lock:
            return list(self._later_plans)

    def plan_for(self, shapes: Shapes) -> Plan:
        with self._lock:
            plan = self._compiler.plan(shapes)
            self._shrink([plan])
            return self._remember(plan)

    def _remember(self, plan: Plan) -> Plan:
        self._later_plans = []
        return self._first.add(tuple(tensor.shape for tensor in plan.inputs), plan)

    def _shrink(self, needed: Sequence[Plan]) -> None:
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
        if self._machine is None:
            from nbpasses.runtime.machine import Machine  # This is what loads LLVM.

            self._machine = Machine(self.threads, self._original.source)
        return cache.executor(self._machine)

    def _select_compiler(self, feeds: Feeds) -> None:
        key = changes_since_loading(self._original.source, feeds)
        if key not in self._compilers:
            self._compilers[key] = self._original.for_feeds(feeds)
        self._compiler = self._compilers[key]
        self._first = self._caches.setdefault(self._compiler, PlanCache())

    def _prepare(self, feeds: Feeds) -> _Visit:
        if self._original.has_variants:
            self._select_compiler(feeds)
        inputs = checked_inputs(self._compiler.graph, feeds)
        key = tuple(map(_shape, inputs))
        if executor := self._first.loaded(key):
            return _Visit(executor, inputs)
        if not self._first.recall(key):
            names = [value.name for value in self.graph.inputs]
            self.plan_for(dict(zip(names, key, strict=True)))
        return _Visit(self._load_first(), inputs)

    def _prepare_later(self, rest: Rest, inputs: Sequence[Array], earlier: list[Plan]) -> _Visit:
        cache, constants = (
            self._caches.setdefault(rest.compiler, PlanCache()),
            rest.constants(inputs),
        )
        key = (*(array.shape for array in inputs), *(data.tobytes() for data in constants.values()))
        if not cache.recall(key):
            plan = rest.compiler.plan_stage(inputs, constants, [plan.footprint for plan in earlier])
            self._shrink([*earlier, plan])
            cache.add(key, plan)
        return _Visit(self._load(cache), inputs)

    def _run(self, visits: list[_Visit], pool: ThreadPool, poison: bool) -> dict[str, Array]:
        """The last of `visits`, and the stages after it, which are added to them."""
        assert self._machine is not None
        executor = visits[-1].executor
        frame = self._machine.start(executor, visits[-1].inputs, pool)
        if executor.has_later_stage:
            frame.later = partial(self._run_later, visits, pool, poison)
        if poison:
            poisoned_run(executor, frame)
        else:
            executor.run(frame)
        return executor.results(frame)

    def _run_later(
        self, visits: list[_Visit], pool: ThreadPool, poison: bool, rest: Rest, inputs: list[Array]
    ) -> list[Array]:
        visits.append(self._prepare_later(rest, inputs, [visit.executor.plan for visit in visits]))
        self._later_plans.append(visits[-1].executor.plan)
        return list(self._run(visits, pool, poison).values())

    def _run_all(self, visits: list[_Visit], poison: bool) -> dict[str, Array]:
        assert self._machine is not None
        alone = visits[0].executor.is_brief and not poison
        pool = self._machine.alone if alone else self._machine.pool
        self._later_plans = []
        try:
            pool.start()
            return self._run(visits, pool, poison)
        except MemoryError as error:
            raise out_of_memory(visits[-1].executor.plan.graph, error) from None
        finally:
            pool.stop()

    def _visits(self, feeds: Feeds) -> list[_Visit]:
        """Each stage with its inputs, which only a run can tell."""
        visits = [self._prepare(feeds)]
        if visits[0].executor.has_later_stage:
            self._run_all(visits, False)
        return visits

    def run(self, feeds: Feeds, *, poison: bool = False) -> dict[str, Array]:
        """New arrays, by output name. `poison` fills dead bytes with NaN after each step."""
        with self._lock:
            return self._run_all([self._prepare(feeds)], poison)

    def stepper(self, feeds: Feeds, stage: int = 0) -> Stepper:
        """Run one step at a time, in an arena of its own. Stages before `stage` are run first."""
        with self._lock:
            visits = self._visits(feeds) if stage else [self._prepare(feeds)]
            if stage not in range(len(visits)):
                raise InputError(f"the last stage of this run is {len(visits) - 1}, not {stage!r}")
            try:
                stepper = Stepper(visits[stage].executor, visits[stage].inputs)
            except MemoryError as error:
                raise out_of_memory(visits[stage].executor.plan.graph, error) from None
            return stepper if stage else stepper.compare_with(self._compiler.source)

    def profile(self, feeds: Feeds, runs: int = 3) -> Profile:
        """The time of each step, of later stages too: the least over `runs` runs."""
        with self._lock:
            visits = self._visits(feeds)
            rows: list[Row] = []
            results: list[Array] = []
            assert self._machine is not None
            pool = self._machine.pool
            try:
                pool.start()
                # Last first: each stage is handed the next one's results, and timed without it.
                for visit in reversed(visits):
                    frame = self._machine.start(visit.executor, visit.inputs, pool)
                    frame.later = lambda rest, inputs: results
                    rows[:0] = profile_rows(visit.executor, frame, runs)
                    results[:] = visit.executor.results(frame).values()
            except MemoryError as error:
                raise out_of_memory(visit.executor.plan.graph, error) from None
            finally:
                pool.stop()
            return Profile(visits[0].executor.plan, rows)

    def __reduce__(self) -> tuple[type[Model], tuple[Any, ...]]:
        return Model, (self._original,)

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
) -> Model:
    """Apply passes to a copy of the graph and plan its memory.

    `passes`: None for the default pipeline, `[]` for none.
    `budget` bounds the arena, and `total_budget` the whole footprint: bytes, or text such as
    "16MiB". The plan is the fastest that fits; with neither, the smallest that costs little time.
    `threads`: by default, the cores that the process may use.
    """
    return Model(Compiler(graph, passes, budget, threads, total_budget=total_budget))
