"""Join late: `f(concat(a, b)) = concat(f(a), f(b))`, along an axis on which `f` mixes nothing.

A detector joins the wide maps of its heads, splits them into boxes and classes, and only then
narrows them. Done map by map, that needs no wide joined tensor.
"""

import itertools
from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import attrs_of, emit, is_view, reach
from nbpasses.passes.tiling.parts import Part, Recipe, cut_of, follow, replaces_whole, trace
from nbpasses.rewrite import Pass, Record, opaque_use, register_pass, remove_unused, replace

_LONGEST_CHAIN = 8


@register_pass
@dataclass(frozen=True)
class ConcatLastPass(Pass):
    """Undo a concat that is only split again, and narrow each part of a concat before joining.

    Concats of under `least_bytes` are left alone.
    """

    least_bytes: int = 64 * 1024

    def run(self, graph: Graph, record: Record) -> None:
        if not any(self._is_large_concat(node) for node in graph.nodes):
            return
        old = set(graph.nodes)
        for node in graph.nodes:
            if node.op == "split" and node in graph and node.inputs[0].nbytes >= self.least_bytes:
                _undo_split(graph, node, record)
        for node in graph.nodes:
            if node in graph and self._is_large_concat(node):
                _join_before_split(graph, node, record)
                _delay(graph, node, record)
        if not old.issuperset(graph.nodes):
            _run_early(graph, old)

    def _is_large_concat(self, node: Node) -> bool:
        if node.op != "concat" or node.late or len(node.inputs) < 2:
            return False
        known = all(value.is_static for value in node.inputs + node.outputs)
        return known and node.output.nbytes >= self.least_bytes


def _makers(recipe: Recipe) -> list[Node]:
    return [part.value.producer for part in recipe if part.value.producer]


def _undo_split(graph: Graph, split: Node, record: Record) -> None:
    recipes = {value: trace(part) for value in split.outputs if (part := cut_of(value))}
    if (
        len(recipes) < len(split.outputs)
        or opaque_use(*recipes)
        or any(map(graph.is_output, recipes))
    ):
        return
    for recipe in recipes.values():
        only_moves = all(is_view(node) or node.op == "concat" for node in _makers(recipe))
        if not (only_moves and replaces_whole(graph, recipe, split)):
            return
    for value, recipe in recipes.items():
        graph.replace_uses(value, follow(graph, recipe, split))
    record.did(split, "removed: its parts are taken from before the concat")
    remove_unused(graph, recipes)


def _join_before_split(graph: Graph, concat: Node, record: Record) -> None:
    """All the parts of a value, side by side in their order, are that value."""
    axis, old = attrs_of(concat)["axis"] % len(concat.output.dims), concat.inputs
    operands: list[Value] = []
    start, joined = 0, None  # where the latest run of parts starts, and what it adds up to
    for operand in old:
        cut = cut_of(operand)
        if cut and joined and (cut.value, cut.axis, cut.start) == (joined.value, axis, joined.stop):
            joined = joined._replace(stop=cut.stop)
        else:
            start, joined = len(operands), cut if cut and cut.axis == axis else None
        operands.append(operand)
        if joined and (joined.start, joined.stop) == (0, joined.value.dims[axis]):
            operands[start:] = [joined.value]
            record.did(concat, f"takes `{joined.value.name}` in place of its parts")
    if tuple(operands) != old:
        graph.set_inputs(concat, operands)
        remove_unused(graph, old)


def _run_early(graph: Graph, old: set[Node]) -> None:
    """Each new op follows what it reads, so that a wide map is narrowed as soon as it is made."""
    place: dict[Node | None, int] = {}
    for index, node in enumerate(nodes := graph.nodes):
        after = [place[value.producer] for value in node.inputs if value.producer]
        place[node] = index if node in old else max(after, default=index)
    graph.reorder(sorted(nodes, key=place.__getitem__))


def _delay(graph: Graph, concat: Node, record: Record) -> None:
    axis = attrs_of(concat)["axis"] % len(concat.output.dims)
    edges = [0, *itertools.accumulate(part.dims[axis] for part in concat.inputs)]
    for goal, own in reversed(_followers(graph, concat.output, axis)):
        if not (2 * goal.nbytes <= concat.output.nbytes or _is_returned(graph, goal)):
            continue
        recipes = [trace(Part(goal, own, *ends)) for ends in itertools.pairwise(edges)]
        last = goal.producer
        if last is None or opaque_use(goal) or all(map(is_view, _makers(recipes[0])[1:])):
            continue
        if all(replaces_whole(graph, recipe, goal=goal) for recipe in recipes):
            parts = [follow(graph, recipe, last) for recipe in recipes]
            joined = emit(
                graph, "concat", parts, {"axis": own}, name=f"{concat.name}.last", before=last
            )
            record.did(joined, f"joins the parts of `{concat.name}` after `{last.name}`")
            replace(graph, last, joined.output)
            return


def _is_returned(graph: Graph, value: Value) -> bool:
    """Then its parts can be made in the caller's array."""
    joined = [reader.output for reader in value.readers if reader.op == "concat"]
    return any(map(graph.is_output, (value, *joined)))


def _followers(graph: Graph, value: Value, axis: int) -> list[tuple[Value, int]]:
    """The chain of sole readers' results, each with the axis that still holds the joined rows."""
    chain: list[tuple[Value, int]] = []
    while len(value.readers) == 1 and not graph.is_output(value) and len(chain) < _LONGEST_CHAIN:
        node = next(iter(value.readers))
        if len(node.outputs) != 1 or not node.output.is_static or node.op == "concat":
            break
        for own in range(len(node.output.dims)):
            rows = (reach(node, own) or [None] * len(node.inputs))[node.inputs.index(value)]
            if rows and rows.axis == axis and rows.first is None:
                value, axis = node.output, own
                chain.append((value, axis))
                break
        else:
            break
    return chain
