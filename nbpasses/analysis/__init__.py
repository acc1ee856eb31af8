"""Facts about a graph as a whole: what is live when, and which orders are valid."""

from nbpasses.analysis.liveness import Liveness, LivenessRow, Variable, variable_bytes
from nbpasses.analysis.sorts import SORTS, predecessors, sort_nodes

__all__ = [
    "SORTS",
    "Liveness",
    "LivenessRow",
    "Variable",
    "predecessors",
    "sort_nodes",
    "variable_bytes",
]
