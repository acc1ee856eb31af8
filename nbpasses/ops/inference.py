"""Shape inference, which also works out small tensors so that shape arithmetic resolves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbpasses.errors import InputError, ShapeError
from nbpasses.ir import UNKNOWN, Array, DType, Graph, Node, Shape, format_shape, is_static
from nbpasses.ir.sizes import Mode, is_open, size_mode
from nbpasses.ops.dims import check_broadcasts_to
from nbpasses.ops.evaluate import evaluate
from nbpasses.ops.facts import attrs_of, contents, has_open_sizes, is_small
from nbpasses.ops.registry import Op, op_of
from nbpasses.ops.size_arithmetic import result_of_sizes
from nbpasses.ops.size_fractions import rounded_fraction

Type = tuple[DType, Shape | None]


def result_types(node: Node, op: Op, count: int | None = None) -> list[Type]:
    """The dtype and shape of each result. `count` is their number, where the rules cannot tell."""
    try:
        with size_mode(Mode.SHAPES):
            return _result_types(node, op, count)
    except ShapeError:
        # Open sizes that the op needs to be equal, such as the lengths of two inputs, become so.
        with size_mode(Mode.ASSUMING):
            return _result_types(node, op, count)


def _result_types(node: Node, op: Op, count: int | None) -> list[Type]:
    try:
        attrs = attrs_of(node)
        if node.regions:
            attrs["regions"] = node.regions
        operands = node.operands
        shapes = _shapes(node, op, attrs)
        dtypes = op.dtype(*operands, **attrs) if op.dtype else operands[0].dtype
        if node.ends_in_bytes:
            dtypes = np.uint8
        if node.epilogue and shapes is not None:
            for _, operand in node.fused_steps():
                if operand is not None and operand.shape is not None:
                    check_broadcasts_to(operand, shapes)
    except (ShapeError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        given = ", ".join(f"{v.name}: {v.dtype}{format_shape(v.shape)}" for v in node.inputs)
        raise ShapeError(f"`{node.name}` = {node.op}({given}): {error}") from error
    if not isinstance(shapes, list):
        shapes = [shapes] * (count or (len(dtypes) if isinstance(dtypes, list) else 1))
    if not isinstance(dtypes, list):
        dtypes = [dtypes] * len(shapes)
    types = [(np.dtype(dtype), shape) for dtype, shape in zip(dtypes, shapes, strict=False)]
    if count is not None and count > len(types):
        raise ShapeError(f"`{node.name}` ({node.op}) has {len(types)} results, not {count}")
    for _, shape in types:
        if shape and any(isinstance(dim, int) and dim < 0 for dim in shape):
            raise ShapeError(f"`{node.name}` ({node.op}) would have shape {format_shape(shape)}")
    return types[:count]


def _shapes(node: Node, op: Op, attrs: dict[str, Any]) -> Any:
    operands = node.operands
    if not (node.regions or op.any_rank) and any(value.shape is None for value in operands):
        return None
    for name in node.dynamic_attrs:
        entries = attrs[name]
        partly = not is_static(entries if isinstance(entries, tuple) else (entries,))
        unknown_length = isinstance(entries, str) and op.takes_tuple(name)
        if unknown_length or (partly and name not in op.symbolic):
            return (UNKNOWN,) * len(operands[0].shape or ()) if op.keeps_rank else None
    return op.shape(*operands, **attrs)


def infer_node(node: Node) -> None:
    """Set the types of the node's results. An opaque node keeps those that its file declared."""
    op = op_of(node)
    if op is not None:
        set_types(node, op, result_types(node, op, len(node.outputs)))


def set_types(node: Node, op: Op, types: Sequence[Type]) -> None:
    for value, (dtype, shape) in zip(node.outputs, types, strict=True):
        value.dtype, value.shape, value.known = dtype, shape, None
    for value, known in zip(node.outputs, _known_results(node, op), strict=False):
        is_plain = known.dtype != object or not _has_unknowns(known)
        value.known = known.astype(value.dtype) if is_plain else known


def _has_unknowns(known: Array) -> bool:
    entries = tuple(known.flat)
    return not is_static(entries) or is_open(*entries)


def _known_results(node: Node, op: Op) -> list[Array]:
    if node.regions or op.random:
        return []
    if not all(map(is_small, node.outputs)):
        return []
    if node.op == "shape" and not node.epilogue:
        return [np.array(node.inputs[0].shape, object)]
    if node.op == "sizes":
        return [np.array(node.attrs["values"], object).reshape(node.output.dims)]
    if any(value.known is None and value.weight is None for value in node.inputs):
        return rounded_fraction(node)
    inputs = [known for value in node.inputs if (known := contents(value)) is not None]
    if len(inputs) < len(node.inputs):
        return []
    partial = [known.dtype == object for known in inputs]
    if node.op == "cast" and any(partial) and node.output.dtype in (np.int32, np.int64):
        return [] if node.epilogue else inputs
    if any(partial) and (not op.moves or node.epilogue or any(partial[len(node.operands) :])):
        return result_of_sizes(node, inputs)
    if has_open_sizes(node):
        return []
    try:
        return evaluate(node, inputs)
    except InputError:
        return []  # The node may sit in a branch that never runs.


def infer_shapes(graph: Graph) -> None:
    """Work out every value's type from the graph's inputs, in place."""
    for node in graph.nodes:
        infer_node(node)
