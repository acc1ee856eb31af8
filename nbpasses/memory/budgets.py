"""The limits that a user sets on a plan, and the refusal when none keeps within them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nbpasses.errors import BudgetError
from nbpasses.plan.footprint import Footprint, together
from nbpasses.plan.plan import Plan
from nbpasses.units import format_bytes, format_bytes_up, parse_bytes


@dataclass(frozen=True)
class Budgets:
    """Bytes for the arena, and for the whole footprint. None is no limit."""

    arena: int | None = None
    total: int | None = None
    #: The stages that run before this plan, which count towards the total too.
    earlier: tuple[Footprint, ...] = ()

    @classmethod
    def parse(cls, budget: float | str | None, total_budget: float | str | None) -> Budgets:
        arena, total = (
            size if size is None else parse_bytes(size) for size in (budget, total_budget)
        )
        return cls(arena, total)

    def __bool__(self) -> bool:
        return bool(self.arguments)

    @property
    def arguments(self) -> dict[str, int]:
        """Those that are set, as `compile` takes them."""
        named = {"budget": self.arena, "total_budget": self.total}
        return {name: nbytes for name, nbytes in named.items() if nbytes is not None}

    def footprint(self, plan: Plan) -> Footprint:
        return together([plan.footprint, *self.earlier]) if self.earlier else plan.footprint

    def arena_room(self, plan: Plan, freed_bytes: int = 0) -> float:
        """The largest arena that fits beside the rest of this plan, less `freed_bytes`."""
        room = math.inf if self.arena is None else self.arena
        if self.total is None:
            return room
        footprint = self.footprint(plan)
        return min(room, self.total + freed_bytes - footprint.total_bytes + footprint.arena_bytes)

    def admit(self, plan: Plan) -> bool:
        within_total = self.total is None or self.footprint(plan).total_bytes <= self.total
        return within_total and (self.arena is None or plan.arena_bytes <= self.arena)

    def refusal(self, plans: Sequence[Plan]) -> BudgetError:
        """Given the smallest plans, none of which is admitted."""
        within_arena = list(filter(Budgets(self.arena).admit, plans))
        if self.total is not None and within_arena:
            least = min(map(self.footprint, within_arena), key=lambda one: one.total_bytes)
            return _refusal("total budget", self.total, least.total_bytes, least)
        assert self.arena is not None
        smallest = min(plans, key=lambda plan: plan.arena_bytes)
        return _refusal("budget", self.arena, smallest.arena_bytes, smallest.explain_peak())


def _refusal(kind: str, budget: int, least: int, contents: object) -> BudgetError:
    return BudgetError(
        f"no plan fits {format_bytes(budget)}: the least that these passes reach is "
        f"{format_bytes(least - budget)} more. Give a {kind} of {format_bytes_up(least)} "
        f"({least} bytes) or above.\n{contents!r}",
        least,
    )
