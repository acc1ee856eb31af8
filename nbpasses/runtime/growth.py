"""The footprint against an open dimension: how long a context, or how large a page, fits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nbpasses.analysis.gaps import Gaps
from nbpasses.collector import collecting_seldom
from nbpasses.display import Displayed
from nbpasses.errors import BudgetError, InputError
from nbpasses.ir import Graph
from nbpasses.ir.sizes import typical
from nbpasses.memory import Plan
from nbpasses.memory.budgets import Budgets
from nbpasses.ops import Shapes
from nbpasses.ops.opening import Opened, flat, open_positions, opened
from nbpasses.plan.filling import plan_at
from nbpasses.plan.footprint import Footprint
from nbpasses.reference.feeds import as_run
from nbpasses.rewrite.interface import Carry, with_state
from nbpasses.runtime.compiler import Compiler, Passes
from nbpasses.runtime.fallback import open_or_fixed
from nbpasses.runtime.size_range import SizeRange
from nbpasses.tuning.growth import CHARTED_SHARES, LONGEST_LEAP, UNBOUNDED_REACH
from nbpasses.units import format_bytes

LIMIT = 65_536


@dataclass(frozen=True)
class Reading:
    """The footprint of a real plan that serves all sizes up to these."""

    sizes: tuple[int, ...]
    #: Those of all inputs, for `up_to` or `with_shapes`.
    shapes: dict[str, tuple[int, ...]]
    #: As `Footprint.parts`.
    parts: dict[str, int]

    @property
    def total_bytes(self) -> int:
        return sum(self.parts.values())

    @property
    def label(self) -> str:
        return " × ".join(f"{size:,}" for size in self.sizes)


@dataclass(frozen=True, repr=False)
class Growth(Displayed):
    """`readings` are smallest first: of the smallest plans, or with no budget of the default."""

    along: tuple[str, ...]
    #: The sizes of the other open dimensions.
    fixed: dict[str, int]
    total_budget: int | None
    readings: tuple[Reading, ...] = ()
    #: Why no larger size was tried, if it was not the budget.
    end: str = ""
    gaps: Gaps = field(default_factory=Gaps)

    def fits(self, reading: Reading) -> bool:
        return self.total_budget is None or reading.total_bytes <= self.total_budget

    @property
    def largest(self) -> Reading | None:
        """The largest that fits the budget; None if none does."""
        return next(filter(self.fits, reversed(self.readings)), None)

    @property
    def answer(self) -> str:
        """Names stand between backticks."""
        subject = " × ".join(f"`{label}`" for label in self.along)
        first, last, largest = self.readings[0], self.readings[-1], self.largest
        if self.total_budget is None:
            least, most = (self.gaps.figure(each.total_bytes) for each in (first, last))
            return f"{least} to {most}, as {subject} goes from {first.label} to {last.label}"
        budget = format_bytes(self.total_budget)
        if largest is None:
            part = max(first.parts, key=first.parts.__getitem__)
            needs = f"{self.gaps.figure(first.total_bytes)}, with {format_bytes(first.parts[part])}"
            return f"no {subject} fits {budget}: {first.label} needs {needs} for the {part}"
        budget += " by partial figures" * bool(self.gaps)
        missed = next((each for each in self.readings if each.sizes > largest.sizes), None)
        beyond = f"{missed.label} does not" if missed else self.end
        return f"{subject} up to {largest.label} fits {budget}" + f"; {beyond}" * bool(beyond)

    def __repr__(self) -> str:
        return self.gaps.noted(f"<Growth: {self.answer}>")


def growth(
    graph: Graph,
    along: str | Sequence[str] | None = None,
    total_budget: float | str | None = None,
    *,
    shapes: Shapes | None = None,
    limit: int = LIMIT,
    passes: Passes = None,
    threads: int | None = None,
    carry: Carry | None = None,
) -> Growth:
    """Plan the graph at several sizes of an open dimension, and find the largest that fits.

    `along` is a label, or several that keep their proportions; by default a cache's length, an
    image's sides, or the first dimension after the batch. `shapes` sets the proportions and the
    other dimensions. No size above `limit` is tried. The rest are as for `compile`.
    """
    if isinstance(graph, Graph) and carry is not None:
        graph = with_state(as_run(graph, {}), carry)
    search = GrowthSearch(SizeRange(graph, along, shapes, limit), total_budget, passes, threads)
    while search.advance():
        pass
    return search.found


class _Smallest(BudgetError):
    def __init__(self, footprint: Footprint) -> None:
        super().__init__("no plan fits", footprint.total_bytes)
        self.footprint = footprint


class _NoRoom(Budgets):
    """A budget that nothing fits makes the planner search for its smallest plans."""

    def refusal(self, plans: Sequence[Plan]) -> BudgetError:
        return _Smallest(min(map(self.footprint, plans), key=lambda each: each.total_bytes))


class GrowthSearch:
    """One plan at a time, so that a display can show what has been found so far."""

    def __init__(
        self, span: SizeRange, total_budget: float | str | None, passes: Passes, threads: int | None
    ) -> None:
        self._span, self._compiler = span, Compiler(span.graph, passes, None, threads)
        self.found = Growth(span.along, span.fixed, Budgets.parse(None, total_budget).total)
        if self.found.total_budget == 0:
            raise InputError("the total budget must be above 0")
        if self.found.total_budget:
            self._compiler.budgets = _NoRoom(total=1)
        self._sizes = self._wanted()

    @collecting_seldom()
    def advance(self) -> bool:
        """Plan one more size; False if none is left."""
        if (size := next(self._sizes, None)) is None:
            return False
        shapes = self._span.shapes_at(size)
        footprint, _ = open_or_fixed(self._opened(shapes), self._footprint)
        parts = {part: typical(nbytes) for part, nbytes in footprint.parts.items()}
        reading = Reading(self._span.sizes_at(size), shapes, parts)
        readings = sorted([*self.found.readings, reading], key=lambda each: each.sizes)
        self.found = replace(self.found, readings=tuple(readings), gaps=footprint.gaps)
        return True

    def _opened(self, shapes: Mapping[str, Sequence[int]]) -> Opened:
        graph, dims = self._compiler.graph, flat(list(shapes.values()))
        ranks = list(map(len, shapes.values()))
        return opened(graph, ranks, dims, open_positions(graph, ranks, dims))

    def _footprint(self, each: Opened) -> Footprint:
        """That of `compile(up_to=shapes)`, with no kernel loaded and no weight packed."""
        try:
            plan = self._compiler.open_plan(each)
        except _Smallest as found:
            return found.footprint
        return plan_at(plan, None).footprint

    def _wanted(self) -> Iterator[int]:
        """Each size follows from the readings before it."""
        span = self._span
        yield span.first
        if self.found.total_budget is not None:
            yield from self._towards_the_budget(self.found.total_budget)
        largest = self.found.largest if self.found.total_budget else None
        top = largest.sizes[0] if largest else span.at_most(UNBOUNDED_REACH * span.first)
        shares = CHARTED_SHARES if largest else [1, *(s for s in CHARTED_SHARES if s < 1)]
        for share in shares:
            size = span.at_most(share * top)
            if all(abs(size - each.sizes[0]) > top / 20 for each in self.found.readings):
                yield size

    def _towards_the_budget(self, budget: int) -> Iterator[int]:
        span = self._span
        if self.found.largest is None and span.smallest < span.first:
            yield span.smallest
        tries = 0
        while fit := self.found.largest:
            at, readings = self.found.readings.index(fit), self.found.readings
            low, missed = fit.sizes[0], readings[at + 1 : at + 2]
            high = missed[0].sizes[0] - 1 if missed else LONGEST_LEAP * low
            if missed and (tries := tries + 1) % 4 == 0:  # A bent curve can stall interpolation.
                guess = (low + high) / 2
            else:
                nearest = sorted(readings, key=lambda each: abs(each.total_bytes - budget))[:2]
                guess = _crossing(sorted(nearest, key=lambda each: each.sizes), budget)
            size = span.at_most(min(high, max(guess, span.after(low))))
            if size <= low:
                self.found = replace(self.found, end="" if missed else span.end)
                return
            yield size


def _crossing(readings: Sequence[Reading], budget: int) -> float:
    """Where the line through two readings meets the budget, with memory against area for a page."""
    first, last = readings[0], readings[-1]
    if last.total_bytes <= first.total_bytes:
        return math.inf
    power, share = (
        len(first.sizes),
        (budget - first.total_bytes) / (last.total_bytes - first.total_bytes),
    )
    start, stop = (each.sizes[0] ** power for each in (first, last))
    return math.pow(max(0, start + share * (stop - start)), 1 / power)
