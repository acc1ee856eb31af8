"""The plans that a model keeps for one of its stages."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from nbpasses.memory import Plan
from nbpasses.plan.footprint import Footprint, together
from nbpasses.runtime.open_plans import OpenPlans
from nbpasses.tuning.runtime import MOST_PLANS, PLANS_KEPT

if TYPE_CHECKING:
    from nbpasses.runtime.compiler import Compiler
    from nbpasses.runtime.executor import Executor
    from nbpasses.runtime.machine import Machine


@dataclass
class _Entry:
    plan: Plan
    executor: Executor | None = None


class PlanCache:
    """The one that was last added or recalled is the current plan.

    A plan is about a megabyte of Python objects, so room is earned: it grows by one when a plan
    that was lately dropped is needed again, and shrinks by one for each that is new.
    """

    def __init__(self, compiler: Compiler) -> None:
        #: Those that serve many sizes. One of them is current while it is `_fitted`.
        self.open = OpenPlans(compiler)
        self._fitted: Executor | None = None
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._room = PLANS_KEPT
        self._dropped: deque[Hashable] = deque(maxlen=MOST_PLANS)
        # Holding the latest hands its packed weights on, whichever plans have been dropped.
        self._latest: Executor | None = None

    @property
    def plan(self) -> Plan | None:
        if self._fitted:
            return self._fitted.plan
        return next(reversed(self._entries.values())).plan if self._entries else None

    @property
    def has_plan(self) -> bool:
        return bool(self._fitted or self._entries)

    def use(self, executor: Executor) -> Executor:
        """Make one of the open plans the current one."""
        self._fitted = self._latest = executor
        return executor

    @property
    def plans(self) -> list[Plan]:
        """Oldest first."""
        return [entry.plan for entry in self._entries.values()]

    def recall(self, key: Hashable) -> bool:
        if key in self._entries:
            self._entries.move_to_end(key)
            self._fitted = None
        return key in self._entries

    def loaded(self, key: Hashable) -> Executor | None:
        """`recall` and `executor` in one, for a plan that has run before."""
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        self._fitted = None
        return entry.executor

    def add(self, key: Hashable, plan: Plan) -> Plan:
        """A plan that is already there stays."""
        if not self.recall(key):
            change = 1 if key in self._dropped else -1
            self._room = min(max(self._room + change, PLANS_KEPT), MOST_PLANS)
            self._entries[key], self._fitted = _Entry(plan), None
            for old in list(self._entries)[: -self._room]:
                self._drop(old)
        return self._entries[key].plan

    def drop_above(self, nbytes: int) -> None:
        for key in [key for key, kept in self._entries.items() if kept.plan.arena_bytes > nbytes]:
            self._drop(key)

    def droppable(self) -> dict[Footprint, Callable[[], None]]:
        """The footprint of each plan, oldest first, with what drops that plan."""
        fixed = {
            kept.plan.footprint: partial(self._drop, key) for key, kept in self._entries.items()
        }
        older_first = reversed(self.open.executors)
        return {**fixed, **{e.typical_footprint: partial(self.open.drop, e) for e in older_first}}

    def release_weights(self, unless_in: Footprint) -> None:
        """Stop handing on the latest plan's packed weights if some would be held in vain."""
        latest = self._latest and self._latest.typical_footprint
        if latest and not latest.arrays.keys() <= unless_in.arrays.keys():
            self._latest = None

    def _drop(self, key: Hashable) -> None:
        self._dropped.append(key)
        del self._entries[key]

    def executor(self, machine: Machine) -> Executor:
        entry = next(reversed(self._entries.values()))
        if entry.executor is None:
            self._latest = entry.executor = machine.load(entry.plan)
        return entry.executor


def keep_within(
    total_bytes: int, caches: Sequence[PlanCache], needed: Sequence[Footprint]
) -> Footprint:
    """Drop old plans until the others fit beside the `needed` ones. Gives what is then held.

    Plans for different shapes can pack one weight in different ways.
    """
    spare = {
        footprint: drop
        for cache in caches
        for footprint, drop in cache.droppable().items()
        if footprint not in needed
    }
    while (held := together([*needed, *spare])).total_bytes > total_bytes and spare:
        spare.pop(next(iter(spare)))()
    for cache in caches:
        cache.release_weights(unless_in=held)
    return held
