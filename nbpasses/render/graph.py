"""Displays of graphs, nodes and values."""

from collections.abc import Iterable, Sequence

from markupsafe import Markup

from nbpasses.analysis.gaps import Gaps, gaps_of
from nbpasses.analysis.liveness import result_bytes
from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.text import attrs_text
from nbpasses.ops import flops, op_of
from nbpasses.render import markup
from nbpasses.render.drawing.drawing import Drawing
from nbpasses.render.markup import Name, code, counted, shape_text, tag
from nbpasses.units import format_bytes


def type_text(value: Value) -> str:
    return f"{value.dtype} {markup.clip(shape_text(value.shape), 80)}"


def size_text(value: Value) -> str:
    return format_bytes(value.nbytes) if value.is_static else "unknown"


def graph_facts(graph: Graph, gaps: Gaps) -> list[str]:
    weights = sum(value.nbytes for block in graph.walk() for value in block.weights)
    return [
        counted(graph.op_counts().total(), "op"),
        f"weights {format_bytes(weights)}",
        f"intermediate results {gaps.figure(result_bytes(graph))}",
    ]


def graph_html(graph: Graph) -> Markup:
    gaps = gaps_of(graph)
    return markup.card(
        f"Graph {graph.name}",
        graph_facts(graph, gaps),
        markup.columns(Drawing(graph).figure(), graph_tables(graph)),
        markup.folded("Text form", markup.listing(str(graph).splitlines())),
        gaps=gaps,
    )


def graph_tables(graph: Graph) -> Markup:
    ports = [("input", value.name, value) for value in graph.inputs]
    ports += [("output", name, value) for name, value in graph.outputs.items()]
    counts = graph.op_counts().most_common()
    rows = [(code(op), f"{count:,}", markup.bar(count / counts[0][1])) for op, count in counts]
    ops = markup.table(["Op", ">Count", ""], rows, limit=8) if rows else None
    return markup.join([_value_table("Interface", ports), _largest_results(graph), ops])


def _largest_results(graph: Graph) -> Markup | None:
    results = [value for node in graph.nodes for value in node.outputs]
    sized = sorted((value for value in results if value.is_static), key=lambda v: -v.nbytes)
    if not sized or not all(value.is_static for value in graph.inputs):
        return None
    title = "Largest results" + " of known size" * (len(sized) < len(results))
    return _value_table(title, [("", value.name, value) for value in sized[:5]])


def _value_table(title: str, values: Iterable[tuple[str, str, Value]]) -> Markup:
    rows = [
        (Name(name, 44, ", ".join(filter(None, (role, type_text(value))))), size_text(value))
        for role, name, value in values
    ]
    return markup.table([title, ">Bytes"], rows, limit=10)


def node_details(node: Node) -> Markup:
    rows: list[tuple[str, object]] = []
    if node.source is not None:
        rows.append(("in the file", markup.prose(f"`{node.source.type}` `{node.source.name}`")))
    if node.scope:
        rows.append(("scope", markup.clip(node.scope)))
    if settings := attrs_text(node.attrs):
        rows.append(("attributes", _lines(settings)))
    hints = dict(node.hints)
    if op_of(node) is None:
        rows.append(("cannot run", markup.prose(hints.pop("unsupported", "the op is unknown"))))
    if marks := attrs_text(hints):
        rows.append(("marks", _lines(marks)))
    if op_of(node) and all(value.is_static for value in (*node.inputs, *node.outputs)):
        rows.append(("arithmetic", f"{flops(node):,} FLOP"))
    parts: list[object] = [markup.properties(rows)]
    for title, values in (("Writes", node.outputs), ("Reads", node.inputs)):
        more = markup.note(f"… and {len(values) - 12:,} more") if len(values) > 12 else None
        parts += [markup.heading(title), [value_summary(value) for value in values[:12]], more]
    return markup.join(parts)


def _lines(texts: Sequence[str]) -> list[Markup]:
    return [tag("div", code(text)) for text in texts[:20]]


def value_summary(value: Value) -> Markup:
    role = "weight, " if value.weight else ""
    shared = (
        [", in the variable ", code(value.storage, 30)] if value.storage != value.name else None
    )
    facts = tag("div", f"{role}{type_text(value)}, {size_text(value)}", style=markup.MUTED)
    return tag("div", code(value.name, 60), shared, facts, style="margin-bottom:3px")
