"""Control flow. A region is a closed graph whose inputs are the node's operands, less the first."""

from collections.abc import Sequence

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, DType, Graph, Shape, Value
from nbpasses.ops.batch import batch_items, batch_slices
from nbpasses.ops.evaluate import evaluate_graph, graph_function, weights_held
from nbpasses.ops.facts import contents, scalar
from nbpasses.ops.misfit import Argument, fit, pretend_results
from nbpasses.ops.registry import register_op


def _check_operands(region: Graph, arguments: Sequence[Value]) -> None:
    if [value.dtype for value in region.inputs] != [value.dtype for value in arguments]:
        raise ShapeError(f"the operands do not match the inputs of the region `{region.name}`")


def _unchanging(values: Sequence[Value]) -> list[Argument]:
    return [Argument(value.shape, contents(value)) for value in values]


def _result_shapes(region: Graph) -> list[Shape | None]:
    return [value.shape for value in region.outputs.values()]


def _either(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else UNKNOWN for a, b in zip(first, second, strict=True))


def _check_condition(condition: Value) -> None:
    if condition.size != 1:
        raise ShapeError(f"the condition `{condition.name}` must have one element")


def _if_shapes(condition: Value, *arguments: Value, regions: Sequence[Graph]) -> list[Shape | None]:
    """The results have the shapes of the branches that may be taken and that fit."""
    _check_condition(condition)
    for region in regions:
        _check_operands(region, arguments)
    then, otherwise = regions
    if _if_dtypes(regions=[then]) != _if_dtypes(regions=[otherwise]):
        raise ShapeError("the two branches must give as many results, of the same dtypes")
    causes = {region: fit(region, _unchanging(arguments)) for region in regions}
    known = scalar(condition)
    possible = regions if known is None else [then if known else otherwise]
    fitting = [_result_shapes(region) for region in possible if causes[region] is None]
    if not fitting:
        raise ShapeError("; and ".join(f"in `{own.name}`, {causes[own]}" for own in possible))
    shapes = list(map(_either, fitting[0], fitting[-1]))
    for region in regions:
        if causes[region] is not None:
            pretend_results(region, shapes)
    return shapes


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
    _check_operands(body, arguments)
    dtypes = _while_dtypes(regions=regions)
    if dtypes != [value.dtype for value in arguments[: len(dtypes)]]:
        raise ShapeError("the body must give the condition, then each carried value again")
    first = shapes = [value.shape for value in arguments[: len(dtypes)]]
    captured = _unchanging(arguments[len(dtypes) :])
    while True:  # A dimension that the body changes becomes unknown; this ends within the ranks.
        if cause := fit(body, [*map(Argument, shapes), *captured]):
            if scalar(condition) or shapes != first:
                raise ShapeError(f"in `{body.name}`, {cause}")
            pretend_results(body, [condition.shape, *shapes])  # The loop may never start.
        again, *state = body.outputs.values()
        _check_condition(again)
        carried = [_either(shape, value.shape) for shape, value in zip(shapes, state, strict=True)]
        if carried == shapes:
            return carried
        shapes = carried


def _while_dtypes(*operands: Value, regions: Sequence[Graph]) -> list[DType]:
    return _if_dtypes(regions=regions)[1:]


@register_op("while", shape=_while_shapes, dtype=_while_dtypes, flops=lambda node: 0)
def while_(condition: Array, *arguments: Array, regions: Sequence[Graph]) -> list[Array]:
    """The arguments are the carried values, then those that the body only reads.

    The body gives the next condition and the next carried values; the last ones are the results.
    """
    (body,) = regions
    state, captured = list(arguments[: len(body.outputs) - 1]), arguments[len(body.outputs) - 1 :]
    iteration = graph_function(body)
    with weights_held():
        while condition.item():
            condition, *state = iteration([*state, *captured])
    return state


FOR_EACH = "for_each"


def _for_each_shapes(
    *operands: Value, regions: Sequence[Graph], slices: int, sizes: Sequence[int], cut: object
) -> list[Shape]:
    items, parts = batch_items(slices, sizes), regions[0].outputs.values()
    return [(part.dims[0] // sizes[0] * items, *part.dims[1:]) for part in parts]


@register_op(FOR_EACH, shape=_for_each_shapes, dtype=_if_dtypes, flops=lambda node: 0)
def for_each(
    *arguments: Array,
    regions: Sequence[Graph],
    slices: int,
    sizes: tuple[int, ...],
    cut: tuple[bool, ...],
) -> list[Array]:
    """Run a region on each slice of the arguments that are `cut`; see `batch.py`.

    Parts are taken, and results joined, along the first axis. The planner makes this op.
    """
    items, results = batch_items(slices, sizes), []
    for region, taken in batch_slices(slices, sizes):
        parts = [
            x.reshape(items, -1)[taken].reshape(-1, *x.shape[1:]) if own else x
            for x, own in zip(arguments, cut, strict=True)
        ]
        results.append(evaluate_graph(regions[region], parts))
    return [np.concatenate(result) for result in zip(*results, strict=True)]
