"""The one floating-point analysis that a pass shares among all its candidates."""

from weakref import WeakKeyDictionary

from nbpasses.analysis.precision import Precision
from nbpasses.ir import Graph
from nbpasses.rewrite.record import Record

#: For each pass that is running.
ANALYSES: WeakKeyDictionary[Record, dict[Graph, Precision]] = WeakKeyDictionary()


def precision_of(graph: Graph, record: Record) -> Precision:
    """What a pass asks before it changes how a value of `graph` is rounded."""
    known = ANALYSES.setdefault(record, {})
    if graph not in known:
        is_region = record.argument is not None and record.argument.graph is not graph
        known[graph] = Precision(graph, is_region)
    return known[graph]
