"""The headline figures, the input shapes and the budgets."""

from typing import Any

from nbpasses.analysis.liveness import result_bytes
from nbpasses.ir import UNKNOWN, Graph, Shape, Value, is_static
from nbpasses.memory import Plan
from nbpasses.ops.binding import DECLARED
from nbpasses.render import report
from nbpasses.render.markup import clip, join, prose, tag
from nbpasses.units import format_bytes, parse_shape
from nbpasses.widgets.outcome import Outcome
from nbpasses.widgets.panes.pane import Pane, View
from nbpasses.widgets.state import State
from nbpasses.zoo.samples import example_shape


class SummaryPane(Pane):
    script = "summary"

    def view(self, state: State, options: None) -> View:
        gaps = state.outcome.gaps
        # Open shapes are mended in the fields, not as the note on them says.
        notes = filter(None, [state.staleness, *gaps.notes[gaps.is_open :]])
        cautions = join(tag("div", prose(line)) for note in notes for line in note.splitlines())
        headline = self.memo(_headline, state.outcome, state.previous_plan)
        return View(options, headline | {"cautions": cautions})

    def on_settings(self, shapes: dict[str, str], **budgets: str | None) -> None:
        """The fields that were edited, together: a shape may fit only with a new budget."""
        groups = _input_groups(self.session.state.outcome.graph)
        typed = {v.name: parse_shape(text) for name, text in shapes.items() for v in groups[name]}
        limits: dict[str, Any] = {
            name: text.strip() or None for name, text in budgets.items() if text is not None
        }
        self.session.change(shapes=typed or None, **limits)

    def on_report(self) -> None:
        print(f"Wrote {report(self.session).resolve()}")  # noqa: T201 (the pane shows it)

    def facts(self) -> str:
        return self.session.state.outcome.facts


def _headline(outcome: Outcome, before: Plan | None) -> dict[str, Any]:
    figures, figure = [], outcome.gaps.figure
    if plan := outcome.plan:
        old = _sizes(before or plan)
        for name, nbytes in _sizes(plan).items():
            remark = f"was {format_bytes(old[name])}" * (old[name] != nbytes)
            figures.append((name, figure(nbytes), remark))
        figures.append(("unshared", figure(result_bytes(outcome.graph)), ""))
    else:
        figures.append(("footprint", "unknown", ""))
        figures.append(("arena", "unknown", "type a shape" * outcome.gaps.is_open))
    first, last = (graph.op_counts().total() for graph in (outcome.graph, outcome.final_graph))
    figures.append(("ops", f"{last:,}", f"from {first:,}" * (first != last)))
    return {
        "title": clip(outcome.graph.name, 40),
        "figures": [dict(zip(("name", "value", "remark"), row, strict=True)) for row in figures],
        "inputs": [
            {
                "name": name,
                "label": _label(values),
                "shape": _typable(values[0].shape),
                "example": _typable(example_shape(_declared(outcome.graph, values[0]))),
            }
            for name, values in _input_groups(outcome.graph).items()
        ],
        "budget": _typed_bytes(outcome.budgets.arena),
        "total_budget": _typed_bytes(outcome.budgets.total),
    }


def _sizes(plan: Plan) -> dict[str, int]:
    return {"footprint": plan.footprint.total_bytes, "arena": plan.arena_bytes}


def _typed_bytes(nbytes: int | None) -> str:
    return "" if nbytes is None else format_bytes(nbytes)


def _declared(graph: Graph, value: Value) -> Shape | None:
    declared: Shape | None = graph.attrs.get(DECLARED, {}).get(value.name, value.shape)
    return declared


def _input_groups(graph: Graph) -> dict[str, list[Value]]:
    """Inputs whose named dimensions agree, as tokens and their mask do, share one field."""
    groups: dict[object, list[Value]] = {}
    for value in graph.inputs:
        declared = _declared(graph, value)
        named = declared and not is_static(declared) and UNKNOWN not in declared
        if value.shape != ():
            groups.setdefault((declared, value.shape) if named else value, []).append(value)
    return {values[0].name: values for values in groups.values()}


def _label(values: list[Value]) -> str:
    return clip(values[0].name, 20) + f" and {len(values) - 1} more" * (len(values) > 1)


def _typable(shape: Shape | None) -> str:
    if is_static(shape):
        return "x".join(map(str, shape))
    return ", ".join(
        str(d) if str(d).isdigit() or str(d).isidentifier() else "?" for d in shape or ()
    )
