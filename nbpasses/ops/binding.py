"""Give a graph's inputs their shapes."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from nbpasses.errors import InputError, ShapeError
from nbpasses.ir import UNKNOWN, Dim, Graph, Shape, Value, format_shape
from nbpasses.ops.dimensions import DECLARED, Dimensions, declared_shapes, sum_named
from nbpasses.ops.inference import infer_shapes
from nbpasses.ops.nearest import size_refusal
from nbpasses.ops.origin import ORIGIN, origin_of, translated_again

# By input name, a shape; by dimension name, a size.
Shapes = Mapping[str, Sequence[int | str | None] | int]


def with_shapes(graph: Graph, shapes: Shapes) -> Graph:
    """A copy with these input shapes. In a shape, None or -1 leaves a dimension as declared.

    A name leaves it open. On a graph as it was loaded, a name or a size overrides the file's size.
    """
    if not isinstance(shapes, Mapping):
        example = {value.name: value.shape for value in graph.inputs}
        raise InputError(f"shapes must be a dict such as {example}, not {shapes!r}")
    declared = {v.name: v.shape for v in graph.inputs} | graph.attrs.get(DECLARED, {})
    labels = {dim for shape in declared.values() for dim in shape or () if isinstance(dim, str)}
    labels.discard(UNKNOWN)
    for key in shapes.keys() - declared.keys() - labels:
        inputs = ", ".join(f"{name}{format_shape(shape)}" for name, shape in declared.items())
        raise InputError(f"`{key}` is neither an input nor a dimension; the inputs are {inputs}")
    opened = {
        name: _opened(own, shapes[name])
        for name, own in declared.items()
        if name in shapes and own is not None
    }
    opened = {name: shape for name, shape in opened.items() if shape != declared[name]}
    bound = (opened and translated_again(graph, opened)) or graph.copy()
    if origin_of(bound) is not origin_of(graph):
        declared |= opened
    bound.attrs[DECLARED] = declared
    former = {value.name: value.shape for value in graph.inputs}
    for value in bound.inputs:
        own, value.shape = declared[value.name], former[value.name]
        if value.name in shapes:
            value.shape = _fitted(graph, value, own, shapes[value.name])
        elif own is not None and value.shape is not None:
            value.shape = tuple(
                _size(label, shapes[label]) if isinstance(label, str) and label in shapes else dim
                for label, dim in zip(own, value.shape, strict=True)
            )
    _follow_sums(bound, Dimensions(graph).sizes, shapes)
    try:
        infer_shapes(bound)
    except ShapeError as error:
        raise ShapeError(size_refusal(bound, declared, former, str(error))) from error
    return bound


def reopened(graph: Graph) -> Graph:
    """A copy with the shapes that were declared, whatever sizes it has been given since."""
    return with_shapes(graph, {name: own for name, own in declared_shapes(graph).items() if own})


def _follow_sums(bound: Graph, before: Mapping[str, int], given: Shapes) -> None:
    """A dimension labelled "a + b" changes with `a` and `b`, unless it was given itself."""
    dimensions = Dimensions(bound)

    def size(label: Dim, dim: Dim) -> Dim:
        total = None if label in given else sum_named(label, dimensions.sizes)
        is_kept = total == sum_named(label, before) and not isinstance(dim, str)
        return dim if total is None or is_kept else total

    for value in bound.inputs:
        if value.shape and value.name not in given:
            value.shape = tuple(map(size, dimensions.shapes[value.name], value.shape))


def _opened(declared: Shape, given: Any) -> Shape:
    """The declared shape, with each size that `given` contradicts left open."""
    if isinstance(given, str) or not hasattr(given, "__len__") or len(given) != len(declared):
        return declared
    dims: list[Dim] = []
    for own, dim in zip(declared, given, strict=True):
        keeps = isinstance(own, str) or dim in (own, None, -1)
        dims.append(own if keeps else dim if isinstance(dim, str) else UNKNOWN)
    return tuple(dims)


def _size(name: str, given: Any) -> int:
    if not hasattr(given, "__index__") or operator.index(given) < 0:
        raise InputError(f"a dimension of `{name}` must be a whole number, not {given!r}")
    return operator.index(given)


def _fitted(graph: Graph, value: Value, declared: Shape | None, given: Any) -> Shape:
    if isinstance(given, str) or not hasattr(given, "__len__"):
        raise InputError(f"the shape of `{value.name}` must be a tuple or a list, not {given!r}")
    if declared is None:
        declared = (UNKNOWN,) * len(given)
    mismatch = (
        f"the input `{value.name}` has shape {format_shape(declared)}, "
        f"but was given {format_shape(tuple(given))}"
    )
    if len(given) != len(declared):
        raise InputError(mismatch)
    dims: list[Dim] = []
    for own, dim in zip(declared, given, strict=True):
        if isinstance(dim, str):
            dims.append(dim if isinstance(own, str) else own)
        elif dim is None or dim == -1:
            dims.append(own)
        elif isinstance(own, int) and own != dim:
            way_out = "; to override a declared size, give `shapes` to `load`"
            raise InputError(mismatch + way_out * (ORIGIN in graph.attrs))
        else:
            dims.append(_size(value.name, dim))
    return tuple(dims)
