"""Gathers and scatters: copies of which one side is moved by indices."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from nbpasses.ir import Node, Value
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, Order, row_axis
from nbpasses.ops import attrs_of, reach
from nbpasses.ops.linalg import is_constant_matrix
from nbpasses.ops.registry import Reaches
from nbpasses.ops.views import slice_index
from nbpasses.plan.checker.access import Access
from nbpasses.plan.checker.places import Regrouped
from nbpasses.plan.cost import CALL, NEAR_BYTE, kernel_seconds
from nbpasses.plan.kind import Kind, Layouts
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Addressing(NamedTuple):
    #: The table's first indexed axis.
    axis: int
    #: If given, the last axis of the indices names this many axes of the table.
    depth: int | None = None
    #: The indices have the table's rank, and replace only `axis`.
    along: bool = False


class Indexed(Kind, abstract=True):
    """Its first inputs are the table and the indices."""

    overreads = False

    addressing: Addressing

    def layouts(self, step: Step) -> Layouts:
        return ()  # It takes any.

    def follows_op(self, step: Step) -> bool:
        attrs = attrs_of(step.node)
        axis: int = attrs.get("axis", attrs.get("batch_dims", 0))
        return self.addressing.axis == axis % len(step.inputs[0].shape)


class Gather(Indexed):
    name = Kernel.GATHER
    any_row_axis = True

    def seconds(self, step: Step) -> float:
        return CALL + 4 * step.output.nbytes * NEAR_BYTE  # It reads only what it takes.

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return reach(step.node, axis)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.indexed.launch import launch_gather

        return launch_gather(self, binder, step)


class Scatter(Indexed):
    """A copy, of which some entries are then replaced, or combined with their updates."""

    name = "scatter"

    reduce: str | None

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return None

    def match(self, access: Access) -> None:
        if access.node.op != "scatter_nd":
            super().match(access)
            return
        table, *listed = access.operands
        axes = len(listed[0].shape) - 1  # These count as one.
        shapes = [(math.prod(each.shape[:axes]), *each.shape[axes:]) for each in listed]
        access.reads(table, *map(Regrouped, listed, shapes))
        access.writes_results()

    def follows_op(self, step: Step) -> bool:
        return super().follows_op(step) and self.has_attributes_of(step.node, "reduce")

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.indexed.launch import launch_scatter

        return launch_scatter(self, binder, step)


class SetSlice(Kind):
    """A copy, of which a slice is then replaced."""

    name = "scatter"
    overreads = False

    cuts: tuple[slice, ...]
    #: Axes of length 1 that the new elements do not have.
    decrease_axes: tuple[int, ...]

    def part_of(self, whole: Tensor, keep_axes: bool = False) -> Tensor:
        for axis, cut in enumerate(self.cuts):
            whole = whole.sliced(axis, cut)
        dropped = [] if keep_axes else [axis % len(whole.shape) for axis in self.decrease_axes]
        return whole.transposed([axis for axis in range(len(whole.shape)) if axis not in dropped])

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return None

    def layouts(self, step: Step) -> Layouts:
        return ()  # Copies take any.

    def follows_op(self, step: Step) -> bool:
        return self.cuts == _cuts(step.node) and self.has_attributes_of(step.node, "decrease_axes")

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.indexed.launch import launch_set_slice

        return launch_set_slice(self, binder, step)


def _addressing(node: Node) -> Addressing | None:
    """None if the indices could lead the kernel outside the table, or are of a rare dtype."""
    (table, indices, *_), attrs = node.operands, attrs_of(node)
    if indices.dtype not in ("int32", "int64"):
        return None
    if node.op.endswith("_nd"):
        axis, depth = attrs.get("batch_dims", 0), indices.dims[-1]
        return Addressing(axis, depth) if axis + depth <= len(table.dims) else None
    axis, along = attrs["axis"] % len(table.dims), node.op != "gather"
    if along and len(indices.dims) != len(table.dims):
        return None
    sizes = enumerate(zip(indices.dims, table.dims, strict=False))
    overruns = along and any(length > size for index, (length, size) in sizes if index != axis)
    return None if overruns else Addressing(axis, along=along)


def _order_of_windows(node: Node, table: Tensor, axis: int) -> Order:
    """`unfold` gathers [taps, places] along the rows. Each place's window then stays together."""
    is_unfold = node.op == "gather" and is_constant_matrix(node.operands[1])
    if not is_unfold or table.is_dense() or axis != row_axis(table):
        return None
    return (axis + 1, *(other for other in range(len(node.output.dims)) if other != axis + 1))


@lowers("gather", "take_along_axis", "gather_nd", any_dtype=True)
def lower_gather(state: Lowering, node: Node) -> bool:
    if (addressing := _addressing(node)) is None:
        return False
    inputs = [state.tensor(value) for value in node.operands]
    result = state.allocate(node.output, _order_of_windows(node, inputs[0], addressing.axis))
    axis = row_axis(result)
    reaches = [] if axis is None else list(reach(node, axis) or ())[:2]
    state.add(Step(node, Gather(addressing), inputs, [result], axis, reaches))
    return True


def _add_scatter(state: Lowering, node: Node, others: list[Tensor], kind: Kind) -> bool:
    old = state.tensor(node.inputs[0])
    result = state.result(node, state.order_like(node.output, old))
    state.add(Step(node, kind, [old, *others], [result]))
    return True


def _as_list(state: Lowering, node: Node, value: Value, axes: int) -> Tensor:
    """With its first `axes` axes as one."""
    shape, tensor = (math.prod(value.dims[:axes]), *value.dims[axes:]), state.tensor(value)
    listed = tensor.reshaped(shape) or state.laid_out(node, tensor).reshaped(shape)
    assert listed is not None
    return listed


@lowers("put_along_axis", "scatter_nd", any_dtype=True)
def lower_scatter(state: Lowering, node: Node) -> bool:
    (table, indices, updates), reduce = node.operands, attrs_of(node)["reduce"]
    addressing = _addressing(node)
    if addressing is None or reduce == "mean" or (reduce and table.dtype != "float32"):
        return False
    depth = addressing.depth
    if updates.dims != (indices.dims[:-1] + table.dims[depth:] if depth else indices.dims):
        return False
    if depth:  # One axis of updates is walked in order, so the last for an entry stays.
        others = [
            _as_list(state, node, operand, len(indices.dims) - 1) for operand in (indices, updates)
        ]
    else:
        others = [state.tensor(indices), state.tensor(updates)]
    return _add_scatter(state, node, others, Scatter(addressing, reduce))


def _cuts(node: Node) -> tuple[slice, ...]:
    bounds = {name: value for name, value in attrs_of(node).items() if name != "decrease_axes"}
    return slice_index(len(node.output.dims), **bounds)


@lowers("set_value", any_dtype=True)
def lower_set_value(state: Lowering, node: Node) -> bool:
    old, new = (state.tensor(value) for value in node.operands)
    kind = SetSlice.from_op(node, cuts=_cuts(node))
    shape = kind.part_of(old).shape
    sizes = zip(new.shape[::-1], shape[::-1], strict=False)
    fits = len(new.shape) <= len(shape) and all(given in (1, size) for given, size in sizes)
    cut = kind.part_of(old, keep_axes=True).shape
    single = all(cut[axis] == 1 for axis in kind.decrease_axes)
    return fits and single and _add_scatter(state, node, [new], kind)
