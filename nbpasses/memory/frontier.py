"""The plans that no other beats in both arena and time, for one choice of packed weights."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property

from nbpasses.memory.approaches import Approach, Approaches, Candidate
from nbpasses.memory.rematerialise.tradeoffs import RECOMPUTED_WORK, Tradeoff, tradeoffs
from nbpasses.memory.schedule.slicing import independence
from nbpasses.memory.schedule.takeover import Takeovers
from nbpasses.plan.plan import Plan
from nbpasses.tuning import budgets as tuning


class ArenaFrontier:
    """`direct` is that of every approach that it tries. Lists of candidates are smallest first."""

    def __init__(self, approaches: Approaches, direct: frozenset[str]) -> None:
        self._approaches, self._direct = approaches, direct
        self._graph, self._plan = approaches.graph, approaches.plan

    @cached_property
    def default(self) -> Candidate:
        return self._smallest_in_time(self._cheap_candidates)

    @cached_property
    def candidates(self) -> list[Candidate]:
        """Below the default are plans that rematerialise more, which only a budget takes."""
        cheap = self._cheap_candidates
        if not (costly := self._tradeoffs()):
            return cheap
        tried = [*costly[:-1][: tuning.RIVALS_TRIED - 1], costly[-1]]
        approaches = list(map(self._rematerialising, tried))
        approaches += self._frugal(approaches[-1])
        limit = self._plan(self.default).arena_bytes
        smaller = [found for found in self._search(approaches) if found.arena_bytes < limit]
        at = cheap.index(self.default)
        return _pareto(cheap[:at] + smaller) + cheap[at:]

    def near(self, arena_bytes: float) -> list[Candidate]:
        """The candidates that may fit this arena once built, and in any case the smallest."""
        is_tight = arena_bytes < self._plan(self.default).arena_bytes
        candidates = self.candidates if is_tight else self._cheap_candidates
        least = min(self._plan(one).arena_bytes for one in candidates[: tuning.RIVALS_TRIED])
        reach = tuning.WORST_OVERESTIMATE * max(arena_bytes, least)
        built = self._approaches.plans
        return [one for one in candidates if one in built or one.arena_bytes <= reach]

    def _frugal(self, approach: Approach) -> list[Approach]:
        """The same without any Winograd scratch, if it has some."""
        if not self._approaches.space(approach).uses_winograd:
            return []
        return [approach._replace(frugal=True, direct=frozenset())]

    @cached_property
    def _cheap_approaches(self) -> list[Approach]:
        """Those that rematerialise nothing. The first takes the fewest items."""
        sizes = (*self._approaches.slice_sizes, None)
        every = (Approach(items, direct=self._direct) for items in sizes)
        found = list(filter(self._approaches.is_possible, every))
        first, is_threaded = found[0], self._approaches.threads > 1
        found += self._frugal(first)
        if is_threaded and first.items and self._approaches.space(first).suits_batch_parallel:
            found.append(first._replace(batch_parallel=True))
        return found

    def _tradeoffs(self, most_work: float = math.inf) -> list[Tradeoff]:
        spent = self._graph.attrs.get(RECOMPUTED_WORK)
        return [] if spent is None else tradeoffs(self._graph, most_work - spent)[1:]

    def _rematerialising(self, tradeoff: Tradeoff) -> Approach:
        return self._cheap_approaches[0]._replace(rematerialised=tradeoff.rematerialised)

    @cached_property
    def _cheap_candidates(self) -> list[Candidate]:
        """With only as much rematerialisation as repays its time."""
        found, items = self._search(self._cheap_approaches), self._cheap_approaches[0].items
        plain = self._plan(self._smallest_in_time(found))
        share = items / independence(self._graph).items if items else 1
        promising = [
            self._rematerialising(tradeoff)
            for tradeoff in self._tradeoffs(tuning.MOST_DEFAULT_EXTRA_WORK)
            if _repays(plain, share * tradeoff.held_bytes, plain.seconds)
        ]
        if not promising:
            return found
        others = self._search(promising[-tuning.LOWERINGS_TRIED :])
        repaying = [one for one in others if _repays(plain, one.arena_bytes, one.choice.seconds)]
        both = _pareto(found + repaying)
        built = self._plan(self._smallest_in_time(both))  # It may pack worse than was estimated.
        return both if _repays(plain, built.arena_bytes, built.seconds) else found

    def _search(self, approaches: list[Approach]) -> list[Candidate]:
        found: list[Candidate] = []
        # Takeovers can pack badly, which the search does not see. It then tries again with fewer.
        for takeovers in Takeovers:
            frontier = _pareto(
                Candidate(approach, choice, choice.arena_bytes)
                for approach in approaches
                for choice in self._approaches.space(approach).choices(takeovers)
            )
            found += frontier
            samples = frontier[0], self._smallest_in_time(frontier)
            error = max(self._plan(one).arena_bytes / max(1, one.arena_bytes) for one in samples)
            if error <= tuning.ACCEPTED_UNDERESTIMATE or takeovers is Takeovers.NONE:
                break
            for candidate in frontier:
                built = self._approaches.plans.get(candidate)
                estimate = candidate.arena_bytes * error
                candidate.arena_bytes = built.arena_bytes if built else estimate
        return _pareto(found)

    def _smallest_in_time(self, frontier: list[Candidate]) -> Candidate:
        """The smallest that is within its allowance of the fastest."""
        fastest = frontier[-1].choice.seconds
        allowed = [one for one in frontier if one.choice.seconds <= fastest * (1 + _allowance(one))]
        best, *others = allowed[: tuning.RIVALS_TRIED]
        for other in others:
            least = self._plan(best).arena_bytes
            is_promising = other.arena_bytes < (1 - tuning.LEAST_SAVING) * least
            if is_promising and self._plan(other).arena_bytes <= least:
                best = other
        close = [
            one
            for one in allowed
            if _is_bargain(best, one, one.arena_bytes / max(1, best.arena_bytes))
        ]
        for other in close[-1:]:
            growth = self._plan(other).arena_bytes / max(1, self._plan(best).arena_bytes)
            best = other if _is_bargain(best, other, growth) else best
        return best


def _is_bargain(smallest: Candidate, other: Candidate, arena_ratio: float) -> bool:
    """Whether the other is noticeably faster for next to no memory."""
    saved = 1 - other.choice.seconds / max(smallest.choice.seconds, 1e-12)
    return saved > tuning.NOTICED_TIME and arena_ratio - 1 < tuning.BARGAIN_ARENA * saved


def _allowance(candidate: Candidate) -> float:
    rematerialises = candidate.approach.rematerialised
    return tuning.REMATERIALISING_ALLOWANCE if rematerialises else tuning.TIME_ALLOWANCE


def _repays(plain: Plan, arena_bytes: float, seconds: float) -> bool:
    """Whether it saves a larger share of the unstreamed peak than it adds of the time."""
    saved = (plain.arena_bytes - arena_bytes) / max(1, plain.whole_bound_bytes)
    added = seconds / max(plain.seconds, 1e-12) - 1
    if added <= tuning.NOTICED_TIME:
        return saved > tuning.LEAST_SAVING
    return saved > max(tuning.TIME_ALLOWANCE, added)


def _pareto(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Those that are faster than every smaller one."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda one: (one.arena_bytes, one.choice.seconds)):
        if not kept or candidate.choice.seconds < kept[-1].choice.seconds:
            kept.append(candidate)
    return kept
