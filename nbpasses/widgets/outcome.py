"""What one choice of shapes, passes and budget leads to."""

from collections.abc import Callable
from dataclasses import dataclass, field

from nbpasses.ir import Graph
from nbpasses.memory import Plan
from nbpasses.render.plan import plan_or_obstacle
from nbpasses.rewrite import Pass, PassResult, PassStep
from nbpasses.widgets.pipeline import Pipeline


@dataclass(frozen=True, eq=False)
class Outcome:
    """`graph` has its shapes but no passes. Where `plan` is None, `obstacle` says why."""

    graph: Graph
    pipeline: Pipeline
    budget: int | None
    threads: int
    result: PassResult
    plan: Plan | None
    obstacle: str
    #: The arena if the pipeline stopped after these passes; None if that cannot be planned.
    arenas: dict[tuple[Pass, ...], int | None] = field(default_factory=dict)

    @property
    def final_graph(self) -> Graph:
        """What runs: under a budget, the planner may repeat ops of the passes' result."""
        return self.plan.graph if self.plan else self.result.graph

    def _changing(self) -> list[PassStep]:
        return [step for step in self.result if step.changed]

    def _prefix(self, count: int) -> tuple[Pass, ...]:
        return tuple(step.pass_ for step in self._changing()[:count])

    def measure_next(self) -> bool:
        """Plan one more stage of the pipeline, the latest first. False if none was left."""
        steps = self._changing()
        for count in reversed(range(len(steps) if self.plan else 0)):
            if self._prefix(count) not in self.arenas:
                plan, _ = plan_or_obstacle(steps[count].before, None, self.threads)
                self.arenas[self._prefix(count)] = plan.arena_bytes if plan else None
                return True
        return False

    def arena_changes(self) -> dict[str, tuple[int, int]]:
        """By pass, the arena before and after it, as far as they have been measured."""
        steps = self._changing()
        sizes = [self.arenas.get(self._prefix(count)) for count in range(len(steps))]
        sizes.append(self.plan.arena_bytes if self.plan else None)
        return {
            step.name: (before, after)
            for step, before, after in zip(steps, sizes, sizes[1:], strict=False)
            if before is not None and after is not None
        }

    @property
    def measured(self) -> bool:
        counts = range(len(self._changing()) if self.plan else 0)
        return all(self._prefix(count) in self.arenas for count in counts)


def work_out(
    graph: Graph, pipeline: Pipeline, budget: int | None, threads: int, say: Callable[[str], None]
) -> Outcome:
    """A graph that cannot be planned still has an outcome; a budget that cannot be met has none."""
    say("Running the passes")
    result = pipeline.manager.run(graph)
    say("Planning memory")
    plan, obstacle = plan_or_obstacle(result.graph, budget, threads)
    return Outcome(graph, pipeline, budget, threads, result, plan, obstacle)
