"""Branches and loop bodies that cannot take their operands' shapes, which is fine until they run.

Inference replaces such a region by one `misfit` node, which raises when it is reached. Passes and
the planner then see only well-typed graphs. The node keeps the region's ops, to be tried again on
other shapes.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, Graph, Node, Shape, Value
from nbpasses.ops.emit import emit
from nbpasses.ops.inference import infer_node, infer_shapes
from nbpasses.ops.registry import register_op

MISFIT = "misfit"


class Argument(NamedTuple):
    """What inference knows of a region's input."""

    shape: Shape | None
    known: Array | None = None


@dataclass(frozen=True, eq=False)
class _SetAside:
    """A region's ops. Copies of a graph share this, so it is never edited."""

    graph: Graph

    def __repr__(self) -> str:
        return f"<{len(self.graph)} ops>"


@register_op(
    MISFIT,
    shape=lambda *operands, shapes, **attrs: list(shapes),
    dtype=lambda *operands, dtypes, **attrs: list(dtypes),
    flops=lambda node: 0,
    any_rank=True,
    random=True,
)
def misfit(
    *operands: Array, cause: str, dtypes: Any, shapes: Any, original: Any = None
) -> list[Array]:
    """Stands for ops in a branch or a loop's body that cannot take their shapes."""
    raise ShapeError(
        f"these inputs lead into a branch or a loop that cannot take their shapes: {cause}"
    )


def fit(region: Graph, arguments: Sequence[Argument]) -> str | None:
    """Infer the region's shapes from these arguments. Gives the cause if they do not fit."""
    if not all(map(_same, _arguments(region), arguments)):
        restore(region)
        former = _arguments(region)
        try:
            _infer(region, arguments)
        except ShapeError as error:
            with suppress(ShapeError):  # So that the ops that are set aside can still be saved.
                _infer(region, former)
            _set_aside(region, str(error), arguments)
    cause: str | None = next((n.attrs["cause"] for n in region.nodes if n.op == MISFIT), None)
    if cause is not None and _stand_in(region) is None:  # A reader met it among other ops.
        _set_aside(region, cause, arguments)
    return cause


def pretend_results(region: Graph, shapes: Sequence[Shape | None]) -> None:
    """Give a region that does not fit the shapes that its node needs of it."""
    (node,) = region.nodes
    node.attrs["shapes"] = tuple(shapes)
    infer_node(node)


def restore(region: Graph) -> None:
    """Put back the ops that were set aside, if any, at the shapes that they last had."""
    node = _stand_in(region)
    if node is None or "original" not in node.attrs:
        return
    original = node.attrs["original"].graph.copy()
    twins = dict(zip(node.inputs, original.inputs, strict=True))
    for operand, twin in twins.items():
        twin.weight = operand.weight  # Constant folding moves constant arguments into regions.
    original.inputs = [twins[value] for value in region.inputs]
    region.exchange(original)


def _stand_in(region: Graph) -> Node | None:
    """The `misfit` node, if it is the whole region."""
    node = region.last
    if len(region) != 1 or node is None or node.op != MISFIT:
        return None
    fed = [value for value in node.inputs if value.weight is None]
    return node if (fed, node.outputs) == (region.inputs, (*region.outputs.values(),)) else None


def _set_aside(region: Graph, cause: str, arguments: Sequence[Argument]) -> None:
    original = Graph(region.name)
    region.exchange(original)
    for value, (shape, known) in zip(original.inputs, arguments, strict=True):
        region.add_input(value.name, value.dtype, shape).known = known
    results = original.outputs
    attrs = misfit_attrs(cause, list(results.values())) | {"original": _SetAside(original)}
    node = emit(region, MISFIT, region.inputs, attrs, results=list(results))
    for name, value in zip(results, node.outputs, strict=True):
        region.set_output(name, value)


def misfit_attrs(cause: str, results: Sequence[Value]) -> dict[str, Any]:
    """The attributes of a `misfit` node whose results have the types of these."""
    dtypes = tuple(value.dtype.name for value in results)
    return {"cause": cause, "dtypes": dtypes, "shapes": tuple(value.shape for value in results)}


def _arguments(region: Graph) -> list[Argument]:
    return [Argument(value.shape, value.known) for value in region.inputs]


def _same(first: Argument, second: Argument) -> bool:
    if first.known is None or second.known is None:
        return first.shape == second.shape and first.known is second.known
    return first.known is second.known or np.array_equal(first.known, second.known)


def _infer(region: Graph, arguments: Sequence[Argument]) -> None:
    for value, argument in zip(region.inputs, arguments, strict=True):
        value.shape, value.known = argument
    infer_shapes(region)
