"""What one choice of shapes, passes and budget leads to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from nbpasses.analysis.gaps import Gaps, gaps_of
from nbpasses.errors import PlanError
from nbpasses.ir import Graph, Node
from nbpasses.memory import Plan
from nbpasses.memory.budgets import Budgets
from nbpasses.ops import Shapes
from nbpasses.ops.dimensions import Dimensions
from nbpasses.plan.paths import OpPath, ops_by_path
from nbpasses.plan.peak import Peak
from nbpasses.render.markup import counted
from nbpasses.render.page import Findings
from nbpasses.render.plan import plan_or_obstacle
from nbpasses.render.worth import Without, measure
from nbpasses.rewrite import DfgPassManager, Pass, PassResult, PassStep
from nbpasses.rewrite.interface import Carry
from nbpasses.runtime.model import Model
from nbpasses.tuning.budgets import MOST_OPS_IN_KEPT_PLANS
from nbpasses.widgets.pipeline import Entry
from nbpasses.zoo.samples import decoding_sizes


@dataclass(frozen=True, eq=False)
class Outcome:
    """`graph` has its shapes but no passes. Where `plan` is None, `obstacle` says why."""

    graph: Graph
    entries: tuple[Entry, ...]
    budgets: Budgets
    threads: int
    #: What gave the user's graph its state, if the explorer did.
    carry: Carry | None
    result: PassResult
    plan: Plan | None
    obstacle: str
    #: By pass, as far as they have been measured.
    without: dict[str, Without] = field(default_factory=dict)
    #: The plans of pipelines that are one toggle away, which then needs no search.
    nearby_plans: dict[str, Plan] = field(default_factory=dict)

    @property
    def passes(self) -> DfgPassManager:
        return _manager(self.entries)

    @cached_property
    def steps(self) -> dict[str, PassStep]:
        return {entry.name: step for entry, step in zip(self.entries, self.result, strict=True)}

    @property
    def final_graph(self) -> Graph:
        """What runs: under a budget, the planner may repeat ops of the passes' result."""
        return self.plan.graph if self.plan else self.result.graph

    @cached_property
    def ops(self) -> dict[OpPath, Node]:
        return ops_by_path(self.final_graph)

    @cached_property
    def gaps(self) -> Gaps:
        return self.plan.gaps if self.plan else gaps_of(self.result.graph)

    def require_plan(self) -> Plan:
        if self.plan is None:
            raise PlanError(self.obstacle)
        return self.plan

    @cached_property
    def peak(self) -> Peak:
        return self.require_plan().explain_peak()

    @cached_property
    def model(self) -> Model:
        return Model.from_plan(self.require_plan())

    @property
    def findings(self) -> Findings:
        return Findings(
            self.graph,
            self.result,
            self.plan,
            self.obstacle,
            self.budgets,
            self.threads,
            self.without,
        )

    @property
    def facts(self) -> str:
        ops = counted(self.final_graph.op_counts().total(), "op")
        if self.plan is None:
            return f"{ops}, no plan"
        sizes = self.plan.footprint.total_bytes, self.plan.arena_bytes
        return "{}, footprint {}, arena {}".format(ops, *map(self.gaps.figure, sizes))

    @cached_property
    def code(self) -> str:
        """Python that compiles `graph` to this plan."""
        budgets = "".join(f", {name}={nbytes}" for name, nbytes in self.budgets.arguments.items())
        # A graph takes its state only once, so the code leaves `graph` without it.
        name, source = "graph", "graph"
        if self.carry is not None:
            name, source = "carrying", f"nbp.with_state(graph, {self.carry!r})"
        return (
            f"passes = {self.result.code}\n"
            f"{name} = nbp.with_shapes({source}, {_shapes(self.graph)!r})\n"
            f"model = nbp.compile({name}, passes=passes{budgets}, threads={self.threads})"
        )

    @property
    def unmeasured(self) -> list[str]:
        """A pass that changed nothing needs no measuring."""
        changing = (name for name, step in self.steps.items() if step.changed)
        return [name for name in changing if name not in self.without] if self.plan else []

    def measure_next(self) -> None:
        for name in self.unmeasured[-1:]:
            others = [entry.pass_ for entry in self.entries if entry.name != name]
            self.without[name], plan = measure(
                self._trial_graph, others, self.budgets, self.threads
            )
            self._keep(others, plan)

    def _keep(self, passes: Iterable[Pass], plan: Plan | None) -> None:
        ops = sum(len(kept.graph) for kept in self.nearby_plans.values())
        if plan and ops < MOST_OPS_IN_KEPT_PLANS and (key := _key(passes)) is not None:
            self.nearby_plans[key] = plan

    @cached_property
    def _trial_graph(self) -> Graph:
        """Managers keep the stages of a graph's last run, and `graph`'s serve the next toggle."""
        return self.graph.copy()


def _shapes(graph: Graph) -> Shapes:
    """By input; or by label, for a decoder with its many caches."""
    shapes = {value.name: value.shape for value in graph.inputs if value.shape is not None}
    sizes = decoding_sizes(graph)
    return sizes if sizes and Dimensions(graph).shapes_at(sizes) == shapes else shapes


def _manager(entries: Iterable[Entry]) -> DfgPassManager:
    return DfgPassManager([entry.pass_ for entry in entries])


def _key(passes: Iterable[Pass]) -> str | None:
    """None if any pass is a user's, which may read anything and so must run anew."""
    listed = list(passes)
    return repr(listed) if all(each.built_in for each in listed) else None


def work_out(
    graph: Graph,
    entries: tuple[Entry, ...],
    budgets: Budgets,
    threads: int,
    carry: Carry | None,
    say: Callable[[str], None],
    previous: Outcome | None = None,
) -> Outcome:
    """A graph that cannot be planned still has an outcome; a budget that cannot be met has none."""
    say("Running the passes")
    result = _manager(entries).run(graph)
    say("Planning memory")
    if previous and (previous.graph, previous.budgets) != (graph, budgets):
        previous = None
    key = _key(entry.pass_ for entry in entries)
    known = previous.nearby_plans.get(key) if previous and key is not None else None
    plan, obstacle = (known, "") if known else plan_or_obstacle(result.graph, budgets, threads)
    outcome = Outcome(graph, entries, budgets, threads, carry, result, plan, obstacle)
    if previous:
        outcome._keep((entry.pass_ for entry in previous.entries), previous.plan)
    return outcome
