"""Ops that lay out regular patterns: ranges, repeats, triangles and stacks."""

import math
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Dim, Node, Shape, Value
from nbpasses.ops.dims import product, shape_of
from nbpasses.ops.facts import attrs_of
from nbpasses.ops.registry import Reach, Reaches, register_op


def _count(start: Any, end: Any, step: Any) -> Dim:
    if str in map(type, (start, end, step)):
        return end if (start, step) == (0, 1) else UNKNOWN
    if step == 0:
        raise ShapeError("the step must not be 0")
    whole = all(isinstance(number, int) for number in (start, end, step))
    count: int = -((start - end) // step) if whole else math.ceil((end - start) / step)
    return max(count, 0)


@register_op(
    shape=lambda start, end, step, dtype: (_count(start, end, step),),
    dtype=lambda dtype, **attrs: dtype,
    symbolic=("start", "end", "step"),
)
def arange(*, start: float = 0, end: float, step: float = 1, dtype: str = "int64") -> Array:
    return np.asarray(start + np.arange(int(_count(start, end, step))) * step, dtype)


def _tile_shape(x: Value, *, repeats: tuple[Dim, ...]) -> Shape:
    return tuple(map(product, zip(shape_of(x, len(repeats)), repeats, strict=True)))


@register_op(
    shape=_tile_shape,
    reach=lambda node, axis: [Reach(axis)] if attrs_of(node)["repeats"][axis] == 1 else None,
    moves=True,
    symbolic=("repeats",),
    keeps_rank=True,
)
def tile(x: Array, *, repeats: tuple[int, ...]) -> Array:
    """One count for each axis."""
    return np.tile(x, repeats)


def _matrices_reach(node: Node, axis: int) -> Reaches | None:
    return [Reach(axis)] if axis < len(node.output.dims) - 2 else None


_TRIANGLE: dict[str, Any] = {
    "shape": lambda x, diagonal: shape_of(x, least=2),
    "reach": _matrices_reach,
    "symbolic": ("diagonal",),
    "keeps_rank": True,
}


@register_op(**_TRIANGLE)
def tril(x: Array, *, diagonal: int = 0) -> Array:
    return np.tril(x, diagonal)


@register_op(**_TRIANGLE)
def triu(x: Array, *, diagonal: int = 0) -> Array:
    return np.triu(x, diagonal)


@register_op(symbolic=("ratio", "training"), keeps_rank=True, dtype=lambda x, **attrs: bool)
def dropout_mask(x: Array, *, ratio: float = 0.5, training: bool = True, seed: int = 0) -> Array:
    """Which elements a dropout in training mode keeps. Every run gives the same mask."""
    draws = np.random.RandomState(seed % 2**32).uniform(size=x.shape)
    return np.asarray(draws >= (ratio if training else 0))
