"""Mark the average pools that must divide one sum by one count.

The faster way, a weighted sum along each axis in turn, makes the average of 49 ones 0.99999994.
"""

from nbpasses.analysis.precision import Precision
from nbpasses.ir import Graph
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.registry import is_builtin

EXACT_AVERAGE = "exact_average"  # the hint on a pool
_POOLS = ("pool2d", "adaptive_pool2d", "pool_nd")


def mark_exact_averages(graph: Graph) -> None:
    """On the whole graph: a slice of it does not show what depends on a pool."""
    for block in graph.walk():
        precision = Precision(block, is_region=block is not graph)
        for node in block.nodes:
            if node.op not in _POOLS or not is_builtin(OPS[node.op]):
                continue
            if attrs_of(node)["mode"] == "avg" and precision.why_exact_result(node):
                node.hints[EXACT_AVERAGE] = True
