"""The state that panes share: settings, their outcome, one selection and one current step."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from nbpasses.errors import InputError, PlanError
from nbpasses.ir import Graph, Node
from nbpasses.memory import Plan
from nbpasses.ops import Shapes, with_shapes
from nbpasses.render.pool_map import writer_of
from nbpasses.rewrite import DfgPassManager, PassLike, PassResult, PassStep
from nbpasses.runtime.compiler import thread_count
from nbpasses.runtime.feeds import Feeds, checked_inputs
from nbpasses.runtime.model import Model
from nbpasses.runtime.stepper import Stepper
from nbpasses.units import parse_bytes
from nbpasses.widgets.execution import Execution, Sample, Verdict
from nbpasses.widgets.outcome import work_out
from nbpasses.widgets.pipeline import Pipeline


class Session:
    """Each method that fails raises an `Error` and changes nothing."""

    def __init__(
        self,
        graph: Graph,
        inputs: Feeds | None = None,
        *,
        shapes: Shapes | None = None,
        passes: Iterable[PassLike] | None = None,
        budget: int | str | None = None,
        threads: int | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise InputError(
                f"expected a Graph, not a {type(graph).__name__}: "
                "make one with `nbp.load`, `nbp.GraphBuilder` or `nbp.zoo`"
            )
        graph = with_shapes(graph, shapes) if shapes else graph.copy()
        self._inputs = None
        if inputs is not None:
            arrays = checked_inputs(graph, inputs)
            self._inputs = {value.name: a for value, a in zip(graph.inputs, arrays, strict=True)}
            graph = with_shapes(graph, {name: a.shape for name, a in self._inputs.items()})
        #: Called with a few words before each piece of long work.
        self.say: Callable[[str], None] = lambda words: None
        self.listeners: list[Callable[[], None]] = []
        self.outcome = work_out(
            graph, Pipeline.of(passes), _bytes(budget), thread_count(threads), self.say
        )
        self.sample = Sample(graph, self._inputs)
        self.execution: Execution | None = None
        self.previous_plan: Plan | None = None
        #: The name of the selected op or value, or "".
        self.selected = ""
        #: The index in `plan.map.buffers` of the selected buffer.
        self.buffer: int | None = None
        #: The name of the pass whose work is shown, or "".
        self.shown_pass = ""
        #: The graph is shown as it was before the passes.
        self.original = False

    @property
    def passes(self) -> DfgPassManager:
        """The passes that are on, in order, with their options."""
        return self.outcome.pipeline.manager

    @property
    def result(self) -> PassResult:
        return self.outcome.result

    @property
    def plan(self) -> Plan:
        if self.outcome.plan is None:
            raise PlanError(self.outcome.obstacle)
        return self.outcome.plan

    @property
    def model(self) -> Model:
        return self.prepared().model

    @property
    def code(self) -> str:
        """Python that compiles `graph` as the session does."""
        outcome, lines = self.outcome, []
        shapes = {value.name: value.shape for value in outcome.graph.inputs}
        lines.append(f"passes = {self.passes.code}")
        lines.append(f"graph = nbp.with_shapes(graph, {shapes!r})")
        budget = "" if outcome.budget is None else f", budget={outcome.budget}"
        lines.append(
            f"model = nbp.compile(graph, passes=passes{budget}, threads={outcome.threads})"
        )
        return "\n".join(lines)

    def toggle(self, name: str, enabled: bool | None = None) -> None:
        self.use(self.pipeline().toggled(name, enabled))

    def move(self, name: str, position: int) -> None:
        self.use(self.pipeline().moved(name, position))

    def configure(self, name: str, /, **options: Any) -> None:
        self.use(self.pipeline().configured(name, **options))

    def pipeline(self) -> Pipeline:
        return self.outcome.pipeline.up_to_date()

    def use(self, pipeline: Pipeline) -> None:
        self._change(self.outcome.graph, pipeline, self.outcome.budget)

    def set_shapes(self, shapes: Shapes) -> None:
        self._change(with_shapes(self.outcome.graph, shapes), self.pipeline(), self.outcome.budget)

    def set_budget(self, budget: int | str | None) -> None:
        self._change(self.outcome.graph, self.pipeline(), _bytes(budget))

    def _change(self, graph: Graph, pipeline: Pipeline, budget: int | None) -> None:
        old = self.outcome
        self.outcome = work_out(graph, pipeline, budget, old.threads, self.say)
        if graph is old.graph:
            self.outcome.arenas.update(old.arenas)
        else:
            self.sample = Sample(graph, self._inputs)
        self.previous_plan, self.execution, self.buffer = old.plan, None, None
        self.notify()

    def select(self, name: str) -> None:
        """Select an op, an input or an output by name; "" selects nothing."""
        self.selected, self.buffer, self.shown_pass = name, None, self.shown_pass * bool(name)
        self.notify()

    def select_buffer(self, index: int) -> None:
        """Select a buffer of the plan's map, and the op that first writes it."""
        pool = self.plan.map
        writer = writer_of(pool, pool.buffers[index])
        self.selected, self.buffer, self.shown_pass = writer.name, index, ""
        self.notify()

    def show_pass(self, name: str) -> None:
        """Show what a pass did; "" goes back to the graph."""
        if name:
            self.pipeline().index(name)
        self.selected, self.buffer, self.shown_pass = "", None, name
        self.notify()

    @property
    def shown_step(self) -> PassStep | None:
        return next((step for step in self.result if step.name == self.shown_pass), None)

    @property
    def selected_node(self) -> Node | None:
        """From the graph that is shown, or else from any that has it."""
        step = self.shown_step
        graphs = [step.after, step.before] if step else [self.outcome.graph] * self.original
        graphs += [self.outcome.final_graph, self.outcome.graph]
        nodes = (node for graph in graphs for block in graph.walk() for node in block.nodes)
        return next((n for n in nodes if n.name == self.selected), None) if self.selected else None

    @property
    def selected_step(self) -> int | None:
        """The step of the plan's map at which the selected op runs."""
        steps = self.outcome.plan.map.steps if self.outcome.plan else []
        matching = [step.index for step in steps if step.name == self.selected]
        return self.current_step if self.current_step in matching else next(iter(matching), None)

    @property
    def stepper(self) -> Stepper | None:
        return self.execution.stepper if self.execution else None

    @property
    def current_step(self) -> int | None:
        """The step of the plan's map that ran last."""
        return self.stepper.current.step if self.stepper and self.stepper.current else None

    def prepared(self) -> Execution:
        if self.execution is None:
            self.execution = Execution(self.plan, self.sample)
        return self.execution

    def run(self) -> Verdict:
        """Run the plan, and compare its outputs with the reference's, which has no passes."""
        verdict = self.prepared().run(self.say)
        self.notify()
        return verdict

    @contextmanager
    def stepping(self) -> Iterator[Stepper]:
        """Move the stepper inside this block; the panes then follow it."""
        stepper = self.prepared().started(self.say)
        try:
            yield stepper
        finally:
            step = self.current_step
            self.shown_pass = ""
            self.select("" if step is None else self.plan.map.steps[step].name)

    def step(self, count: int = 1) -> None:
        """Forwards, or back if `count` is negative."""
        with self.stepping() as stepper:
            (stepper.step if count >= 0 else stepper.back)(abs(count))

    def step_op(self, direction: int = 1) -> None:
        """To the next step of the map, through the rest of a loop if need be; or, for -1, back."""
        with self.stepping() as stepper:
            goal = (stepper.current.step if stepper.current else -1) + direction
            if direction < 0:
                stepper.reset()
            while not stepper.done and (stepper.current.step if stepper.current else -1) < goal:
                stepper.step()

    def notify(self) -> None:
        for listener in self.listeners:
            listener()


def _bytes(budget: int | str | None) -> int | None:
    return None if budget is None else parse_bytes(budget)
