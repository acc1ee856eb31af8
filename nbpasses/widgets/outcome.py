"""What one choice of shapes, passes and budget leads to."""

from collections.abc import Callable
from dataclasses import dataclass, field

from nbpasses.errors import BudgetError, Error
from nbpasses.ir import Graph
from nbpasses.memory import Plan, make_plan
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

    def _changing(self) -> list[PassStep]:
        return [step for step in self.result if step.changed]

    def _prefix(self, count: int) -> tuple[Pass, ...]:
        return tuple(step.pass_ for step in self._changing()[:count])

    def measure_next(self) -> bool:
        """Plan one more stage of the pipeline, the latest first. False if none was left."""
        steps = self._changing()
        for count in reversed(range(len(steps) if self.plan else 0)):
            if self._prefix(count) not in self.arenas:
                try:
                    size = make_plan(steps[count].before, None, self.threads).arena_bytes
                except Error:
                    size = None
                self.arenas[self._prefix(count)] = size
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
    plan, obstacle = None, ""
    if all(value.is_static for value in graph.inputs):
        say("Planning memory")
        try:
            plan = make_plan(result.graph, budget, threads)
        except BudgetError:
            raise
        except Error as error:
            obstacle = str(error)
    else:
        obstacle = "An input has open dimensions: give its shape, such as `1x3x224x224`, to plan."
    return Outcome(graph, pipeline, budget, threads, result, plan, obstacle)
