"""Join late: `f(concat(a, b)) = concat(f(a), f(b))`, along an axis on which `f` mixes nothing.

A detector joins the wide maps of its heads, splits them into boxes and classes, and only then
narrows them. Done map by map, that needs no wide joined tensor.
"""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import attrs_of, is_view, reach
from nbpasses.passes.tiling.tiles import as_tile, tiles_of_lengths
from nbpasses.passes.tiling.transform import Trace, trace_tiles
from nbpasses.rewrite import Pass, Record, opaque_use, register_pass, remove_unused
from nbpasses.tuning.passes import MAX_CHAIN_OPS, MIN_TILED_BYTES
from nbpasses.tuning.planner import NARROWING_FACTOR


@register_pass
@dataclass(frozen=True)
class ConcatLastPass(Pass):
    """Undo a concat that is only split again, and narrow each part of a concat before joining.

    Concats of under `least_bytes` are left alone.
    """

    least_bytes: int = MIN_TILED_BYTES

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
        if node.op != "concat" or node.dynamic_attrs or len(node.inputs) < 2:
            return False
        known = all(value.is_static for value in node.inputs + node.outputs)
        return known and node.output.nbytes >= self.least_bytes


def _producers(trace: Trace) -> list[Node]:
    return [tile.value.producer for tile in trace if tile.value.producer]


def _undo_split(graph: Graph, split: Node, record: Record) -> None:
    tiles = [tile for value in split.outputs if (tile := as_tile(value))]
    if len(tiles) < len(split.outputs) or opaque_use(*split.outputs):
        return
    if any(map(graph.is_output, split.outputs)) or not (tiling := trace_tiles(graph, tiles)):
        return
    producers = (node for trace in tiling.traces for node in _producers(trace))
    if all(is_view(node) or node.op == "concat" for node in producers) and tiling.only_feeds(split):
        record.did(split, "removed: its parts are taken from before the concat")
        tiling.replace_slices(split.outputs)


def _join_before_split(graph: Graph, concat: Node, record: Record) -> None:
    """All the parts of a value, side by side in their order, are that value."""
    axis, old = attrs_of(concat)["axis"] % len(concat.output.dims), concat.inputs
    operands: list[Value] = []
    start, joined = 0, None  # where the latest run of parts starts, and what it adds up to
    for operand in old:
        cut = as_tile(operand)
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
    lengths = [part.dims[axis] for part in concat.inputs]
    for goal, goal_axis in reversed(_followers(graph, concat.output, axis)):
        is_narrow = NARROWING_FACTOR * goal.nbytes <= concat.output.nbytes
        last = goal.producer
        if not (is_narrow or _is_returned(graph, goal)) or last is None or opaque_use(goal):
            continue
        tiling = trace_tiles(graph, tiles_of_lengths(goal, goal_axis, lengths))
        if not tiling or all(map(is_view, _producers(tiling.traces[0])[1:])):
            continue
        if tiling.can_join_by_concat():
            joined = tiling.join_by_concat(f"{concat.name}.last")
            record.did(joined, f"joins the parts of `{concat.name}` after `{last.name}`")
            return


def _is_returned(graph: Graph, value: Value) -> bool:
    """Then its parts can be made in the caller's array."""
    joined = [reader.output for reader in value.readers if reader.op == "concat"]
    return any(map(graph.is_output, (value, *joined)))


def _followers(graph: Graph, value: Value, axis: int) -> list[tuple[Value, int]]:
    """The chain of sole readers' results, each with the axis that still holds the joined rows."""
    chain: list[tuple[Value, int]] = []
    while len(value.readers) == 1 and not graph.is_output(value) and len(chain) < MAX_CHAIN_OPS:
        node = next(iter(value.readers))
        if len(node.outputs) != 1 or not node.output.is_static or node.op == "concat":
            break
        for result_axis in range(len(node.output.dims)):
            rows = (reach(node, result_axis) or [None] * len(node.inputs))[node.inputs.index(value)]
            if rows and rows.axis == axis and rows.first is None:
                value, axis = node.output, result_axis
                chain.append((value, axis))
                break
        else:
            break
    return chain
