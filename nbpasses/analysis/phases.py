"""Barriers, and the phases between them.

A barrier is an operand that an op needs whole before it can compute its first row, such as a
global pool's result or attention's keys. No loop of bands runs across one. This is an estimate for
the passes, which run before layouts are chosen; `plan/flow.py` finds the exact barriers.
"""

import itertools
import operator

from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.sizes import typical
from nbpasses.ops import attrs_of, is_view
from nbpasses.ops.reduction import reduced_axes
from nbpasses.tuning import planner as tuning


def pools_globally(node: Node) -> bool:
    return (
        node.op == "adaptive_pool2d" and not node.dynamic_attrs and attrs_of(node)["size"] == (1, 1)
    )


def reduces_rows(node: Node) -> bool:
    """Whether it totals all pixels or tokens, and not just each one's channels."""
    if node.op == "choose_quantization":
        return True
    if node.op not in ("sum", "mean", "max") or node.dynamic_attrs or not node.inputs[0].is_static:
        return pools_globally(node)
    x = node.inputs[0]
    rank, axes = len(x.dims), reduced_axes(attrs_of(node)["axes"], len(x.dims))
    return rank - 2 in axes and typical(x.size) > tuning.LEAST_POOLED_ROWS * typical(
        node.output.size
    )


class Phases:
    """`barriers` has, for each op, the inputs that other ops must finish before it can start."""

    def __init__(self, graph: Graph) -> None:
        nodes = graph.nodes
        self._batch_sizes = {1, *(value.shape[0] for value in graph.inputs if value.shape)}
        totals = {total for node in nodes if reduces_rows(node) for total in node.outputs}
        self.barriers: dict[Node, list[Value]] = {}
        for node in nodes:
            matrices = node.operands[1:3] if node.op in ("matmul", "attention") else ()
            self.barriers[node] = [value for value in node.inputs if value in totals]
            self.barriers[node] += (
                value for value in matrices if value.producer and not self._is_windowed(value)
            )

    def _is_windowed(self, matrices: Value) -> bool:
        """Whether each batch item has many small matrices, one for each window of an image."""
        base = base_of(matrices)
        if not (matrices.is_static and base.is_static) or matrices.dims[0] in self._batch_sizes:
            return False
        return matrices.dims[0] in itertools.accumulate(base.dims[:-2], operator.mul)

    def numbers(self) -> dict[Node, int]:
        """For each op, how many phases must end before it can start."""
        numbers: dict[Node, int] = {}
        for node, barriers in self.barriers.items():
            needed = (numbers[x.producer] + (x in barriers) for x in node.inputs if x.producer)
            numbers[node] = max(needed, default=0)
        return numbers


def base_of(value: Value) -> Value:
    """The value whose bytes a view shows."""
    while (node := value.producer) and is_view(node):
        value = node.inputs[0]
    return value


def views_of(base: Value) -> list[Value]:
    """The base, and all that shows its bytes."""
    found = [base]
    for value in found:
        views = (node for node in value.readers if is_view(node) and node.inputs[0] is value)
        found += (result for view in views for result in view.outputs)
    return found
