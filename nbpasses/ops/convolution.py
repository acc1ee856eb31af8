"""Convolutions on [batch, channels, height, width]. A 1-D one has width 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Array, Dim, Node, Shape, Value
from nbpasses.ops.dims import product, same, shape_of
from nbpasses.ops.elementwise import common_dtype
from nbpasses.ops.facts import attrs_of, first_operand_reach
from nbpasses.ops.ramps import ramp
from nbpasses.ops.registry import Reach, Reaches, register_op
from nbpasses.ops.windows import check_geometry, result_dims, taps_of, windows


def _check_channels(bias: Value | None, filters: Dim, grouped: Dim, groups: int) -> None:
    if groups < 1 or (isinstance(grouped, int) and grouped % groups):
        raise ShapeError(f"{grouped} channels cannot form {groups} groups")
    if bias is not None:
        same(shape_of(bias, 1)[0], filters, "the bias and the result's channels")


def _shape(
    x: Value, weight: Value, bias: Value | None = None, *, groups: int, **attrs: Any
) -> Shape:
    shape, (filters, depth, *kernel) = shape_of(x, 4), shape_of(weight, 4)
    _check_channels(bias, filters, filters, groups)
    same(shape[1], product([depth, groups]), "the channels of the input and of the weight")
    return (shape[0], filters, *result_dims(shape, kernel, **attrs))


def _reach(node: Node, axis: int) -> Reaches | None:
    if axis < 2:
        return None if axis else first_operand_reach(node, Reach(0))
    x, weight = node.operands[:2]
    along = windows(x.dims, weight.dims[2:], **attrs_of(node))[axis - 2]
    return first_operand_reach(node, along.reach(axis))


def _flops(node: Node) -> int:
    weight = node.inputs[1]
    return 2 * node.output.size * weight.size // max(1, weight.dims[0])


@register_op(shape=_shape, dtype=common_dtype, reach=_reach, flops=_flops, takes_epilogue=True)
def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int, int, int] = (0, 0, 0, 0),
    dilation: tuple[int, int] = (1, 1),
    groups: int = 1,
    auto_pad: str | None = None,
) -> Array:
    """The weight is [filters, channels / groups, height, width].

    `padding` is (top, left, bottom, right); `auto_pad`, "same_upper" or "same_lower", replaces it.
    """
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "auto_pad": auto_pad}
    rows, columns = windows(x.shape, weight.shape[2:], **geometry)
    batch, (filters, depth) = len(x), weight.shape[:2]
    pixels = rows.count * columns.count
    result = np.zeros((batch, groups, filters // groups, pixels), x.dtype)
    for i, j, met in taps_of(x, rows, columns, 0):
        matrix = np.ascontiguousarray(weight[:, :, i, j]).reshape(groups, -1, depth)
        met = met.reshape(batch, groups, depth, pixels)
        result += matrix * met if depth == 1 else matrix @ met
    return _biased(result.reshape(batch, filters, rows.count, columns.count), bias)


def _biased(result: Array, bias: Array | None) -> Array:
    return result if bias is None else result + bias[:, None, None]


def _transposed_size(
    size: Dim,
    taps: Dim,
    axis: int,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
) -> Dim:
    if isinstance(size, str) or isinstance(taps, str):
        return UNKNOWN
    full = (size - 1) * stride[axis] + (taps - 1) * dilation[axis] + 1
    return full + output_padding[axis] - padding[axis] - padding[axis + 2]


def _transposed_shape(
    x: Value, weight: Value, bias: Value | None = None, *, groups: int, **attrs: Any
) -> Shape:
    shape, (depth, filters, *kernel) = shape_of(x, 4), shape_of(weight, 4)
    check_geometry(attrs["stride"], attrs["padding"], attrs["dilation"])
    _check_channels(bias, product([filters, groups]), depth, groups)
    same(shape[1], depth, "the channels of the input and of the weight")
    sizes = (_transposed_size(shape[2 + axis], kernel[axis], axis, **attrs) for axis in (0, 1))
    return (shape[0], product([filters, groups]), *sizes)


def transposed_reach(node: Node, axis: int) -> Reaches | None:
    if axis < 2:
        return None if axis else first_operand_reach(node, Reach(0))
    attrs, size = attrs_of(node), node.inputs[0].dims[axis]
    stride, span = attrs["stride"][axis - 2], attrs["dilation"][axis - 2]
    span *= node.inputs[1].dims[axis] - 1
    before = attrs["padding"][axis - 2] if "padding" in attrs else 0
    starts = before - span + stride - 1, before + stride
    tables = (ramp(node.output.dims[axis], start, 1, size, stride) for start in starts)
    return first_operand_reach(node, Reach(axis, *tables))


def transposed_flops(node: Node) -> int:
    x, weight = node.operands[:2]
    return 2 * x.size * weight.size // max(1, weight.dims[0])


@register_op(
    shape=_transposed_shape,
    dtype=common_dtype,
    reach=transposed_reach,
    flops=transposed_flops,
    takes_epilogue=True,
)
def conv2d_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int, int, int] = (0, 0, 0, 0),
    dilation: tuple[int, int] = (1, 1),
    output_padding: tuple[int, int] = (0, 0),
    groups: int = 1,
) -> Array:
    """The weight is [channels, filters / groups, height, width]."""
    batch, channels, height, width = x.shape
    filters = weight.shape[1] * groups
    full_height, full_width = (
        int(_transposed_size(size, taps, axis, stride, (0,) * 4, dilation, output_padding))
        for axis, (size, taps) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True))
    )
    full = np.zeros((batch, filters, full_height, full_width), x.dtype)
    grouped = x.reshape(batch, groups, channels // groups, height * width)
    for i, j in np.ndindex(weight.shape[2:]):
        matrix = weight[:, :, i, j].reshape(groups, channels // groups, -1).transpose(0, 2, 1)
        met = full[:, :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]]
        spread = np.ascontiguousarray(matrix) @ grouped
        met[:, :, :height, :width] += spread.reshape(batch, filters, height, width)
    top, left, bottom, right = padding
    return _biased(full[:, :, top : full_height - bottom, left : full_width - right], bias)
