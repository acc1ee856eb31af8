"""Keep some of a graph's outputs, or slices of them. Passes then drop the work for the rest."""

from collections.abc import Iterable, Mapping
from typing import Any

from nbpasses.builder import GraphBuilder
from nbpasses.errors import GraphError, InputError
from nbpasses.ir import Graph, Value
from nbpasses.ops import emit
from nbpasses.ops.carried import carried_by
from nbpasses.rewrite.edits import remove_unused

#: Names, or for each name a NumPy index such as `numpy.s_[:, -1]`, or `...` for all of it.
Outputs = str | Iterable[str] | Mapping[str, Any]


def with_outputs(graph: Graph, outputs: Outputs) -> Graph:
    """A copy that gives only these outputs, and those that it carries. Its inputs all stay."""
    if not isinstance(outputs, Iterable):
        raise InputError(f"outputs must be names, or a dict of names and indices, not {outputs!r}")
    if not isinstance(outputs, Mapping):
        outputs = dict.fromkeys([outputs] if isinstance(outputs, str) else outputs, ...)
    carried = dict.fromkeys((each.output for each in carried_by(graph)), ...)
    offered = [name for name in graph.outputs if name not in carried]
    for name in outputs:
        if name not in offered:
            fault = "is carried: read it from the state" if name in carried else "is not an output"
            raise InputError(f"`{name}` {fault}; the outputs are {', '.join(offered)}")
    if not (outputs or carried):
        raise InputError(f"keep at least one of the outputs {', '.join(offered)}")
    graph = graph.copy()
    former = dict(graph.outputs)
    graph.clear_outputs()
    for name, index in {**outputs, **carried}.items():
        value = former[name]
        graph.set_output(name, value if index is ... else _indexed(graph, name, value, index))
    remove_unused(graph, former.values())
    return graph


def _indexed(graph: Graph, name: str, value: Value, index: Any) -> Value:
    if value.shape is None:
        raise InputError(f"the output `{name}` cannot be sliced, as its rank is not known")
    builder = GraphBuilder()
    try:
        part = builder.build(part=builder.input(name, value.shape, value.dtype)[index])
    except (GraphError, TypeError, ValueError) as error:
        raise InputError(f"the output `{name}` cannot take the index {index!r}: {error}") from None
    for node in part.nodes:  # A chain, in which a gather also has a table.
        tables = [graph.add_weight(v.name, v.weight) for v in node.inputs if v.weight]
        value = emit(graph, node.op, [value, *tables], node.attrs, name=f"{name}.{node.op}").output
    return value
