"""Control flow. A region is a closed graph whose inputs are the node's operands, less the first."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, DType, Graph, Shape, Value
from nbpasses.ops.evaluate import evaluate_graph
from nbpasses.ops.facts import scalar
from nbpasses.ops.inference import infer_shapes
from nbpasses.ops.registry import register_op


def _infer_region(
    region: Graph, arguments: Sequence[Value], shapes: Sequence[Shape | None]
) -> list[Value]:
    if [value.dtype for value in region.inputs] != [value.dtype for value in arguments]:
        raise ShapeError(f"the operands do not match the inputs of the region `{region.name}`")
    if [value.shape for value in region.inputs] != list(shapes):
        former = [value.shape for value in region.inputs]
        try:
            _set_inputs(region, shapes)
        except ShapeError:
            _set_inputs(region, former)
            raise
    return list(region.outputs.values())


def _set_inputs(region: Graph, shapes: Sequence[Shape | None]) -> None:
    for value, shape in zip(region.inputs, shapes, strict=True):
        value.shape = shape
    infer_shapes(region)


def _either(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else UNKNOWN for a, b in zip(first, second, strict=True))


def _check_condition(condition: Value) -> None:
    if condition.size != 1:
        raise ShapeError(f"the condition `{condition.name}` must have one element")


def _if_shapes(condition: Value, *arguments: Value, regions: Sequence[Graph]) -> list[Shape | None]:
    _check_condition(condition)
    shapes = [value.shape for value in arguments]
    if (known := scalar(condition)) is not None:
        # Exporters guard ops with tests of shapes, so the other branch may not fit these at all.
        taken = _infer_region(regions[0 if known else 1], arguments, shapes)
        with suppress(ShapeError):
            _infer_region(regions[1 if known else 0], arguments, shapes)
        return [value.shape for value in taken]
    then, otherwise = (_infer_region(region, arguments, shapes) for region in regions)
    if [value.dtype for value in then] != [value.dtype for value in otherwise]:
        raise ShapeError("the two branches must give as many results, of the same dtypes")
    return [_either(a.shape, b.shape) for a, b in zip(then, otherwise, strict=True)]


def _if_dtypes(*operands: Value, regions: Sequence[Graph], **attrs: object) -> list[DType]:
    return [value.dtype for value in regions[0].outputs.values()]


@register_op("if", shape=_if_shapes, dtype=_if_dtypes, flops=lambda node: 0)
def if_(condition: Array, *arguments: Array, regions: Sequence[Graph]) -> list[Array]:
    """The regions are (then, else)."""
    return evaluate_graph(regions[0 if condition.item() else 1], arguments)


def _while_shapes(
    condition: Value, *arguments: Value, regions: Sequence[Graph]
) -> list[Shape | None]:
    _check_condition(condition)
    (body,) = regions
    shapes = [value.shape for value in arguments]
    while True:  # A dimension that the body changes becomes unknown; this ends within the ranks.
        again, *state = _infer_region(body, arguments, shapes)
        _check_condition(again)
        if [value.dtype for value in state] != [value.dtype for value in arguments[: len(state)]]:
            raise ShapeError("the body must give the condition, then each carried value again")
        carried = [_either(shape, value.shape) for shape, value in zip(shapes, state, strict=False)]
        if carried == shapes[: len(state)]:
            return carried
        shapes[: len(state)] = carried


def _while_dtypes(*operands: Value, regions: Sequence[Graph]) -> list[DType]:
    return _if_dtypes(regions=regions)[1:]


@register_op("while", shape=_while_shapes, dtype=_while_dtypes, flops=lambda node: 0)
def while_(condition: Array, *arguments: Array, regions: Sequence[Graph]) -> list[Array]:
    """The arguments are the carried values, then those that the body only reads.

    The body gives the next condition and the next carried values; the last ones are the results.
    """
    (body,) = regions
    state, captured = list(arguments[: len(body.outputs) - 1]), arguments[len(body.outputs) - 1 :]
    while condition.item():
        condition, *state = evaluate_graph(body, [*state, *captured])
    return state


FOR_EACH = "for_each"


def _for_each_shapes(
    *operands: Value, regions: Sequence[Graph], slices: int, cut: object
) -> list[Shape]:
    return [(value.dims[0] * slices, *value.dims[1:]) for value in regions[0].outputs.values()]


@register_op(FOR_EACH, shape=_for_each_shapes, dtype=_if_dtypes, flops=lambda node: 0)
def for_each(
    *arguments: Array, regions: Sequence[Graph], slices: int, cut: tuple[bool, ...]
) -> list[Array]:
    """Run the region on each of `slices` equal parts of the arguments that are `cut`.

    Parts are taken, and results joined, along the first axis. The planner makes this op.
    """
    parts = [
        np.split(x, slices) if own else [x] * slices for x, own in zip(arguments, cut, strict=True)
    ]
    results = [evaluate_graph(regions[0], [x[i] for x in parts]) for i in range(slices)]
    return [np.concatenate(result) for result in zip(*results, strict=True)]
