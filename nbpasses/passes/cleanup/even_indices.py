"""Indices that step evenly along each axis, told from the ops that make them, at any open size."""

from typing import NamedTuple

import numpy as np

from nbpasses.ir import Array, Graph, Node, Value
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.dims import taken_by
from nbpasses.ops.facts import settled
from nbpasses.ops.views import slice_index
from nbpasses.passes.cleanup.constant_values import computed
from nbpasses.passes.recognize.polynomials import plain_producer

_RESHAPES = tuple(name for name, op in OPS.items() if op.reshapes)
_ARITHMETIC = ("add", "subtract", "multiply")
_MOST_OPS_DEEP = 10


class EvenIndices(NamedTuple):
    """Each entry is `start`, plus each of its coordinates times that axis's step.

    The step of an axis of length 1 is 0.
    """

    start: int
    steps: tuple[int, ...]

    @property
    def falls(self) -> bool:
        return any(step < 0 for step in self.steps)

    def last(self, dims: tuple[int, ...]) -> int:
        return self.start + sum(s * (dim - 1) for s, dim in zip(self.steps, dims, strict=False))

    def times(self, factor: int) -> "EvenIndices":
        return EvenIndices(self.start * factor, tuple(step * factor for step in self.steps))

    def plus(self, other: "EvenIndices") -> "EvenIndices":
        steps = zip(self.steps, other.steps, strict=True)
        return EvenIndices(self.start + other.start, tuple(map(sum, steps)))


def even_indices(graph: Graph, value: Value, depth: int = _MOST_OPS_DEEP) -> EvenIndices | None:
    if not value.is_static or not value.size or value.dtype.kind != "i" or not depth:
        return None
    if value.size == 1 and (known := settled(value)) is not None:
        return EvenIndices(known.item(), (0,) * len(value.dims))
    node = plain_producer(value, "arange", "slice", "expand", *_ARITHMETIC, *_RESHAPES)
    if node and (found := _result(graph, node, depth - 1)):
        steps = (0 if dim == 1 else step for dim, step in zip(value.dims, found.steps, strict=True))
        return EvenIndices(found.start, tuple(steps))
    numbers = computed(graph, value)
    return None if numbers is None else _of_array(numbers)


def even_coordinates(graph: Graph, indices: Value) -> list[EvenIndices] | None:
    """For the indices of `gather_nd` or `scatter_nd`: each entry of their last axis."""
    concat, rank = plain_producer(indices, "concat"), len(indices.dims)
    is_joined = concat is not None and attrs_of(concat)["axis"] % rank == rank - 1
    found: list[EvenIndices | None] = []
    for part in concat.operands if concat and is_joined else [indices]:
        if part.dims[-1] == 1:
            own = even_indices(graph, part)
            found.append(own and EvenIndices(own.start, own.steps[:-1]))
        elif (numbers := computed(graph, part)) is not None:
            found += map(_of_array, np.moveaxis(numbers, -1, 0))
        else:
            return None
    return None if None in found else list(filter(None, found))


def _of_array(numbers: Array) -> EvenIndices | None:
    steps: list[int] = []
    for axis in range(numbers.ndim):
        gaps: Array = np.diff(numbers.astype(np.int64), axis=axis)
        steps.append(gaps.item(0) if gaps.size else 0)
        if (gaps != steps[-1]).any():
            return None
    return EvenIndices(int(numbers.flat[0]), tuple(steps))


def _result(graph: Graph, node: Node, depth: int) -> EvenIndices | None:
    attrs, dims = attrs_of(node), node.output.dims
    if node.op == "arange":
        is_whole = isinstance(attrs["start"], int) and isinstance(attrs["step"], int)
        return EvenIndices(attrs["start"], (attrs["step"],)) if is_whole else None
    operands = [own for x in node.operands if (own := even_indices(graph, x, depth))]
    if len(operands) < len(node.operands):
        return None
    (start, steps), old = operands[0], node.inputs[0].dims
    if node.op == "slice":
        cuts = list(map(taken_by, slice_index(len(old), **attrs), old))
        start += sum(cut.start * step for cut, step in zip(cuts, steps, strict=True))
        return EvenIndices(start, tuple(c.step * step for c, step in zip(cuts, steps, strict=True)))
    if node.op in _RESHAPES:
        if [dim for dim in old if dim != 1] != [dim for dim in dims if dim != 1]:
            return None
        kept = (step for dim, step in zip(old, steps, strict=True) if dim != 1)
        return EvenIndices(start, tuple(0 if dim == 1 else next(kept) for dim in dims))
    x, *others = (
        EvenIndices(own.start, (0,) * (len(dims) - len(own.steps)) + own.steps) for own in operands
    )
    if node.op == "expand":
        return x
    if node.output.dtype != np.int64:  # Narrower ones might wrap round.
        return None
    if node.op != "multiply":
        return x.plus(others[0].times(1 if node.op == "add" else -1))
    x, factor = (x, *others) if any(x.steps) else (*others, x)
    return None if any(factor.steps) else x.times(factor.start)
