"""Show that steps are given their ops' operands and results, in the views that their kinds take."""

import math
from collections.abc import Sequence

import numpy as np

from nbpasses.errors import PlanError
from nbpasses.ir import Node, Value
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.reduction import reduced_axes
from nbpasses.ops.registry import is_builtin
from nbpasses.plan.checker.access import Access
from nbpasses.plan.checker.places import Places
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Tensor

POOLS = ("pool2d", "adaptive_pool2d")


def check_operands(places: Places, steps: Sequence[Step]) -> None:
    """`steps` are all that compute one node."""
    *earlier, last = steps
    node, access = last.node, Access(places, last, earlier)
    if last.kernel is Kernel.REFERENCE:  # NumPy is given every input, and applies the fused ops.
        access.reads(*(places[value] for value in node.inputs))
        access.writes_results()
        access.check_nothing_left()
        return
    is_ours = type(last.kind).__module__.startswith("nbpasses.")
    if node.op not in OPS or (is_ours and not is_builtin(OPS[node.op])):
        raise PlanError(f"`{node.name}` has a kernel, but its op is not the built-in one")
    last.kind.match(access)
    access.finish()


def stored_value(access: Access) -> Value:
    """A chain's result, or the cast of it that the chain stores instead."""
    value = access.node.output
    while not access.places.has_claim(value) and value.dtype == np.float32:
        readers = list(value.readers)
        if [(reader.op, reader.epilogue) for reader in readers] != [("cast", ())]:
            break
        access.places.skip(value)
        value = readers[0].output
    return value


def op_axes(node: Node) -> list[int]:
    """The axes of the first operand that the op reduces, normalises or searches along."""
    attrs, rank = attrs_of(node), len(node.inputs[0].dims)
    if node.op in POOLS:
        return [2, 3]
    if "axes" in attrs:
        return sorted(reduced_axes(attrs["axes"], rank))
    start = attrs["axis"] % rank
    return list(range(start, rank)) if node.op in ("layer_norm", "rms_norm") else [start]


def with_kept_axes(access: Access, axes: Sequence[int]) -> Tensor:
    """The place of the result, in the rank of the operand."""
    result, shape = access.places.claimed(access.node.output), access.node.inputs[0].dims
    if result.shape == shape:
        return result
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    if math.prod(kept) != result.size or (view := result.reshaped(kept)) is None:
        raise access.refusal("reduces other axes than its op does")
    return view
