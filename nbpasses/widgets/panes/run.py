"""Run the plan whole or a step at a time, and look into the arena."""

from dataclasses import dataclass, replace

from markupsafe import Markup

from nbpasses.debug.stepper import Stepper
from nbpasses.ir import Node
from nbpasses.plan.paths import OpPath
from nbpasses.plan.poolmap import MapStep
from nbpasses.render import markup, stepping
from nbpasses.render.markup import code, tag
from nbpasses.render.runs import outputs_verdict
from nbpasses.render.tensors import heat_map, statistics
from nbpasses.widgets.execution import COMPARING, Verdict, verdict_html
from nbpasses.widgets.panes.pane import Pane, View
from nbpasses.widgets.state import State

_STATISTICS_WIDTH = 290


@dataclass(frozen=True)
class _Options:
    width: int = 900
    checking: bool = False
    #: The output that is shown, or None for the stepper's tensor: whichever ran last.
    output: str | None = None
    verdict: Verdict | None = None
    position: int = 0


class RunPane(Pane):
    script = "run"
    options: _Options = _Options()

    def view(self, state: State, options: _Options) -> View:
        stepper, verdict = state.stepper, state.verdict
        position = stepper.position if stepper else 0
        options = _following(options, verdict, position)
        room, art, tensor = max(200, options.width - _STATISTICS_WIDTH), "", Markup()
        if stepper and position:
            art = self.memo(_arena, stepper, position, options.width)
        if verdict and options.output is not None:
            tensor = self.memo(_output, verdict, options.output, room)
        elif stepper and position:
            path = state.selection.path
            subject = path, state.outcome.ops.get(path, state.selected_node), state.selected_step
            tensor = self.memo(_tensor, stepper, position, *subject, room, options.checking)
        shown = {
            "ready": state.outcome.plan is not None,
            "position": position,
            "done": bool(stepper and stepper.done),
            "status": stepping.position_text(stepper) if stepper else "not started",
            "target": state.selected_step is not None,
            "checking": options.checking,
            "verdict": verdict_html(verdict) if verdict else "",
            "outputs": _outputs(verdict) if verdict else [],
            "output": options.output,
            "tensor": tensor,
        }
        return View(options, shown, art)

    def on_run(self) -> None:
        self.session.run()

    def on_output(self, name: str) -> None:
        self.adjust(output=name)

    def on_step(self, count: int) -> None:
        self.session.step(count)

    def on_step_op(self, direction: int) -> None:
        self.session.step_op(direction)

    def on_reset(self) -> None:
        with self.session.stepping() as stepper:
            stepper.reset()

    def on_run_to(self) -> None:
        self.session.run_to_selected()

    def on_check(self, checking: bool) -> None:
        self.session.say(COMPARING)
        self.adjust(
            checking=checking, output=None if self.options.position else self.options.output
        )

    def on_resize(self, width: int) -> None:
        self.adjust(width=width)

    def facts(self) -> str:
        return str(self.state["status"])


def _following(options: _Options, verdict: Verdict | None, position: int) -> _Options:
    """A run shows the first output that differs, or else the first; a step shows its tensor."""
    output = options.output
    if position != options.position and position:
        output = None
    elif verdict and (verdict is not options.verdict or (output is None and not position)):
        wrong = filter(verdict.differs, verdict.outputs)
        output = next(wrong, next(iter(verdict.outputs), None))
    return replace(options, output=output if verdict else None, verdict=verdict, position=position)


def _outputs(verdict: Verdict) -> list[tuple[str, str]]:
    """Each with its entry in the menu."""
    return [
        (name, "✗ " * verdict.differs(name) + markup.clip(name, 30)) for name in verdict.outputs
    ]


def _output(verdict: Verdict, name: str, width: int) -> Markup:
    array = verdict.outputs[name]
    rows = [("output", code(name, 30)), ("shape", markup.shape_text(array.shape))]
    facts = markup.properties([*rows, *statistics(array)])
    if len(verdict.outputs) > 1 and name in verdict.errors:
        facts += outputs_verdict({name: verdict.errors[name]}, verdict.tolerance)
    return tag("div", facts) + heat_map(array, (), array.shape, width).inline()


def _arena(stepper: Stepper, position: int, width: int) -> Markup:
    return stepping.arena_picture(stepper, width).inline()


def _tensor(
    stepper: Stepper,
    position: int,
    path: OpPath,
    node: Node | None,
    step: MapStep | None,
    width: int,
    checking: bool,
) -> Markup:
    if node is None or not node.outputs:
        return Markup()
    value = stepping.written_value(node, step)
    facts, picture = stepping.tensor_view(stepper, value, path[:-1], width, checking)
    return tag("div", facts) + (picture.inline() if picture else "")
