"""Ops that move elements of any dtype: views, concat and pad."""

from collections.abc import Iterator

from nbpasses.ir import Node, Value
from nbpasses.kernels.lowering.state import Lowering, Rule, row_axis
from nbpasses.ops import OPS, Reach, attrs_of, reach
from nbpasses.ops.ramps import ramp
from nbpasses.ops.storage import aliases_base
from nbpasses.ops.views import slice_index
from nbpasses.plan.flow import STREAM
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Home, Tensor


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
        yield from _sections(base, attrs["axis"], node.outputs)


def _sections(whole: Tensor, axis: int, parts: tuple[Value, ...]) -> Iterator[Tensor]:
    start = 0
    for part in parts:
        yield whole.sliced(axis, slice(start, start + part.dims[axis]))
        start += part.dims[axis]


def _settle(state: Lowering, node: Node, value: Value, view: Tensor) -> None:
    """Keep the view if the passes allow it, and otherwise copy it out."""
    if aliases_base(node, value):
        view.name, state.tensors[value] = value.name, view
    else:
        state.copy(node, view, state.allocate(value, state.order_like(value, view)))


def lower_view(state: Lowering, node: Node) -> bool:
    for value, view in zip(
        node.outputs, _views_of(node, state.tensor(node.inputs[0])), strict=False
    ):
        _settle(state, node, value, view)
    return True


def lower_reshape(state: Lowering, node: Node) -> bool:
    source, value = state.tensor(node.inputs[0]), node.output
    view = source.reshaped(value.dims)
    if view is not None:
        _settle(state, node, value, view)
        return True
    # The copy sees the result in the source's shape, which row-major order always allows.
    for order in (state.wanted_order(value), None):
        result = state.allocate(value, order)
        if (target := result.reshaped(source.shape)) is not None:
            result.writers = state.copy(node, source, target).writers
            break
    return True


def lower_concat(state: Lowering, node: Node) -> bool:
    parts = [state.tensor(value) for value in node.operands]
    largest = max(parts, key=lambda part: (part.buffer.home is Home.ARENA, part.size))
    axis = attrs_of(node)["axis"]
    order = state.order_like(node.output, largest)
    result = state.allocate(node.output, order)
    if axis % len(result.shape) == row_axis(result) and _joins_in_bands(state, node, largest):
        _add_join(state, node, parts, result)
        return True
    targets = list(_sections(result, axis, node.operands))
    for part, target in zip(parts, targets, strict=True):
        state.copy(node, part, target)
    result.writers = tuple(target.writers[0] for target in targets)
    return True


def _joins_in_bands(state: Lowering, node: Node, largest: Tensor) -> bool:
    """Made in place, rows from several parts are all live at once. Copied, they can be a ring.

    So they are copied where that saves no copy, or where most of them have only just been made.
    """
    if not node.hints.get(STREAM) or state.graph.is_output(node.output):
        return False
    if largest.buffer.home is not Home.ARENA or largest.nbytes < largest.buffer.nbytes:
        return True
    return 2 * largest.size > node.output.size and largest.writers == (state.steps[-1],)


def _add_join(state: Lowering, node: Node, parts: list[Tensor], result: Tensor) -> None:
    axis = attrs_of(node)["axis"] % len(result.shape)
    rows, start, reaches = result.shape[axis], 0, []
    for part in parts:
        count = part.shape[axis]
        reaches.append(Reach(axis, ramp(rows, -start, 1, count), ramp(rows, 1 - start, 1, count)))
        start += count
    state.add(Step(node, Kernel.JOIN, parts, [result], axis, [*reaches]))


def lower_pad(state: Lowering, node: Node) -> bool:
    attrs, source = attrs_of(node), state.tensor(node.inputs[0])
    if max(attrs["pads"], default=1) <= 0:  # It only cuts.
        for own, size in enumerate(source.shape):
            before, after = attrs["pads"][own :: len(source.shape)]
            source = source.sliced(own, slice(-before, size + after))
        _settle(state, node, node.output, source)
        return True
    if attrs["mode"] != "constant" or min(attrs["pads"], default=-1) < 0:
        return False
    result = state.allocate(node.output, state.order_like(node.output, source))
    axis = row_axis(source if source.buffer.home is Home.ARENA else result)
    reaches = [] if axis is None else list(reach(node, axis) or ())[:1]
    state.add(Step(node, Kernel.PAD, [source], [result], axis, reaches, attrs=attrs))
    return True


RULES: dict[str, Rule] = {
    **{name: lower_reshape for name, op in OPS.items() if op.reshapes},
    **dict.fromkeys(("transpose", "expand", "slice", "split"), lower_view),
    "concat": lower_concat,
    "pad": lower_pad,
}
