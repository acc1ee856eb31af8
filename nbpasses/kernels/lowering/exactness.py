"""Mark the ops that kernels must compute as they are written.

The faster ways are a weighted sum along each axis in turn, which makes the average of 49 ones
0.99999994, and a batch norm as `x * factor + shift`, which cancels a large mean.
"""

from nbpasses.analysis.precision import Precision
from nbpasses.ir import Graph
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.registry import is_builtin

AS_WRITTEN = "as_written"  # the hint on a node
_POOLS = ("pool2d", "adaptive_pool2d", "pool_nd")


def mark_exact_ops(graph: Graph) -> None:
    """On the whole graph: a slice of it does not show what depends on an op."""
    for block in graph.walk():
        precision = Precision(block, is_region=block is not graph)
        for node in block.nodes:
            if node.op not in (*_POOLS, "batch_norm") or not is_builtin(OPS[node.op]):
                continue
            if node.op == "batch_norm":
                is_exact = precision.cancels_mean(node)
            else:
                is_exact = attrs_of(node)["mode"] == "avg" and bool(
                    precision.why_exact_result(node)
                )
            if is_exact:
                node.hints[AS_WRITTEN] = True
