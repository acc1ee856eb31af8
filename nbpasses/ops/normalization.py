"""Norms and softmax."""

from typing import Any

import numpy as np

from nbpasses.ir import Array, Node, Shape, Value
from nbpasses.ops.dims import axis_in, check_broadcasts_to, same, shape_of
from nbpasses.ops.elementwise import common_dtype
from nbpasses.ops.facts import attrs_of, broadcast_reach, first_operand_reach
from nbpasses.ops.registry import Reach, Reaches, register_op


def _batch_norm_shape(x: Value, *statistics: Value, epsilon: float) -> Shape:
    shape = shape_of(x, least=2)
    for value in statistics:
        same(shape[1], shape_of(value, 1)[0], f"the channels and the length of `{value.name}`")
    return shape


def _batch_norm_reach(node: Node, axis: int) -> Reaches:
    return [Reach(axis), *[Reach(0) if axis == 1 else None] * 4]


def batch_norm_factor(scale: Array, variance: Array, *, epsilon: float) -> Array:
    """A batch norm is `x * factor + shift`."""
    return np.asarray(scale / np.sqrt(variance + epsilon))


def batch_norm_shift(
    scale: Array, bias: Array, mean: Array, variance: Array, *, epsilon: float
) -> Array:
    return np.asarray(bias - mean * batch_norm_factor(scale, variance, epsilon=epsilon))


@register_op(
    shape=_batch_norm_shape,
    reach=_batch_norm_reach,
    flops=lambda node: 2 * node.output.size,
    takes_epilogue=True,
    in_place=(0,),
)
def batch_norm(
    x: Array, scale: Array, bias: Array, mean: Array, variance: Array, *, epsilon: float = 1e-5
) -> Array:
    """Inference only; channels are axis 1."""
    along = (-1, *[1] * (x.ndim - 2))
    factor = batch_norm_factor(scale, variance, epsilon=epsilon)
    return np.asarray((x - mean.reshape(along)) * factor.reshape(along) + bias.reshape(along))


def _axis_shape(x: Value, *affine: Value, axis: int, **attrs: Any) -> Shape:
    shape = shape_of(x)
    axis_in(axis, len(shape))
    for value in affine:
        check_broadcasts_to(value, shape)
    return shape


def _own_axis(node: Node) -> int:
    return axis_in(attrs_of(node)["axis"], len(node.output.dims))


def _layer_norm_reach(node: Node, axis: int) -> Reaches | None:
    return broadcast_reach(node.operands, node.output, axis) if axis < _own_axis(node) else None


@register_op(
    shape=_axis_shape,
    dtype=common_dtype,
    reach=_layer_norm_reach,
    flops=lambda node: 7 * node.output.size,
    in_place=(0,),
)
def layer_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Array:
    """Normalise over the axes from `axis` on; `scale` and `bias` broadcast against `x`."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    result = centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + epsilon)
    result = result if scale is None else result * scale
    return np.asarray(result if bias is None else result + bias)


@register_op(
    shape=_axis_shape,
    dtype=common_dtype,
    reach=_layer_norm_reach,
    flops=lambda node: 4 * node.output.size,
    in_place=(0,),
)
def rms_norm(
    x: Array, scale: Array | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Array:
    """`layer_norm` without the mean and the bias."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    result = x / np.sqrt(np.square(x).mean(axes, keepdims=True) + epsilon)
    return np.asarray(result if scale is None else result * scale)


def _softmax_reach(node: Node, axis: int) -> Reaches | None:
    return None if axis == _own_axis(node) else first_operand_reach(node, Reach(axis))


@register_op(
    shape=_axis_shape, reach=_softmax_reach, flops=lambda node: 5 * node.output.size, in_place=(0,)
)
def softmax(x: Array, *, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True))
