"""The plans that a model keeps for one of its stages."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nbpasses.memory import Plan

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Executor
    from nbpasses.runtime.machine import Machine

PLANS_KEPT = 8


@dataclass
class _Entry:
    plan: Plan
    executor: Executor | None = None


class PlanCache:
    """The one that was last added or recalled is the current plan."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        # Holding the latest hands its packed weights on, whichever plans have been dropped.
        self._latest: Executor | None = None

    @property
    def plan(self) -> Plan | None:
        return next(reversed(self._entries.values())).plan if self._entries else None

    def recall(self, key: Hashable) -> bool:
        if key in self._entries:
            self._entries.move_to_end(key)
        return key in self._entries

    def add(self, key: Hashable, plan: Plan) -> Plan:
        """A plan that is already there stays."""
        entry = self._entries.setdefault(key, _Entry(plan))
        self._entries.move_to_end(key)
        if len(self._entries) > PLANS_KEPT:
            self._entries.popitem(last=False)[1].plan.free_when_dropped()
        return entry.plan

    def drop_above(self, nbytes: int) -> None:
        for key in [key for key, own in self._entries.items() if own.plan.arena_bytes > nbytes]:
            del self._entries[key]

    def executor(self, machine: Machine) -> Executor:
        entry = next(reversed(self._entries.values()))
        if entry.executor is None:
            self._latest = entry.executor = machine.load(entry.plan)
        return entry.executor
