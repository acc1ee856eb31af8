"""Where a phase down the rows must end, because an op needs all of a tensor for its first row.

This guides passes, which run before layouts are chosen. The planner finds the true barriers.
"""

import itertools
import operator

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import attrs_of, is_view
from nbpasses.ops.reduction import reduced_axes

_FEW_PARTS = 8


def pools_globally(node: Node) -> bool:
    return node.op == "adaptive_pool2d" and not node.late and attrs_of(node)["size"] == (1, 1)


def reduces_rows(node: Node) -> bool:
    """Whether it totals all pixels or tokens, and not just each one's channels."""
    if node.op not in ("sum", "mean", "max") or node.late or not node.inputs[0].is_static:
        return pools_globally(node)
    x = node.inputs[0]
    rank, axes = len(x.dims), reduced_axes(attrs_of(node)["axes"], len(x.dims))
    return rank - 2 in axes and x.size > _FEW_PARTS * node.output.size


class Phases:
    """`whole` has, for each op, the inputs that other ops must finish before it can start."""

    def __init__(self, graph: Graph) -> None:
        nodes = graph.nodes
        self._batches = {1, *(own.shape[0] for own in graph.inputs if own.shape)}
        totals = {node.output for node in nodes if reduces_rows(node)}
        self.barriers: dict[Node, list[Value]] = {}
        for node in nodes:
            spanned = node.operands[1:3] if node.op in ("matmul", "attention") else ()
            self.barriers[node] = [own for own in node.inputs if own in totals]
            self.barriers[node] += (
                own for own in spanned if own.producer and not self._windows(own)
            )

    def _windows(self, matrices: Value) -> bool:
        """Whether one item has many of them, which are made one after another."""
        base = base_of(matrices)
        if not (matrices.is_static and base.is_static) or matrices.dims[0] in self._batches:
            return False
        return matrices.dims[0] in itertools.accumulate(base.dims[:-2], operator.mul)

    def numbers(self) -> dict[Node, int]:
        """For each op, how many phases must end before it can start."""
        numbers: dict[Node, int] = {}
        for node, whole in self.barriers.items():
            needed = (numbers[own.producer] + (own in whole) for own in node.inputs if own.producer)
            numbers[node] = max(needed, default=0)
        return numbers

    def ended(self, order: list[Node]) -> list[int]:
        """For each place in the order, how many phases have ended before it."""
        ends = {base_of(value).producer for whole in self.barriers.values() for value in whole}
        return [0, *itertools.accumulate(node in ends for node in order)]


def base_of(value: Value) -> Value:
    """The value whose bytes a view shows."""
    while (node := value.producer) and is_view(node):
        value = node.inputs[0]
    return value


def views_of(base: Value) -> list[Value]:
    """The base, and all that shows its bytes."""
    found = [base]
    for value in found:
        views = (own for own in value.readers if is_view(own) and own.inputs[0] is value)
        found += (result for view in views for result in view.outputs)
    return found
