"""What memory buys: the frontier against time, and the largest input that fits a budget."""

from collections.abc import Callable
from dataclasses import dataclass

from nbpasses.analysis.gaps import Gaps
from nbpasses.display import Displayed
from nbpasses.errors import BudgetError, ShapeError
from nbpasses.ir import Graph
from nbpasses.ops import Shapes
from nbpasses.runtime.compiler import Compiler, Passes


@dataclass(frozen=True)
class Point:
    """A real plan's arena, with the cost model's time, also as a multiple of the fastest's."""

    arena_bytes: int
    seconds: float
    relative_time: float


@dataclass(frozen=True, repr=False)
class Frontier(Displayed):
    """Smallest arena first. `points[default]` is what `compile` takes with no budget."""

    points: list[Point]
    default: int
    gaps: Gaps

    def __repr__(self) -> str:
        least, default, fastest = (self.points[index] for index in (0, self.default, -1))
        figure = self.gaps.figure
        return self.gaps.noted(
            f"<Frontier: {len(self.points)} plans; least {figure(least.arena_bytes)} at "
            f"{least.relative_time:.2f}x the time, default {figure(default.arena_bytes)}, "
            f"fastest {figure(fastest.arena_bytes)}>"
        )


def frontier(graph: Graph, passes: Passes = None, threads: int | None = None) -> Frontier:
    """The plans that no other beats in both memory and estimated time, and the default one."""
    planner = Compiler(graph, passes, None, threads).planner()
    plans = list(map(planner.plan, planner.frontier.candidates))
    default = planner.plan(planner.frontier.default)
    kept = [
        plan
        for index, plan in enumerate(plans)
        if plan is default
        or all(plan.arena_bytes < faster.arena_bytes for faster in plans[index + 1 :])
    ]
    kept.sort(key=lambda plan: plan.arena_bytes)
    fastest = plans[-1].seconds
    points = [Point(p.arena_bytes, p.seconds, p.seconds / fastest if fastest else 1) for p in kept]
    return Frontier(points, kept.index(default), default.gaps)


def largest_fit(
    graph: Graph,
    budget: float | str | None,
    shapes: Callable[[int], Shapes],
    *,
    limit: int = 4096,
    passes: Passes = None,
    threads: int | None = None,
    total_budget: float | str | None = None,
) -> int:
    """The largest n, up to `limit`, for which the input shapes `shapes(n)` fit the budgets.

    For example `lambda n: {"x": (1, 3, 32 * n, 32 * n)}`. It bisects, so the arena must grow with
    n, and the graph must take every n from its smallest on.
    """
    compiler = Compiler(graph, passes, budget, threads, total_budget=total_budget)

    def check(n: int) -> None:
        compiler.planner(shapes(n)).choose(compiler.budgets)

    low = 1
    while True:  # Inputs can be too small for a network's windows.
        try:
            check(low)
            break
        except ShapeError:
            if (low := 2 * low) > limit:
                raise
    high = limit + 1
    while high - low > 1:
        middle = min(2 * low, (low + high) // 2)
        try:
            check(middle)
            low = middle
        except BudgetError:
            high = middle
    return low
