"""Ops that need no kernel of their own: each is a view of its operand, or a copy of one."""

from collections.abc import Iterator

import numpy as np

from nbpasses.ir import ArrayWeight, Node, Value
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.storage import aliases_base
from nbpasses.ops.views import slice_index
from nbpasses.plan.constants import constant_tensor
from nbpasses.plan.tensors import Tensor, dense_strides


def _views_of(node: Node, base: Tensor) -> Iterator[Tensor]:
    attrs = attrs_of(node)
    if node.op == "transpose":
        yield base.transposed(attrs["perm"])
    elif node.op == "expand":
        yield base.broadcast(node.output.dims)
    elif node.op == "slice":
        for axis, cut in enumerate(slice_index(len(base.shape), **attrs)):
            base = base.sliced(axis, cut)
        yield base.view(base.shape, base.strides)
    else:
        yield from sections_of(base, attrs["axis"], node.outputs)


def sections_of(whole: Tensor, axis: int, parts: tuple[Value, ...]) -> Iterator[Tensor]:
    start = 0
    for part in parts:
        yield whole.sliced(axis, slice(start, start + part.dims[axis]))
        start += part.dims[axis]


def keep_or_copy(state: Lowering, node: Node, value: Value, view: Tensor) -> None:
    """Keep the view if the passes allow it, and otherwise copy it out."""
    if aliases_base(node, value):
        view.name, state.tensors[value] = value.name, view
    else:
        state.copy(node, view, state.allocate(value, state.order_like(value, view)))


@lowers("transpose", "expand", "slice", "split", any_dtype=True)
def lower_view(state: Lowering, node: Node) -> bool:
    for value, view in zip(
        node.outputs, _views_of(node, state.tensor(node.inputs[0])), strict=False
    ):
        keep_or_copy(state, node, value, view)
    return True


@lowers(*(name for name, op in OPS.items() if op.reshapes), any_dtype=True)
def lower_reshape(state: Lowering, node: Node) -> bool:
    source, value = state.tensor(node.inputs[0]), node.output
    view = source.reshaped(value.dims)
    if view is not None:
        keep_or_copy(state, node, value, view)
        return True
    # The copy sees the result in the source's shape, which row-major order always allows.
    result = state.allocate(value, state.wanted_order(value))
    if (target := result.reshaped(source.shape)) is None:
        result = state.allocate(value)
        target = result.view(source.shape, dense_strides(source.shape))
    result.writers = state.copy(node, source, target).writers
    return True


@lowers("tile", any_dtype=True)
def lower_tile(state: Lowering, node: Node) -> bool:
    """A copy that sees each axis as two: its repeats, and what is repeated."""
    x, result = state.tensor(node.inputs[0]), state.allocate(node.output)
    pairs = [(new // old, old) for new, old in zip(result.shape, x.shape, strict=True)]
    shape = [size for pair in pairs for size in pair]
    source = x.view(shape, [stride for step in x.strides for stride in (0, step)])
    result.writers = state.copy(node, source, result.view(shape, dense_strides(shape))).writers
    return True


@lowers("full", any_dtype=True)
def lower_full(state: Lowering, node: Node) -> bool:
    number = np.asarray(attrs_of(node)["value"]).astype(node.output.dtype)
    if number.size != 1:
        return False
    source = constant_tensor(node.name, ArrayWeight(number.reshape(())))
    result = state.allocate(node.output, state.wanted_order(node.output))
    state.copy(node, source.broadcast(result.shape), result)
    return True
