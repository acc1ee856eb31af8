"""Convolutions and pools. One spatial axis becomes the height of an image of width 1."""

from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.formats.onnx.emitter import Emitter, Untranslatable, translates
from nbpasses.ir import Value

Numbers = tuple[int, ...]
_AUTO_PADS = {"SAME_UPPER": "same_upper", "SAME_LOWER": "same_lower"}


def geometry_of(
    rank: int, strides: Numbers, pads: Numbers, dilations: Numbers, auto_pad: str
) -> dict[str, Any]:
    if auto_pad not in ("NOTSET", "VALID", "", *_AUTO_PADS):
        raise ShapeError(f"there is no auto_pad {auto_pad!r}")
    geometry = {
        "stride": strides or (1,) * rank,
        "dilation": dilations or (1,) * rank,
        "padding": pads if pads and auto_pad in ("NOTSET", "") else (0, 0) * rank,
    }
    if rank < 1 or list(map(len, geometry.values())) != [rank, rank, 2 * rank]:
        raise ShapeError(f"its strides, dilations or pads are not those of {rank} spatial axes")
    return geometry | {"auto_pad": _AUTO_PADS.get(auto_pad)}


def planar(b: Emitter, op: str, x: Value, *parameters: Value | None, **attrs: Any) -> Value:
    """A 2-D op on one or two spatial axes. The first parameter is the weight."""
    if len(attrs["stride"]) == 2:
        return b(op, x, *parameters, **attrs)
    for key, neutral in (("stride", 1), ("dilation", 1), ("kernel", 1), ("output_padding", 0)):
        if key in attrs:
            attrs[key] = (*attrs[key], neutral)
    before, after = attrs["padding"]
    attrs["padding"] = (before, 0, after, 0)
    weights = [b.unsqueeze(weight, 3) for weight in parameters[:1] if weight]
    return b("squeeze", b(op, b.unsqueeze(x, 3), *weights, *parameters[1:], **attrs), axes=[3])


def _biased(b: Emitter, x: Value, bias: Value | None) -> Value:
    return b("add", x, b.along(bias, 1, x)) if bias else x


@translates("Conv")
def conv(
    b: Emitter,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    pads: Numbers = (),
    dilations: Numbers = (),
) -> Value:
    rank = len(kernel_shape) or b.rank(weight) - 2
    geometry = geometry_of(rank, strides, pads, dilations, auto_pad)
    if rank <= 2:
        return planar(b, "conv2d", x, weight, bias, groups=group, **geometry)
    return _biased(b, b("conv_nd", x, weight, groups=group, **geometry), bias)


@translates("ConvTranspose")
def conv_transpose(
    b: Emitter,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    pads: Numbers = (),
    dilations: Numbers = (),
    output_padding: Numbers = (),
    output_shape: Numbers = (),
) -> Value:
    rank = len(kernel_shape) or b.rank(weight) - 2
    geometry = geometry_of(rank, strides, pads, dilations, auto_pad)
    same, padding = geometry.pop("auto_pad"), list(geometry.pop("padding"))
    extra = list(output_padding or (0,) * rank)
    for axis in range(rank if same or output_shape else 0):
        stride, taps = geometry["stride"][axis], (kernel_shape or weight.dims[2:])[axis]
        # By how much the whole result is longer than `stride` times the input.
        excess = (taps - 1) * geometry["dilation"][axis] + 1 + extra[axis] - stride
        if output_shape:
            if isinstance(size := b.dim(x, 2 + axis), Value):
                raise Untranslatable("it has `output_shape` and an input of unknown size")
            excess += size * stride - output_shape[axis - rank]
        extra[axis] += max(0, -excess)
        excess = max(0, excess)
        padding[axis] = excess // 2 if same == "same_upper" else excess - excess // 2
        padding[axis + rank] = excess - padding[axis]
    geometry["groups"] = group
    if rank <= 2:
        geometry |= {"padding": padding, "output_padding": extra}
        return planar(b, "conv2d_transpose", x, weight, bias, **geometry)
    whole = b("conv_nd_transpose", x, weight, **geometry)
    before = [-cut for cut in padding[:rank]]
    after = [more - cut for more, cut in zip(extra, padding[rank:], strict=True)]
    return _biased(b, b("pad", whole, pads=[0, 0, *before, 0, 0, *after]), bias)


@translates("MaxPool", "AveragePool", "LpPool")
def pool(
    b: Emitter,
    x: Value,
    *,
    auto_pad: str,
    kernel_shape: Numbers,
    strides: Numbers = (),
    pads: Numbers = (),
    dilations: Numbers = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    p: float = 2,
) -> tuple[Value, ...]:
    attrs = geometry_of(len(kernel_shape), strides, pads, dilations, auto_pad)
    attrs |= {"kernel": kernel_shape, "ceil_mode": bool(ceil_mode)}
    if b.op_type == "LpPool":
        total = b("pool_nd", b("pow", b("abs", x), p), mode="sum", **attrs)
        return (b("pow", total, 1 / p),)
    attrs |= {"mode": "max" if b.op_type == "MaxPool" else "avg"}
    if count_include_pad:
        attrs |= {"count_padding": True, "count_overhang": _counts_overhang(b, attrs)}
    result = planar(b, "pool2d", x, **attrs) if len(kernel_shape) <= 2 else b("pool_nd", x, **attrs)
    if not b.wants(1):
        return (result,)
    positions = b("pool_nd", x, **attrs | {"mode": "argmax"})
    return result, _flat_indices(b, x, positions, bool(storage_order))


def _counts_overhang(b: Emitter, attrs: dict[str, Any]) -> bool:
    """Whether an average that counts its padding also counts what lies beyond that."""
    if b.source.type == "QLinearAveragePool":
        return True
    if attrs["ceil_mode"]:
        # The standard's reference does. PyTorch and Paddle do not, and their exports are read as
        # they run; but neither has a dilated average.
        return bool(max(attrs["dilation"]) > 1)
    # Only a window larger than the input overhangs, which takes a stride.
    return b.version < 19 and max(attrs["stride"]) > 1


def _flat_indices(b: Emitter, x: Value, positions: Value, column_major: bool) -> Value:
    """From positions within each channel to positions in the whole of `x`."""
    batch, channels, *sizes = (b.dim(x, axis) for axis in range(b.rank(x)))
    if column_major:
        table = b.reshape(b("arange", end=b.product(*sizes)), *sizes[::-1])
        table = b.transpose(table, range(len(sizes))[::-1])
        positions = b("gather", b.reshape(table, -1), positions)
    area = b.product(*sizes)
    starts = b("arange", end=b.product(batch, channels, area), step=area)
    return b("add", positions, b.reshape(starts, batch, channels, *[1] * len(sizes)))


@translates("MaxUnpool")
def max_unpool(
    b: Emitter,
    x: Value,
    indices: Value,
    shape: Value | None = None,
    *,
    kernel_shape: Numbers,
    strides: Numbers = (),
    pads: Numbers = (),
) -> Value:
    rank = len(kernel_shape)
    geometry = geometry_of(rank, strides, pads, (), "NOTSET")
    if shape is None:
        steps, cuts = np.array(geometry["stride"]), np.reshape(geometry["padding"], (2, rank))
        stretched = b("multiply", b("shape", x), [1, 1, *steps])
        shape = b("add", stretched, [0, 0, *(np.array(kernel_shape) - steps - cuts.sum(0))])
    zeros = b("full", shape=b.reshape(b("prod", shape), 1), dtype=x.dtype.name)
    flat = b("put_along_axis", zeros, b.reshape(indices, -1), b.reshape(x, -1))
    return b("reshape", flat, shape=shape)


@translates("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Emitter, x: Value) -> Value:
    average = b.op_type == "GlobalAveragePool"
    if b.rank(x) == 4:
        return b("adaptive_pool2d", x, mode="avg" if average else "max")
    return b("mean" if average else "max", x, axes=list(range(2, b.rank(x))), keepdim=True)


@translates("GlobalLpPool")
def global_lp_pool(b: Emitter, x: Value, *, p: float) -> Value:
    axes = list(range(2, b.rank(x)))
    return b("pow", b("sum", b("pow", b("abs", x), p), axes=axes, keepdim=True), 1 / p)
