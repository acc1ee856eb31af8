"""Affine steps, `x * factor + shift` with constant numbers, as derived weights."""

from dataclasses import dataclass, replace

import numpy as np

from nbpasses.analysis.constants import numbers_of
from nbpasses.ir import Array, DerivedWeight, DType, Node, Value, Weight
from nbpasses.ir.narrow import NarrowWeight, rescaled
from nbpasses.ops import attrs_of
from nbpasses.ops.normalization import batch_norm_factor, batch_norm_shift
from nbpasses.tuning.numbers import MAX_FOLDED_FACTOR, MAX_FOLDED_SHIFT

#: The ops that can be an affine step, as a pattern spells them.
AFFINE_OPS = "(add | subtract | multiply | divide | scale | batch_norm)"


@dataclass(frozen=True)
class Affine:
    """`factor` and `shift` hold one number, or one for each position along `axis`, in any shape.

    `axis` counts from the end, and is None if there is only one number. None is 1, or 0.
    """

    source: Value
    factor: Weight | None = None
    shift: Weight | None = None
    axis: int | None = None

    def follows(self, axis: int) -> bool:
        return self.axis in (None, axis)

    @property
    def scales_exactly(self) -> bool:
        return self.factor is None or numbers_of(self.factor).are_powers_of_two

    @property
    def is_extreme(self) -> bool:
        factor = numbers_of(self.factor).largest if self.factor else 1
        shift = numbers_of(self.shift).largest if self.shift else 0
        return not (1 / MAX_FOLDED_FACTOR < factor < MAX_FOLDED_FACTOR and shift < MAX_FOLDED_SHIFT)


def affine_of(node: Node) -> Affine | None:
    if node.epilogue or node.dynamic_attrs or len(node.outputs) != 1:
        return None
    dtype = node.output.dtype
    if dtype.kind != "f" or dtype.itemsize < 4:
        return None
    if node.op == "scale":
        attrs = attrs_of(node)
        factor = None if attrs["scale"] == 1 else number(dtype, attrs["scale"])
        return Affine(
            node.inputs[0], factor, number(dtype, attrs["bias"]) if attrs["bias"] else None
        )
    if node.op == "batch_norm":
        return _of_batch_norm(node)
    return _of_binary(node) if node.op in ("add", "subtract", "multiply", "divide") else None


def _of_batch_norm(node: Node) -> Affine | None:
    x, epsilon = node.inputs[0], attrs_of(node)["epsilon"]
    weights = [value.weight for value in node.inputs[1:] if value.weight is not None]
    if len(weights) < 4 or x.shape is None:
        return None
    scale, variance = weights[0], weights[3]
    factor = DerivedWeight(
        x.dtype, scale.shape, batch_norm_factor, scale, variance, epsilon=epsilon
    )
    shift = DerivedWeight(x.dtype, scale.shape, batch_norm_shift, *weights, epsilon=epsilon)
    return Affine(x, factor, shift, 1 - len(x.shape))


def _of_binary(node: Node) -> Affine | None:
    swapped = node.inputs[0].weight is not None
    x, other = node.inputs[:: -1 if swapped else 1]
    weight = other.weight
    if weight is None or x.shape is None or len(weight.shape) > len(x.shape):
        return None
    axes = [axis for axis in range(-len(weight.shape), 0) if weight.shape[axis] != 1]
    if len(axes) > 1 or any(x.shape[axis] != weight.shape[axis] for axis in axes):
        return None
    step = Affine(x, axis=axes[0] if axes else None)
    if node.op == "add":
        return replace(step, shift=weight)
    if node.op == "multiply":
        return replace(step, factor=weight)
    if node.op == "subtract":
        minus = number(x.dtype, -1.0)
        if swapped:
            return replace(step, factor=minus, shift=weight)
        return replace(step, shift=combine(weight, minus, None))
    if swapped:
        return None
    return replace(step, factor=DerivedWeight(x.dtype, weight.shape, np.reciprocal, weight))


def number(dtype: DType, value: float) -> Weight:
    return DerivedWeight(dtype, (), _number, value=value)


def _number(*, value: float) -> Array:
    return np.array(value)


def combine(
    vector: Weight | None, factor: Weight | None, shift: Weight | None, length: int | None = None
) -> Weight | None:
    """`vector * factor + shift` with one axis, of `length` if given. None if it is 0."""
    terms = [vector, factor, shift] if vector else [None, None, shift]
    sources = [term for term in terms if term is not None]
    if not sources:
        return None
    if length is None:
        length = max(int(np.prod(source.shape)) for source in sources)
    if len(sources) == 1 and sources[0].shape == (length,):
        return sources[0]
    multiplies = terms[1] is not None
    dtype = sources[0].dtype
    return DerivedWeight(dtype, (length,), _combine, *sources, multiplies=multiplies, length=length)


def _combine(first: Array, *others: Array, multiplies: bool, length: int) -> Array:
    result = first.ravel()
    for index, other in enumerate(others):
        result = result * other.ravel() if multiplies and not index else result + other.ravel()
    return np.broadcast_to(result, length).copy()


def scaled(weight: Weight, factor: Weight | None, axis: int, groups: int = 1) -> Weight:
    """`weight` times `factor` along axis 0 or 1. Along 1, each group of rows has its own part."""
    if factor is None:
        return weight
    is_plain = groups == 1 or axis == 0
    if isinstance(weight, NarrowWeight) and is_plain and (narrow := rescaled(weight, factor, axis)):
        return narrow
    return DerivedWeight(
        weight.dtype, weight.shape, _scaled, weight, factor, axis=axis, groups=groups
    )


def _scaled(weight: Array, factor: Array, *, axis: int, groups: int) -> Array:
    if factor.size == 1:
        return np.asarray(weight * factor.ravel()[0])
    if axis == 0:
        return np.asarray(weight * factor.reshape(-1, *[1] * (weight.ndim - 1)))
    grouped = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    along = factor.reshape(groups, 1, weight.shape[1], *[1] * (weight.ndim - 2))
    return np.asarray(grouped * along).reshape(weight.shape)


def response(weight: Weight, shift: Weight, axis: int, groups: int = 1) -> Weight:
    """What each output channel gives for the input `shift`, whose channels lie along `axis`."""
    shape = (weight.shape[1 - axis],)
    return DerivedWeight(weight.dtype, shape, _response, weight, shift, axis=axis, groups=groups)


def _response(weight: Array, shift: Array, *, axis: int, groups: int) -> Array:
    terms = _scaled(weight, shift, axis=axis, groups=groups)
    return np.asarray(terms.sum((axis, *range(2, weight.ndim)), dtype=np.float64))
