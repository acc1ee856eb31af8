"""What a pass is worth: how the plan would change if that one pass were left out."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from markupsafe import Markup

from nbpasses.errors import Error
from nbpasses.ir import Graph
from nbpasses.memory import Plan
from nbpasses.memory.budgets import Budgets
from nbpasses.render import markup
from nbpasses.render.passes import bytes_change, signed
from nbpasses.render.plan import plan_or_obstacle
from nbpasses.rewrite import DfgPassManager, Pass, PassResult
from nbpasses.tuning.budgets import NOTICED_TIME


class Without(NamedTuple):
    """The plan with one pass left out, and all else as it is; or why there is none."""

    total_bytes: int = 0
    weights_bytes: int = 0
    arena_bytes: int = 0
    seconds: float = 0
    obstacle: str = ""

    def changes_from(self, plan: Plan) -> dict[str, str]:
        if self.obstacle:
            return {"footprint": "needed", "weights": "", "arena": "", "time": ""}
        slower = self.seconds / plan.seconds - 1 if plan.seconds else 0
        time = signed(round(100 * slower), f"{abs(slower):.0%}")
        return {
            "footprint": bytes_change(self.total_bytes - plan.footprint.total_bytes) or "same",
            "weights": bytes_change(self.weights_bytes - plan.footprint.weights_bytes) or "same",
            "arena": bytes_change(self.arena_bytes - plan.arena_bytes) or "same",
            "time": time if abs(slower) >= NOTICED_TIME else "",
        }


def measure(
    graph: Graph, others: Iterable[Pass], budgets: Budgets, threads: int
) -> tuple[Without, Plan | None]:
    """Leave out the latest pass first, so that each trial reuses the stages of the one before."""
    try:
        plan, obstacle = plan_or_obstacle(DfgPassManager(others).run(graph).graph, budgets, threads)
    except Error as error:
        plan, obstacle = None, str(error).splitlines()[0]
    if plan is None:
        return Without(obstacle=obstacle), None
    sizes = plan.footprint.total_bytes, plan.footprint.weights_bytes, plan.arena_bytes
    return Without(*sizes, plan.seconds), plan


def worth_table(plan: Plan, result: PassResult, without: Mapping[str, Without]) -> Markup:
    names = dict.fromkeys(step.name for step in result if step.name in without)
    rows = [(markup.code(name), *without[name].changes_from(plan).values()) for name in names]
    header = ["Without the pass", ">Footprint", ">Weights", ">Arena", ">Estimated time"]
    note = markup.note("The figures do not add up, because passes overlap.")
    return markup.table(header, rows, limit=100) + note if rows else Markup()
