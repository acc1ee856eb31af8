"""A compiled model: a plan for each input shape, and the one arena that they all run in."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nbpasses.display import Displayed
from nbpasses.errors import UnsupportedError
from nbpasses.ir import Array, Graph
from nbpasses.memory import Plan, check_plan
from nbpasses.ops import Shapes
from nbpasses.runtime.compiler import Compiler, Passes
from nbpasses.runtime.feeds import Feeds, check_runnable, checked_inputs
from nbpasses.runtime.poison import poisoned_run
from nbpasses.runtime.profile import Profile, profile
from nbpasses.runtime.stepper import Stepper

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Executor
    from nbpasses.runtime.machine import Machine

PLANS_KEPT = 8
_Key = tuple[tuple[int, ...], ...]
_MODELS: weakref.WeakSet[Model] = weakref.WeakSet()


@dataclass
class _Entry:
    plan: Plan
    executor: Executor | None = None


class Model(Displayed):
    """Runs take turns, so any number of Python threads may call one model."""

    def __init__(self, compiler: Compiler, plan: Plan | None = None) -> None:
        self._compiler = compiler
        self._entries: OrderedDict[_Key, _Entry] = OrderedDict()
        self._machine: Machine | None = None
        self._lock = threading.RLock()
        _MODELS.add(self)
        if plan is not None or compiler.is_static:
            entry = self._remember(plan or compiler.plan())
            with contextlib.suppress(UnsupportedError):  # It can be looked at; `run` says why not.
                self._load(entry)

    @classmethod
    def from_plan(cls, plan: Plan) -> Model:
        check_plan(plan)
        return cls(Compiler(plan.graph, [], plan.arena_bytes, plan.threads), plan)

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
        return bool(self._entries)

    @property
    def plan(self) -> Plan:
        """With unknown dimensions, the plan for the shapes that were last run or asked for."""
        with self._lock:
            return (
                next(reversed(self._entries.values())).plan if self._entries else self.plan_for({})
            )

    def plan_for(self, shapes: Shapes) -> Plan:
        with self._lock:
            plan = self._compiler.plan(shapes)
            self._shrink_to(self._compiler.ceiling)
            return self._remember(plan).plan

    def _shrink_to(self, nbytes: int) -> None:
        """A small input is often planned with no streaming, and so in more than a large one."""
        for key in [key for key, own in self._entries.items() if own.plan.arena_bytes > nbytes]:
            del self._entries[key]
        if self._machine is not None:
            self._machine.shrink_to(nbytes)

    def _remember(self, plan: Plan) -> _Entry:
        key = tuple(tensor.shape for tensor in plan.inputs)
        self._entries.setdefault(key, _Entry(plan))
        self._entries.move_to_end(key)
        if len(self._entries) > PLANS_KEPT:
            self._entries.popitem(last=False)[1].plan.free_when_dropped()
        return self._entries[key]

    def _load(self, entry: _Entry) -> tuple[Machine, Executor]:
        """Load the plan's kernels and pack its weights."""
        if self._machine is None:
            check_runnable(entry.plan.graph)
            from nbpasses.runtime.machine import Machine  # This is what loads Numba.

            self._machine = Machine(self.threads)
        if entry.executor is None:
            entry.executor = self._machine.load(entry.plan)
        return self._machine, entry.executor

    def _prepare(self, feeds: Feeds) -> tuple[Machine, Executor, Sequence[Array]]:
        inputs = checked_inputs(self.graph, feeds)
        key = tuple(array.shape for array in inputs)
        if key not in self._entries:
            names = [value.name for value in self.graph.inputs]
            self.plan_for(dict(zip(names, key, strict=True)))
        self._entries.move_to_end(key)
        return *self._load(self._entries[key]), inputs

    def run(self, feeds: Feeds, *, poison: bool = False) -> dict[str, Array]:
        """New arrays, by output name. `poison` fills dead bytes with NaN after each step."""
        with self._lock:
            machine, executor, inputs = self._prepare(feeds)
            frame = machine.start(executor, inputs)
            with machine.crew.helping():
                if poison:
                    poisoned_run(executor, frame)
                else:
                    executor.run(frame)
            return executor.results(frame)

    def stepper(self, feeds: Feeds) -> Stepper:
        """Run one step at a time, in an arena of its own."""
        with self._lock:
            _, executor, inputs = self._prepare(feeds)
            return Stepper(executor, inputs)

    def profile(self, feeds: Feeds, runs: int = 3) -> Profile:
        """The time of each step: the least over `runs` runs."""
        with self._lock:
            machine, executor, inputs = self._prepare(feeds)
            with machine.crew.helping():
                return profile(executor, machine.start(executor, inputs), runs)

    def __reduce__(self) -> tuple[type[Model], tuple[Any, ...]]:
        return Model, (self._compiler,)

    def __repr__(self) -> str:
        if not self._entries:
            return f"<Model {self.graph.name}: planned for each input shape when it is first seen>"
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
) -> Model:
    """Apply passes to a copy of the graph and plan its memory.

    `passes`: None for the default pipeline, `[]` for none.
    `budget`: bytes, or text such as "16MiB". The plan is the fastest that fits; with no budget, it
    is the smallest that costs little time.
    `threads`: by default, the cores that the process may use.
    """
    return Model(Compiler(graph, passes, budget, threads))
