"""Shorthand for adding our ops to a graph, shared by Paddle's reader and by both writers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbpasses.formats.limits import MAX_RANK
from nbpasses.ir import Array, DerivedWeight, Graph, Shape, Value, is_static
from nbpasses.ir.narrow import reshaped
from nbpasses.ops import constant

# Attributes that may be given as tensors. They stay tensors only if they are not constant.
Ints: TypeAlias = tuple[int, ...] | Value
Number: TypeAlias = float | Value

TO_THE_END = 2**31 - 1


class Untranslatable(Exception):
    """This use of an op has no counterpart on the other side. The message says why."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Untranslatable(otherwise)


def rank_of(value: Value) -> int:
    if value.shape is None:
        raise Untranslatable(f"the rank of `{value.name}` is unknown")
    return len(value.shape)


def size_of(value: Value, axis: int) -> int:
    dim = (value.shape or ())[axis] if rank_of(value) else 1
    if isinstance(dim, str):
        raise Untranslatable(f"dimension {axis} of `{value.name}` is unknown")
    return dim


def length_of(ints: Ints) -> int:
    length = size_of(ints, 0) if isinstance(ints, Value) else len(ints)
    require(length <= 2 * MAX_RANK, "one of its lists is longer than any shape")
    return length


def may_be_stretched(shape: Shape | None, other: Shape | None) -> bool:
    """Whether broadcasting against `other` may repeat a tensor of `shape`.

    An open dimension may turn out to be 1. Two without names are taken to be the same.
    """
    if shape is None or other is None:
        return False
    pairs = zip_longest(shape[::-1], other[::-1], fillvalue=1)
    return any((own == 1 or isinstance(own, str)) and dim not in (own, 1) for own, dim in pairs)


def fixed(value: Value) -> Array | None:
    """A small weight's contents. What follows from a shape may change when the shape does."""
    return None if value.weight is None else constant(value)


class Emitter(ABC):
    """Calling it adds an op and gives its result. An operand that is None is left out."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @abstractmethod
    def several(self, count: int, op: str, /, *operands: Value | None, **attrs: Any) -> list[Value]:
        """Add an op with `count` results."""

    def __call__(self, op: str, /, *operands: Value | None, **attrs: Any) -> Value:
        return self.several(1, op, *operands, **attrs)[0]

    def constant(self, content: ArrayLike, dtype: DTypeLike = np.int64) -> Value:
        with np.errstate(all="ignore"):
            return self.graph.add_weight("constant", np.asarray(content).astype(dtype))

    def derived(
        self, value: Value, shape: Sequence[int], function: Callable[..., Array], **options: Any
    ) -> Value:
        """A weight made from another when it is first needed."""
        if value.weight is None:
            raise Untranslatable(f"`{value.name}` is computed, where a weight is needed")
        weight = DerivedWeight(value.dtype, shape, function, value.weight, **options)
        return self.graph.add_weight(value.name, weight)

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        if value.dtype == dtype:
            return value
        if (known := fixed(value)) is not None:
            return self.constant(known, dtype)
        return self("cast", value, dtype=np.dtype(dtype).name)

    def reshape(self, value: Value, *shape: int) -> Value:
        if value.shape == shape:
            return value
        if value.weight is not None and 0 not in shape:
            dims = np.broadcast_to(False, value.dims).reshape(shape).shape
            if dims == value.dims:
                return value
            return self.graph.add_weight(value.name, reshaped(value.weight, dims))
        return self("reshape", value, shape=shape)

    def is_tie(self, x: Value, rounded: Value) -> Value:
        """Where `x` lies halfway between two whole numbers."""
        distance = self("abs", self("subtract", x, rounded))
        return self("equal", distance, self.constant(0.5, x.dtype))

    def round_away(self, x: Value) -> Value:
        """Halves go away from zero."""
        even = self("round", x)
        away = self("add", x, self("scale", self("sign", x), scale=0.5))
        return self("where", self.is_tie(x, even), away, even)

    def tensor(self, number: Number, dtype: DTypeLike) -> Value:
        """A number as a tensor with no dimensions."""
        if isinstance(number, Value):
            return self.cast(self.reshape(number), dtype)
        return self.constant(number, dtype)

    def vector(self, ints: Ints, dtype: DTypeLike = np.int64) -> Value:
        if not isinstance(ints, Value):
            return self.constant(ints, dtype)
        if ints.shape is None or len(ints.shape) != 1:
            ints = self.reshape(ints, -1)
        return self.cast(ints, dtype)

    def ints(self, *parts: Ints | int) -> Ints:
        """Numbers, tuples and tensors, joined."""
        pieces = [_piece(part) for part in parts]
        if all(isinstance(piece, tuple) for piece in pieces):
            return tuple(entry for piece in pieces if isinstance(piece, tuple) for entry in piece)
        vectors = [self.vector(piece) for piece in pieces if piece != ()]
        return vectors[0] if len(vectors) == 1 else self("concat", *vectors)

    def pick(self, ints: Ints, positions: Sequence[int]) -> Ints:
        if isinstance(ints, tuple):
            return tuple(ints[position] for position in positions)
        if len(positions) == 1:
            return self("slice", ints, starts=(positions[0],), ends=(positions[0] + 1,))
        return self("gather", ints, self.constant(positions))

    def dims(self, value: Value, start: int = 0, stop: int = MAX_RANK) -> Ints:
        """A shape or part of it, taken at run time if need be."""
        known = value.shape and value.shape[start:stop]
        if is_static(known):
            return known
        whole = self("shape", value)
        if (start, stop) == (0, MAX_RANK):
            return whole
        return self("slice", whole, starts=(start,), ends=(stop,))


def _piece(part: Ints | int) -> Ints:
    if not isinstance(part, Value):
        return tuple(map(int, part)) if isinstance(part, tuple) else (int(part),)
    known = fixed(part)
    return part if known is None else tuple(map(int, known.ravel()))
