"""Values that are *spread* from far smaller ones, as a causal mask is from two rows of positions.

Any part of one is cheap to make where it is read, so it need never be held.
"""

from collections.abc import Iterable

from nbpasses.ir import Value
from nbpasses.ir.sizes import typical
from nbpasses.ops import is_elementwise
from nbpasses.tuning.planner import MOST_RECOMPUTED_OPS, NEGLIGIBLE_SHARE


def is_negligible(value: Value, beside: Value) -> bool:
    return value.is_static and typical(value.size) <= NEGLIGIBLE_SHARE * typical(beside.size)


def is_spread(value: Value, most_ops: int = MOST_RECOMPUTED_OPS) -> bool:
    """Whether a few element-wise ops make it from values that are negligible beside it."""
    node = value.producer
    if not (most_ops and node and value.is_static and is_elementwise(node)):
        return False
    large = [x for x in dict.fromkeys(node.inputs) if not is_negligible(x, value)]
    return all(is_spread(x, (most_ops - 1) // len(large)) for x in large)


def largest_unspread(values: Iterable[Value]) -> int:
    """The bytes of the largest of the others, beside which a tensor counts as large or small."""
    largest_first = sorted(values, key=lambda value: -typical(value.nbytes))
    return next((value.nbytes for value in largest_first if not is_spread(value)), 0)
