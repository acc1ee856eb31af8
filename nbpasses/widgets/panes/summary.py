"""The headline figures, the input shapes and the budget."""

from nbpasses.ir import UNKNOWN, Shape, Value, is_static
from nbpasses.ops.binding import DECLARED
from nbpasses.render.markup import clip, counted
from nbpasses.units import format_bytes, parse_shape
from nbpasses.widgets.panes.pane import Pane


class SummaryPane(Pane):
    script = "summary"

    def start(self) -> None:
        self._drawn: object = None

    def refresh(self) -> None:
        outcome, before = self.session.outcome, self.session.previous_plan
        if outcome is self._drawn:
            return
        self._drawn = outcome
        ops = [graph.op_counts().total() for graph in (outcome.graph, outcome.final_graph)]
        remark = f"from {ops[0]:,}" if ops[0] != ops[1] else ""
        figures = [{"name": "ops", "value": f"{ops[1]:,}", "remark": remark}]
        if plan := outcome.plan:
            moved = before is not None and before.arena_bytes != plan.arena_bytes
            remark = f"was {format_bytes(before.arena_bytes)}" if before and moved else ""
            figures.insert(
                0, {"name": "arena", "value": format_bytes(plan.arena_bytes), "remark": remark}
            )
            results = (value for node in outcome.graph.nodes for value in node.outputs)
            unshared = sum(v.nbytes for v in results if not outcome.graph.is_output(v))
            figures.insert(1, {"name": "unshared", "value": format_bytes(unshared), "remark": ""})
        self.state = {
            "title": clip(outcome.graph.name, 40),
            "figures": figures,
            "inputs": [
                {"name": name, "label": _label(values), "shape": _typable(values[0].shape)}
                for name, values in self._input_groups().items()
            ],
            "budget": "" if outcome.budget is None else format_bytes(outcome.budget),
        }

    def _input_groups(self) -> dict[str, list[Value]]:
        """Inputs whose named dimensions agree, as tokens and their mask do, share one field."""
        graph = self.session.outcome.graph
        groups: dict[object, list[Value]] = {}
        for value in graph.inputs:
            declared = graph.attrs.get(DECLARED, {}).get(value.name, value.shape)
            named = declared and not is_static(declared) and UNKNOWN not in declared
            if value.shape != ():
                groups.setdefault((declared, value.shape) if named else value, []).append(value)
        return {values[0].name: values for values in groups.values()}

    def on_shapes(self, shapes: dict[str, str]) -> None:
        groups = self._input_groups()
        typed = {name: parse_shape(text) for name, text in shapes.items() if text.strip()}
        self.session.set_shapes({v.name: shape for n, shape in typed.items() for v in groups[n]})

    def on_budget(self, text: str) -> None:
        self.session.set_budget(text.strip() or None)

    def facts(self) -> str:
        outcome = self.session.outcome
        arena = f"arena {format_bytes(outcome.plan.arena_bytes)}" if outcome.plan else "no plan"
        return f"{counted(outcome.final_graph.op_counts().total(), 'op')}, {arena}"


def _label(values: list[Value]) -> str:
    return clip(values[0].name, 20) + f" and {len(values) - 1} more" * (len(values) > 1)


def _typable(shape: Shape | None) -> str:
    if is_static(shape):
        return "x".join(map(str, shape))
    return ", ".join(
        str(d) if str(d).isdigit() or str(d).isidentifier() else "?" for d in shape or ()
    )
