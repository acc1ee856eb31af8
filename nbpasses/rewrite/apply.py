"""Run one pass on a graph, and check what it leaves."""

from nbpasses.analysis.liveness import BORROWED
from nbpasses.errors import GraphError
from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.verify import verify_structure
from nbpasses.ops import infer_node, op_of
from nbpasses.ops.dimensions import DECLARED
from nbpasses.ops.registry import REPLACED
from nbpasses.ops.storage import storage_conflicts
from nbpasses.ops.verifier import verify_types
from nbpasses.rewrite.base import Pass
from nbpasses.rewrite.blame import blamed_on
from nbpasses.rewrite.exactness import ANALYSES
from nbpasses.rewrite.fingerprint import graph_print
from nbpasses.rewrite.record import Argument, Record
from nbpasses.rewrite.replaced_ops import run_around_replaced_ops
from nbpasses.rewrite.sharing import share_storage

#: In the graph's `attrs`: how often each rule has fired on it.
STATISTICS = "statistics"


class Workpiece:
    """The graph that a pipeline edits, with what is known of it between passes."""

    def __init__(self, graph: Graph, argument: Argument) -> None:
        self.graph, self.argument = graph, argument
        self._look()

    def _look(self) -> None:
        self._blocks: dict[Graph, list[Node]] = {}
        pending = [self.graph]
        for block in pending:
            nodes = self._blocks[block] = block.nodes
            pending += [region for node in nodes if node.regions for region in node.regions]
        self._nodes = [node for nodes in self._blocks.values() for node in nodes]
        self._shared = {
            v: v.storage for node in self._nodes for v in node.outputs if v.storage != v.name
        }

    def apply(self, each: Pass) -> Record:
        graph, record = self.graph, Record(each.name, self.argument)
        old_nodes, old_shared, old_attrs = self._nodes, self._shared, dict(graph.attrs)
        old_print = None if each.built_in else graph_print(graph)
        with blamed_on(each):
            nested = each.runs_in_regions and (len(self._blocks) > 1 or not each.built_in)
            if each.built_in and REPLACED:
                run_around_replaced_ops(each, graph, record)
            else:
                for block in graph.walk() if nested else [graph]:
                    each.run(block, record)
        record.argument = None  # A kept record must not keep the graph alive.
        ANALYSES.pop(record, None)
        if old_print is not None:
            record.changed = graph_print(graph) != old_print
        elif graph.nodes != self._blocks[graph] or not _same_entries(graph.attrs, old_attrs):
            record.changed = True
        if record.changed or old_print is not None:
            with blamed_on(each, "left a broken graph"):
                self._look()
                self._check_structure(each)
                self._check_storage(record, old_shared)
        if record.changed:
            self._account(record, old_nodes)
        return record

    def _check_structure(self, each: Pass) -> None:
        # Built-in passes make nodes with `emit`, which checks their types.
        for block, nodes in self._blocks.items():
            verify_structure(block)
            for node in () if each.built_in else nodes:
                _check_attribute_names(node)
                verify_types(node)
                if any(value.known is not None for value in node.outputs):
                    infer_node(node)  # Constant folding must not trust what was known before.

    def _check_storage(self, record: Record, old_shared: dict[Value, str]) -> None:
        """Refuse unsafe sharing that the pass made; end earlier sharing that it made unsafe."""
        if not self._shared:
            return
        lent, repaired = any(block.attrs.get(BORROWED) for block in self._blocks), False
        for block in self._blocks:
            stale = lent
            for conflict in storage_conflicts(block):
                pair = conflict.written, conflict.lost
                if any(v.storage != old_shared.get(v, v.name) for v in pair):
                    raise GraphError(str(conflict))
                stale = True
            if stale:
                share_storage(block, record)
                repaired = True
        if repaired:
            self._look()

    def _account(self, record: Record, old_nodes: list[Node]) -> None:
        if old_nodes != self._nodes:
            old, new = set(old_nodes), set(self._nodes)
            record.removed = tuple(node.name for node in old_nodes if node not in new)
            record.added = tuple(node.name for node in self._nodes if node not in old)
        attrs = self.graph.attrs
        # The pass may have relied on the shapes bound so far, so they cannot be bound anew.
        attrs.pop(DECLARED, None)
        if record.statistics:
            counts = dict(attrs.get(STATISTICS, {}))
            for rule, count in record.statistics.items():
                counts[rule] = counts.get(rule, 0) + count
            attrs[STATISTICS] = counts


def _check_attribute_names(node: Node) -> None:
    """Shape rules ignore the attributes that they do not need, so a misspelt one gets past them."""
    op = op_of(node)
    if op is None or any(p.kind is p.VAR_KEYWORD for p in op.signature.parameters.values()):
        return
    for name in (name for name in node.attrs if name not in op.attributes):
        known = ", ".join(op.attributes) or "none"
        raise GraphError(f"`{node.name}` ({node.op}) has no attribute `{name}`; it has: {known}")


def _same_entries(first: dict[str, object], second: dict[str, object]) -> bool:
    return first.keys() == second.keys() and all(first[key] is second[key] for key in first)
