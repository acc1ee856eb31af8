"""Say which steps of a plan run in Python, and how to export the rest."""

from collections.abc import Iterator

from nbpasses.errors import UnsupportedError
from nbpasses.ir import Graph, Node
from nbpasses.ops.misfit import MISFIT
from nbpasses.plan.plan import STAGE, Plan
from nbpasses.plan.steps import Kernel


def _numpy_nodes(plan: Plan, outer: Node | None = None) -> Iterator[tuple[Node, Node]]:
    """Each op that has no kernel, with the op of the outermost graph that it is part of."""
    for step in plan.steps:
        if step.kernel is Kernel.REGIONS:
            for nested in plan.nested[step]:
                yield from _numpy_nodes(nested, outer or step.node)
        elif step.node.op == STAGE:
            yield step.node, step.node.attrs["rest"].compiler.graph.nodes[0]
        elif step.kind.in_python and step.node.op != MISFIT:  # That one only reports an error.
            yield step.node, outer or step.node


def _source_name(source: Graph, *nodes: Node) -> str | None:
    """Passes may have renamed an op, or have moved it into a region."""
    for node in nodes:
        results = {value.name for value in node.outputs}
        for each in source.nodes:
            if each.name == node.name or any(value.name in results for value in each.outputs):
                return each.name
    return None


def refuse_numpy_steps(plan: Plan, source: Graph) -> None:
    if not (found := list(_numpy_nodes(plan))):
        return
    names: dict[str, dict[str, None]] = {}
    for node, outer in found:
        if node.op == STAGE:
            names["layers whose shapes depend on data, from"] = {f"`{outer.name}`": None}
        else:
            names.setdefault(node.op, {})[f"`{node.name}`"] = None
    listed = "; ".join(f"{op} {', '.join(nodes)}" for op, nodes in names.items())
    cuts = dict.fromkeys(filter(None, (_source_name(source, *pair) for pair in found)))
    raise UnsupportedError(
        f"`{source.name}` cannot be exported, since these run in Python: {listed}. "
        "Export the part before them, and do the rest in your program: "
        f"nbp.compile(nbp.cut_before(graph, {', '.join(map(repr, cuts)) or 'NAME'}))"
    )
