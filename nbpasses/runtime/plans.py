"""All the plans of one model: finding the one for a run, making it if need be, and loading it."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from nbpasses.collector import collecting_seldom
from nbpasses.errors import PlanError, UnsupportedError
from nbpasses.forks import forks_deferred
from nbpasses.ir import Array
from nbpasses.memory import Plan, check_plan
from nbpasses.ops import Shapes
from nbpasses.plan.footprint import Footprint, together
from nbpasses.reference.feeds import Feeds, changes_since_loading, check_runnable
from nbpasses.runtime.compiler import Compiler
from nbpasses.runtime.open_plans import RunSizes
from nbpasses.runtime.plan_cache import PlanCache, keep_within
from nbpasses.runtime.stages import Rest

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Executor
    from nbpasses.runtime.machine import Machine

_shape = operator.attrgetter("shape")


class Plans:
    """A cache of plans for each stage of each translation, and the machine that they share."""

    @collecting_seldom()
    def __init__(self, compiler: Compiler, plan: Plan | None = None) -> None:
        self.compiler = self.original = compiler
        #: One for each translation of the model that runs have called for.
        self._compilers: dict[Hashable, Compiler] = {}
        self._caches: dict[Compiler, PlanCache] = {}
        #: That of the first stage of `compiler`.
        self.first = self.cache_of(compiler)
        self._machine: Machine | None = None
        if plan is not None or compiler.is_static:
            self._remember(plan or compiler.plan())
            with contextlib.suppress(UnsupportedError):  # It can be looked at; `run` says why not.
                self.load(self.first)
        elif executor := self.first.open.plan_ahead(self._load_open):
            self.first.use(executor)

    @property
    def machine(self) -> Machine:
        if self._machine is None:
            from nbpasses.runtime.machine import Machine  # This is what loads LLVM.

            self._machine = Machine(self.original.threads, self.original.source)
        return self._machine

    @property
    def footprint(self) -> Footprint:
        caches, limits = self._caches.values(), self.compiler.limits
        fixed = [plan.footprint for cache in caches for plan in cache.plans]
        opened = [executor for cache in caches for executor in cache.open.executors]
        if limits and limits.largest:
            return together(fixed + [executor.typical_footprint for executor in opened])
        used = [executor.used_footprint for executor in opened]
        if limits:  # A dimension that has no limit may have outgrown its typical size.
            pairs = zip(used, (executor.typical_footprint for executor in opened), strict=True)
            used = [max(pair, key=operator.attrgetter("total_bytes")) for pair in pairs]
        return together(fixed + used)

    def cache_of(self, compiler: Compiler) -> PlanCache:
        if compiler not in self._caches:
            self._caches[compiler] = PlanCache(compiler)
        return self._caches[compiler]

    def select_translation(self, feeds: Feeds) -> None:
        """Feeding a default, or registering a missing op, calls for another."""
        key = changes_since_loading(self.original.source, feeds)
        if key not in self._compilers:
            self._compilers[key] = self.original.for_feeds(feeds)
        self.compiler = self._compilers[key]
        self.first = self.cache_of(self.compiler)

    @collecting_seldom()
    def plan_for(self, shapes: Shapes) -> Plan:
        plan = self.compiler.plan(shapes)
        self._shrink([plan.footprint])
        return self._remember(plan)

    def _remember(self, plan: Plan) -> Plan:
        return self.first.add(tuple(tensor.shape for tensor in plan.inputs), plan)

    def for_inputs(self, inputs: Sequence[Array], stepwise: bool) -> Executor:
        """What goes `stepwise` needs a plan whose sizes are numbers."""
        shapes = tuple(map(_shape, inputs))
        if executor := self.first.loaded(shapes):
            return executor

        def plan_fixed(earlier: Sequence[Footprint]) -> Plan:
            names = [value.name for value in self.compiler.graph.inputs]
            return self.compiler.plan(dict(zip(names, shapes, strict=True)))

        return self._found(self.first, shapes, RunSizes(shapes, {}), [], stepwise, plan_fixed)

    def for_stage(
        self, rest: Rest, inputs: Sequence[Array], earlier: Sequence[Executor], stepwise: bool
    ) -> Executor:
        shapes, constants = tuple(map(_shape, inputs)), rest.constants(inputs)
        return self._found(
            self.cache_of(rest.compiler),
            (*shapes, *(data.tobytes() for data in constants.values())),
            RunSizes(shapes, constants),
            earlier,
            stepwise,
            lambda footprints: rest.compiler.plan_stage(inputs, constants, footprints),
        )

    def _found(
        self,
        cache: PlanCache,
        key: Hashable,
        sizes: RunSizes,
        earlier: Sequence[Executor],
        stepwise: bool,
        plan_fixed: Callable[[Sequence[Footprint]], Plan],
    ) -> Executor:
        """A fixed plan that is kept; else an open one, kept or new; else a new fixed one."""
        if cache.recall(key):
            return self.load(cache)
        executor = cache.open.fitted(sizes)
        if executor and not stepwise:
            return cache.use(executor)
        with collecting_seldom():
            has_total = self.compiler.budgets.total is not None
            footprints = [each.typical_footprint for each in earlier if has_total]
            if not executor:
                executor = cache.open.planned(sizes, self._load_open, footprints)
                if executor and has_total:
                    self._shrink([*footprints, executor.typical_footprint])
            if executor and not stepwise:
                return cache.use(executor)
            if not (plan := executor and _proved(executor.plan)):
                plan = plan_fixed(footprints)
                self._shrink([*footprints, plan.footprint])
            cache.add(key, plan)
            return self.load(cache)

    def _shrink(self, needed: Sequence[Footprint]) -> None:
        """A small input is often planned with no streaming, and so in more than a large one."""
        nbytes = max(compiler.ceiling for compiler in self._caches)
        for cache in self._caches.values():
            cache.drop_above(nbytes)
        if (total := self.compiler.budgets.total) is not None:
            nbytes = keep_within(total, list(self._caches.values()), needed).arena_bytes
        if self._machine is not None:
            self._machine.shrink_to(nbytes)

    @forks_deferred()
    def load(self, cache: PlanCache) -> Executor:
        """Load the kernels of the cache's latest fixed plan, and pack its weights."""
        if cache is self.first and cache.plan:
            check_runnable(cache.plan.graph)
        return cache.executor(self.machine)

    @forks_deferred()
    def _load_open(self, plan: Plan) -> Executor:
        check_runnable(plan.graph)
        return self.machine.load(plan)


def _proved(plan: Plan) -> Plan | None:
    """An open plan with its sizes filled in may keep tables that suit only the typical sizes."""
    try:
        check_plan(plan)
    except PlanError:
        return None
    return plan
