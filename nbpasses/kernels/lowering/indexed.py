"""Gathers and scatters: copies of which one side is moved by indices.

A step's `axis` is the table's first indexed axis. With a `depth`, the last axis of the indices
names that many; `along`, the indices have the table's rank and replace only that axis.
"""

import math
from typing import Any

from nbpasses.ir import Node, Value
from nbpasses.kernels.lowering.state import Lowering, Order, Rule, row_axis
from nbpasses.ops import attrs_of, reach
from nbpasses.ops.linalg import is_constant_matrix
from nbpasses.ops.views import slice_index
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Tensor


def _addressing(node: Node) -> dict[str, Any] | None:
    """None if the indices could lead the kernel outside the table, or are of a rare dtype."""
    (table, indices, *_), attrs = node.operands, attrs_of(node)
    if indices.dtype not in ("int32", "int64"):
        return None
    if node.op.endswith("_nd"):
        axis, depth = attrs.get("batch_dims", 0), indices.dims[-1]
        return {"axis": axis, "depth": depth} if axis + depth <= len(table.dims) else None
    axis, along = attrs["axis"] % len(table.dims), node.op != "gather"
    if along and len(indices.dims) != len(table.dims):
        return None
    sizes = enumerate(zip(indices.dims, table.dims, strict=False))
    overruns = along and any(own > size for index, (own, size) in sizes if index != axis)
    return None if overruns else {"axis": axis, "along": along}


def _order_of_windows(node: Node, table: Tensor, axis: int) -> Order:
    """`unfold` gathers [taps, places] along the rows. Each place's window then stays together."""
    is_unfold = node.op == "gather" and is_constant_matrix(node.operands[1])
    if not is_unfold or table.is_dense() or axis != row_axis(table):
        return None
    return (axis + 1, *(own for own in range(len(node.output.dims)) if own != axis + 1))


def lower_gather(state: Lowering, node: Node) -> bool:
    if (attrs := _addressing(node)) is None:
        return False
    inputs = [state.tensor(value) for value in node.operands]
    result = state.allocate(node.output, _order_of_windows(node, inputs[0], attrs["axis"]))
    axis = row_axis(result)
    reaches = [] if axis is None else list(reach(node, axis) or ())[:2]
    state.add(Step(node, Kernel.GATHER, inputs, [result], axis, reaches, attrs=attrs))
    return True


def _add_scatter(state: Lowering, node: Node, others: list[Tensor], attrs: dict[str, Any]) -> bool:
    old = state.tensor(node.inputs[0])
    result = state.result(node, state.order_like(node.output, old))
    state.add(Step(node, Kernel.SCATTER, [old, *others], [result], attrs=attrs))
    return True


def _as_list(state: Lowering, node: Node, value: Value, axes: int) -> Tensor:
    """With its first `axes` axes as one."""
    shape, tensor = (math.prod(value.dims[:axes]), *value.dims[axes:]), state.tensor(value)
    listed = tensor.reshaped(shape) or state.laid_out(node, tensor).reshaped(shape)
    assert listed is not None
    return listed


def lower_scatter(state: Lowering, node: Node) -> bool:
    (table, indices, updates), reduce = node.operands, attrs_of(node)["reduce"]
    attrs = _addressing(node)
    if attrs is None or reduce == "mean" or (reduce and table.dtype != "float32"):
        return False
    depth = attrs.get("depth")
    if updates.dims != (indices.dims[:-1] + table.dims[depth:] if depth else indices.dims):
        return False
    if depth:  # One axis of updates is walked in order, so the last for an entry stays.
        others = [_as_list(state, node, own, len(indices.dims) - 1) for own in (indices, updates)]
    else:
        others = [state.tensor(indices), state.tensor(updates)]
    return _add_scatter(state, node, others, attrs | {"reduce": reduce})


def assigned_part(whole: Tensor, decrease_axes: tuple[int, ...], **bounds: Any) -> Tensor:
    """What a `set_value` writes to."""
    for axis, cut in enumerate(slice_index(len(whole.shape), **bounds)):
        whole = whole.sliced(axis, cut)
    dropped = [axis % len(whole.shape) for axis in decrease_axes]
    return whole.transposed([axis for axis in range(len(whole.shape)) if axis not in dropped])


def lower_set_value(state: Lowering, node: Node) -> bool:
    (old, new), attrs = (state.tensor(value) for value in node.operands), attrs_of(node)
    shape = assigned_part(old, **attrs).shape
    sizes = zip(new.shape[::-1], shape[::-1], strict=False)
    fits = len(new.shape) <= len(shape) and all(own in (1, size) for own, size in sizes)
    cut = assigned_part(old, **attrs | {"decrease_axes": ()}).shape
    single = all(cut[axis] == 1 for axis in attrs["decrease_axes"])
    return fits and single and _add_scatter(state, node, [new], attrs)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("gather", "take_along_axis", "gather_nd"), lower_gather),
    **dict.fromkeys(("put_along_axis", "scatter_nd"), lower_scatter),
    "set_value": lower_set_value,
}
