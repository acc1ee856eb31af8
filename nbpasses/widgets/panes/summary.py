"""The headline figures, the input shapes and the budgets."""

from collections.abc import Mapping
from typing import Any

from nbpasses.analysis.liveness import result_bytes
from nbpasses.ir import UNKNOWN, Graph, Shape, Value, is_static
from nbpasses.kernels.emit.processor import NAMED
from nbpasses.memory import Plan
from nbpasses.ops import Shapes
from nbpasses.ops.carried import carried_by
from nbpasses.ops.dimensions import Dimensions, declared_shapes
from nbpasses.render import report
from nbpasses.render.markup import clip, join, prose, tag
from nbpasses.units import format_bytes, parse_shape
from nbpasses.widgets.exporting import export, usual_folder
from nbpasses.widgets.outcome import Outcome
from nbpasses.widgets.panes.pane import Pane, View
from nbpasses.widgets.state import State
from nbpasses.zoo.samples import decoding_sizes, example_shape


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
        graph = self.session.state.outcome.graph
        groups = _input_groups(graph)
        typed = {v.name: parse_shape(text) for name, text in shapes.items() for v in groups[name]}
        limits: dict[str, Any] = {
            name: text.strip() or None for name, text in budgets.items() if text is not None
        }
        self.session.change(shapes=_completed(graph, typed) or None, **limits)

    def on_report(self) -> None:
        print(f"Wrote {report(self.session).resolve()}")  # noqa: T201 (the pane shows it)

    def on_export(self, folder: str, target: str, replace: bool, smaller: bool = False) -> None:
        self.session.say("Compiling and linking; the first time for a target is the slowest")
        path = export(self.session.outcome, folder.strip(), target or None, replace, smaller)
        print(f"Exported to {path.resolve()}")  # noqa: T201

    def facts(self) -> str:
        return self.session.state.outcome.facts


def _completed(graph: Graph, typed: Mapping[str, Any]) -> Shapes:
    """A label that had no size yet, such as the batch, takes the typed one in all inputs."""
    dimensions, shapes = Dimensions(graph), dict(typed)
    unsized = set(dimensions.labels) - dimensions.sizes.keys()
    for name, shape in typed.items():
        for label, size in zip(declared_shapes(graph)[name] or (), shape, strict=False):
            if label in unsized and isinstance(size, int) and size >= 0:
                shapes.setdefault(str(label), size)
    return shapes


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
    examples = _examples(outcome.graph)
    return {
        "title": clip(outcome.graph.name, 40),
        "figures": [dict(zip(("name", "value", "remark"), row, strict=True)) for row in figures],
        "inputs": [
            {
                "name": name,
                "label": _label(values),
                "shape": _typable(values[0].shape),
                "example": _typable(examples[name]),
            }
            for name, values in _input_groups(outcome.graph).items()
        ],
        "export": {
            "example": usual_folder(outcome.graph.name),
            "is_open": bool(Dimensions(outcome.graph).labels),
            "has_cache": bool(Dimensions(outcome.graph).caches),
            "targets": [("", "this CPU"), *((name, name) for name in NAMED)],
        },
        "budget": _typed_bytes(outcome.budgets.arena),
        "total_budget": _typed_bytes(outcome.budgets.total),
    }


def _sizes(plan: Plan) -> dict[str, int]:
    sizes = {"footprint": plan.footprint.total_bytes, "arena": plan.arena_bytes}
    return sizes | {"state": plan.footprint.state_bytes} if carried_by(plan.graph) else sizes


def _typed_bytes(nbytes: int | None) -> str:
    return "" if nbytes is None else format_bytes(nbytes)


def _examples(graph: Graph) -> Mapping[str, Shape]:
    if sizes := decoding_sizes(graph):
        return Dimensions(graph).shapes_at(sizes)
    return {name: example_shape(shape) for name, shape in declared_shapes(graph).items()}


def _input_groups(graph: Graph) -> dict[str, list[Value]]:
    """Inputs whose named dimensions agree, as tokens and their mask do, share one field."""
    groups: dict[object, list[Value]] = {}
    for value, declared in zip(graph.inputs, declared_shapes(graph).values(), strict=True):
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
