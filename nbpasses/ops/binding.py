"""Give a graph's inputs their shapes."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from nbpasses.errors import InputError
from nbpasses.ir import UNKNOWN, Dim, Graph, Shape, Value, format_shape
from nbpasses.ops.inference import infer_shapes

# By input name, a shape; by dimension name, a size.
Shapes = Mapping[str, Sequence[int | str | None] | int]

# The inputs as the file declared them, so that a bound graph can be bound again.
DECLARED = "declared_shapes"


def with_shapes(graph: Graph, shapes: Shapes) -> Graph:
    """A copy with these input shapes. In a shape, None, -1 or a name leaves a dimension open."""
    if not isinstance(shapes, Mapping):
        example = {value.name: value.shape for value in graph.inputs}
        raise InputError(f"shapes must be a dict such as {example}, not {shapes!r}")
    declared = {v.name: v.shape for v in graph.inputs} | graph.attrs.get(DECLARED, {})
    labels = {dim for shape in declared.values() for dim in shape or () if isinstance(dim, str)}
    labels.discard(UNKNOWN)
    for key in shapes.keys() - declared.keys() - labels:
        inputs = ", ".join(f"{name}{format_shape(shape)}" for name, shape in declared.items())
        raise InputError(f"`{key}` is neither an input nor a dimension; the inputs are {inputs}")
    bound = graph.copy()
    bound.attrs[DECLARED] = declared
    for value in bound.inputs:
        own = declared[value.name]
        if value.name in shapes:
            value.shape = _fitted(value, own, shapes[value.name])
        elif own is not None and value.shape is not None:
            value.shape = tuple(
                _size(label, shapes[label]) if isinstance(label, str) and label in shapes else dim
                for label, dim in zip(own, value.shape, strict=True)
            )
    infer_shapes(bound)
    return bound


def _size(name: str, given: Any) -> int:
    if not hasattr(given, "__index__") or operator.index(given) < 0:
        raise InputError(f"a dimension of `{name}` must be a whole number, not {given!r}")
    return operator.index(given)


def _fitted(value: Value, declared: Shape | None, given: Any) -> Shape:
    if isinstance(given, str) or not hasattr(given, "__len__"):
        raise InputError(f"the shape of `{value.name}` must be a tuple or a list, not {given!r}")
    if declared is None:
        declared = (UNKNOWN,) * len(given)
    mismatch = InputError(
        f"the input `{value.name}` has shape {format_shape(declared)}, "
        f"but was given {format_shape(tuple(given))}"
    )
    if len(given) != len(declared):
        raise mismatch
    dims: list[Dim] = []
    for own, dim in zip(declared, given, strict=True):
        if isinstance(dim, str):
            dims.append(dim if isinstance(own, str) else own)
        elif dim is None or dim == -1:
            dims.append(own)
        elif isinstance(own, int) and own != dim:
            raise mismatch
        else:
            dims.append(_size(value.name, dim))
    return tuple(dims)
