"""What passes and the planner ask about a node, with its fused steps taken into account."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nbpasses.ir import UNKNOWN, Array, Node, Value, is_static
from nbpasses.ir.sizes import is_open, typical_sizes
from nbpasses.ops.registry import OPS, Reach, Reaches, op_of

# Shape inference works out the contents of tensors up to this many elements.
KNOWN_LIMIT = 64


def is_small(value: Value) -> bool:
    """Whether shape inference keeps its contents."""
    return value.is_static and not is_open(*value.dims) and value.size <= KNOWN_LIMIT


def contents(value: Value) -> Array | None:
    """What is known of a small value before running: an object array if partly unknown."""
    weight = value.weight
    if value.known is None and weight and weight.available and value.size <= KNOWN_LIMIT:
        value.known = weight.array()
    return value.known


def constant(value: Value) -> Array | None:
    """The contents of a small value, if all of them are known before running."""
    known = contents(value)
    return None if known is None or known.dtype == object else known


def settled(value: Value) -> Array | None:
    """As `constant`, but it may hold open sizes, and is then an object array."""
    known = contents(value)
    is_partial = known is not None and known.dtype == object and not is_static(tuple(known.flat))
    return None if is_partial else known


def scalar(value: Value) -> float | None:
    """The number in a constant with one element."""
    known = constant(value) if value.size == 1 else None
    return None if known is None or known.size != 1 else known.item()


def has_open_sizes(node: Node) -> bool:
    """In its results' shapes or in its attributes."""
    attrs = (each if isinstance(each, tuple) else (each,) for each in node.attrs.values())
    return any(is_open(*entries or ()) for entries in (*attrs, *(v.shape for v in node.outputs)))


def attrs_of(node: Node) -> dict[str, Any]:
    """Every attribute, defaults included. What a dynamic one does not yet tell is `UNKNOWN`."""
    op = OPS[node.op]
    attrs = {**op.defaults, **node.attrs}
    if node.dynamic_attrs:
        for name, value in node.dynamic_values.items():
            known = contents(value)
            if known is None and is_small(value):
                known = np.full(value.dims, UNKNOWN, object)
            attrs[name] = UNKNOWN if known is None else op.attribute_from(name, known)
    return attrs


@typical_sizes()
def flops(node: Node) -> int:
    """Arithmetic operations, or 0 while shapes are unknown."""
    op = op_of(node)
    if op is None or op.view or not all(v.is_static for v in node.inputs + node.outputs):
        return 0
    elements = sum(value.size for value in node.outputs)
    return (op.flops(node) if op.flops else elements) + len(node.epilogue) * elements


def is_view(node: Node) -> bool:
    op = op_of(node)
    return op is not None and op.view and not node.epilogue


def is_elementwise(node: Node) -> bool:
    op = op_of(node)
    return op is not None and op.elementwise


def overwritable(node: Node) -> list[Value]:
    """The inputs that the node could write its result over, were nothing to read them later."""
    op = op_of(node)
    if op is None or len(node.outputs) != 1:
        return []
    own = len(node.operands)
    allowed = {*op.in_place, *range(own + len(node.dynamic_attrs), len(node.inputs))}
    barred = {value for index, value in enumerate(node.inputs) if index not in allowed}
    return [
        value
        for value in dict.fromkeys(node.inputs)
        if value not in barred and _fills_result(value, node)
    ]


def _fills_result(value: Value, node: Node) -> bool:
    result = node.output
    if value.dtype != result.dtype or value.shape is None or value.shape != result.shape:
        return False
    if value.is_static:
        return True
    # Equal labels prove nothing, so no other operand may stretch an unknown dimension.
    others = [other for other in node.inputs if other is not value]
    if value not in node.operands:
        return False
    return not is_elementwise(node) or all(
        other.shape is not None
        and all(
            dim == 1 or isinstance(own, int)
            for dim, own in zip(other.shape[::-1], value.shape[::-1], strict=False)
        )
        for other in others
    )


def broadcast_reach(values: Iterable[Value], result: Value, axis: int) -> list[Reach | None]:
    """The reach of operands that are broadcast against `result`."""
    reaches: list[Reach | None] = []
    for value in values:
        own_axis = axis - len(result.dims) + len(value.dims)
        follows = own_axis >= 0 and value.dims[own_axis] == result.dims[axis]
        reaches.append(Reach(own_axis) if follows else None)
    return reaches


def reach(node: Node, axis: int) -> Reaches | None:
    """For each input, the rows that a row of the result needs; None if `axis` cannot be split."""
    op = op_of(node)
    if op is None or op.reach is None or not all(v.is_static for v in node.inputs + node.outputs):
        return None
    if any(settled(value) is None for value in node.dynamic_values.values()):
        return None
    own = op.reach(node, axis)
    if own is None:
        return None
    fused = node.inputs[len(own) + len(node.dynamic_attrs) :]
    return [*own, *[None] * len(node.dynamic_attrs), *broadcast_reach(fused, node.output, axis)]


def first_operand_reach(node: Node, own: Reach) -> Reaches:
    """The first operand follows the result; the others are needed whole."""
    return [own, *[None] * (len(node.operands) - 1)]


def row_reach(node: Node, axis: int) -> Reaches | None:
    """Each line of the result, along its `axis` or else the last, is made from one of the input."""
    along = attrs_of(node).get("axis", -1) % len(node.output.dims)
    return None if axis == along else first_operand_reach(node, Reach(axis))
