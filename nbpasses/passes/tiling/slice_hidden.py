"""A feed-forward block by groups of its hidden units.

With few tokens, bands of them would each read all the weights again for little work. Groups of
hidden units read each weight once.
"""

import math
from dataclasses import dataclass

from nbpasses.ir import Graph
from nbpasses.passes.tiling.projections import is_projection, tile_operand
from nbpasses.rewrite import Pass, Record, precision_of, register_pass
from nbpasses.tuning.passes import (
    FEW_TOKENS_RATIO,
    MIN_SHRINK_RATIO,
    MIN_TILED_BYTES,
)


@register_pass
@dataclass(frozen=True)
class SliceHiddenPass(Pass):
    """Run a wide feed-forward block on few tokens for a group of its hidden units at a time.

    A block is left whole if its result is under `least_bytes` for each item of the batch, or its
    last matrix is under `cached_bytes`, and so is cheap to read again.
    """

    least_bytes: int = MIN_TILED_BYTES
    cached_bytes: int = 0

    def run(self, graph: Graph, record: Record) -> None:
        for node in graph.nodes:
            if node not in graph or not is_projection(node) or len(node.output.dims) < 3:
                continue
            hidden, (items, *tokens, width) = node.inputs[0], node.output.dims
            narrows = hidden.dims[-1] >= MIN_SHRINK_RATIO * width
            if not narrows or node.output.nbytes < self.least_bytes * items:
                continue
            # Each group is narrower than the result.
            fewest = math.ceil(hidden.dims[-1] / width)
            has_few_tokens = FEW_TOKENS_RATIO * math.prod(tokens) <= width
            if not has_few_tokens or node.inputs[1].nbytes < self.cached_bytes:
                record.refused(node, "bands of its tokens cost little")
            elif why := precision_of(graph, record).why_as_written(node):
                record.refused(node, why)
            elif count := tile_operand(graph, node, range(fewest + 1, 2 * fewest + 1)):
                record.did(node, f"runs in {count} groups of hidden units")
            else:
                record.refused(node, "its operand cannot be followed back to columns of weights")
