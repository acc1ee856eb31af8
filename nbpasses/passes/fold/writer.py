"""Write the ops that take the place of one that is decomposed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbpasses.analysis.precision import Precision
from nbpasses.ir import ArrayWeight, Graph, Node, Value
from nbpasses.ir.sizes import is_open
from nbpasses.ops import emit
from nbpasses.passes.tiling.tiles import slice_attrs

EXACT = 2**24  # float32 holds every integer up to this


@dataclass(frozen=True)
class Writer:
    graph: Graph
    node: Node
    precision: Precision

    def __call__(self, op: str, *operands: Value, **attrs: Any) -> Value:
        name = f"{self.node.name}.{op}"
        return emit(self.graph, op, operands, attrs, name=name, before=self.node).output

    def part(self, x: Value, axis: int, cut: slice) -> Value:
        return self("slice", x, **slice_attrs(x, axis, cut))

    def constant(self, numbers: ArrayLike) -> Value:
        weight = ArrayWeight(np.asarray(numbers, np.float32))
        return self.graph.add_weight(f"{self.node.name}.constant", weight)

    def number(self, whole: int) -> Value:
        return self.counting(1, whole) if is_open(whole) else self.constant(whole)

    def counting(self, count: int, start: int = 0, step: int = 1) -> Value:
        """Whole numbers as floats. Those that follow from open sizes are made at each run."""
        end = start + count * step
        if is_open(start, end):
            return self("arange", start=start, end=end, step=step, dtype="float32")
        return self.constant(np.arange(start, end, step))
