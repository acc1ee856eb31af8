"""Run the plan whole or a step at a time, and look into the arena."""

from markupsafe import Markup

from nbpasses.errors import InputError
from nbpasses.render import markup, stepping
from nbpasses.render.markup import code, tag
from nbpasses.render.tensors import heat_map, statistics
from nbpasses.widgets.execution import Verdict
from nbpasses.widgets.panes.pane import Pane

_STATISTICS_WIDTH = 290


class RunPane(Pane):
    script = "run"

    def start(self) -> None:
        self._width, self._checking = 900, False
        self._drawn: object = None
        self._tensor = Markup()

    def refresh(self) -> None:
        session, stepper = self.session, self.session.stepper
        verdict = session.execution.verdict if session.execution else None
        position = stepper.position if stepper else 0
        looks = (session.selected, self._width, self._checking)
        wanted = (stepper, position, *looks) if position else verdict and (verdict, self._width)
        with self.hold_sync():
            if wanted != self._drawn:
                self._drawn = wanted
                self._draw(verdict)
            self.state = {
                "ready": session.outcome.plan is not None,
                "position": position,
                "done": bool(stepper and stepper.done),
                "status": self.facts(),
                "target": session.selected_step is not None,
                "checking": self._checking,
                "verdict": self._verdict(verdict) if verdict else "",
                "tensor": self._tensor,
            }

    def _draw(self, verdict: Verdict | None) -> None:
        stepper, node = self.session.stepper, self.session.selected_node
        room = max(200, self._width - _STATISTICS_WIDTH)
        self.art, self._tensor = "", Markup()
        if stepper and stepper.position:
            self.art = stepping.arena_picture(self.session.plan, stepper, self._width).inline()
            if node and node.outputs:
                facts, picture = stepping.tensor_view(stepper, node.output, room, self._checking)
                self._tensor = tag("div", facts) + (picture.inline() if picture else "")
        elif verdict and verdict.outputs:
            name, array = next(iter(verdict.outputs.items()))
            rows = [("output", code(name, 30)), ("shape", markup.shape_text(array.shape))]
            facts = markup.properties([*rows, *statistics(array)])
            self._tensor = tag("div", facts) + heat_map(array, (), array.shape, room).inline()

    def _verdict(self, verdict: Verdict) -> Markup:
        inputs = "your inputs" if self.session.sample.given else "random inputs"
        worst = max(verdict.errors.values(), default=0)
        return markup.join(
            [stepping.agreement(worst), f" on {inputs}; {verdict.seconds * 1e3:.3g} ms"]
        )

    def on_run(self) -> None:
        self.session.run()

    def on_step(self, count: int) -> None:
        self.session.step(count)

    def on_step_op(self, direction: int) -> None:
        self.session.step_op(direction)

    def on_reset(self) -> None:
        with self.session.stepping() as stepper:
            stepper.reset()

    def on_run_to(self) -> None:
        name = self.session.selected
        if self.session.selected_step is None:
            raise InputError("select an op that is a step of the plan, in the graph or the map")
        with self.session.stepping() as stepper:
            firing = stepper.run_to(name).current
            if firing and self.session.plan.map.steps[firing.step].name != name:
                stepper.reset().run_to(name)  # It had run already.

    def on_check(self, checking: bool) -> None:
        self.session.say("Running the NumPy reference, to compare")
        self._checking = checking
        self.refresh()

    def on_resize(self, width: int) -> None:
        self._width = width
        self.refresh()

    def facts(self) -> str:
        stepper = self.session.stepper
        return stepping.position_text(self.session.plan, stepper) if stepper else "not started"
