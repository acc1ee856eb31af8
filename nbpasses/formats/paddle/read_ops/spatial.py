"""Convolutions, pools and resizes."""

from typing import Any

import numpy as np

from nbpasses.formats.emitter import (
    Ints,
    Untranslatable,
    rank_of,
    require,
    size_of,
)
from nbpasses.formats.paddle.blocks import Dialect
from nbpasses.formats.paddle.call import Call, reads
from nbpasses.formats.paddle.read_ops.layers import channels_first, in_format
from nbpasses.ir import Value


def _padding(paddings: tuple[int, ...], algorithm: str) -> dict[str, Any]:
    """Paddle gives (height, width) or (top, bottom, left, right)."""
    require(algorithm in ("EXPLICIT", "SAME", "VALID"), f"its padding is {algorithm}")
    if algorithm != "EXPLICIT":
        return {"auto_pad": "same_upper"} if algorithm == "SAME" else {}
    return {"padding": paddings * 2 if len(paddings) == 2 else paddings[0::2] + paddings[1::2]}


@reads("conv2d depthwise_conv2d", results="Output", ignore="fuse_alpha fuse_beta")
def conv2d(
    call: Call,
    input: Value,
    filter: Value,
    *,
    strides: tuple[int, ...] = (1, 1),
    paddings: tuple[int, ...] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: tuple[int, ...] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
) -> Value:
    result = call(
        "conv2d",
        channels_first(call, input, data_format),
        filter,
        stride=strides,
        dilation=(1, 1) if padding_algorithm == "SAME" else dilations,
        groups=groups,
        **_padding(paddings, padding_algorithm),
    )
    return in_format(call, result, data_format)


@reads("conv2d_transpose depthwise_conv2d_transpose", results="Output")
def conv2d_transpose(
    call: Call,
    input: Value,
    filter: Value,
    output_size: tuple[int, ...] = (),
    *,
    strides: tuple[int, ...] = (1, 1),
    paddings: tuple[int, ...] = (0, 0),
    output_padding: tuple[int, ...] = (),
    padding_algorithm: str = "EXPLICIT",
    dilations: tuple[int, ...] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
) -> Value:
    x = channels_first(call, input, data_format)
    if padding_algorithm == "SAME":  # Paddle pads as it would for a convolution of this input.
        dilations, paddings = (1, 1), ()
        for axis, stride in enumerate(strides, 2):
            left_over = (size_of(x, axis) - 1) % stride + 1 if stride > 1 else 1
            total = max(0, size_of(filter, axis) - left_over)
            paddings += (total // 2, total - total // 2)
        padding_algorithm = "EXPLICIT"
    padding = _padding(paddings, padding_algorithm).get("padding", (0, 0, 0, 0))
    if output_size:
        output_padding = tuple(
            size
            - (size_of(x, 2 + axis) - 1) * strides[axis]
            - (size_of(filter, 2 + axis) - 1) * dilations[axis]
            + (padding[axis] + padding[axis + 2] - 1)
            for axis, size in enumerate(output_size)
        )
    geometry = {"stride": strides, "padding": padding, "dilation": dilations, "groups": groups}
    result = call(
        "conv2d_transpose", x, filter, output_padding=output_padding or (0, 0), **geometry
    )
    return in_format(call, result, data_format)


@reads("pool2d", kernel_size="ksize")
def pool2d(
    call: Call,
    x: Value,
    kernel_size: Ints = (),
    *,
    pooling_type: str,
    strides: tuple[int, ...] = (1, 1),
    paddings: tuple[int, ...] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: str = "NCHW",
) -> Value:
    x = channels_first(call, x, data_format)
    if global_pooling or adaptive:
        size = (1, 1) if global_pooling else kernel_size
        result = call("adaptive_pool2d", x, size=size, mode=pooling_type)
        return in_format(call, result, data_format)
    require(isinstance(kernel_size, tuple), "its window's size is computed")
    attrs: dict[str, Any] = {
        "kernel": kernel_size,
        "stride": strides,
        **_padding(paddings, padding_algorithm),
    }
    attrs |= {"ceil_mode": ceil_mode, "count_padding": pooling_type == "avg" and not exclusive}
    if (fault := pool_mismatch(x, attrs)) is not None:
        raise Untranslatable(fault)
    return in_format(call, call("pool2d", x, mode=pooling_type, **attrs), data_format)


def pool_mismatch(x: Value, attrs: dict[str, Any]) -> str | None:
    """Why Paddle's pool and ours would differ, if they would."""
    padding = attrs.get("padding", (0, 0, 0, 0))
    if attrs["count_padding"] and (attrs.get("auto_pad") or padding[:2] != padding[2:]):
        return "it averages over uneven padding"
    if not attrs["ceil_mode"] or attrs.get("auto_pad"):
        return None
    for axis, (taps, stride) in enumerate(zip(attrs["kernel"], attrs["stride"], strict=True)):
        size, before, after = (x.shape or "????")[2 + axis], padding[axis], padding[axis + 2]
        if isinstance(size, str):
            overshoots = taps < stride + after
        else:
            overshoots = -((taps - size - before - after) // stride) * stride >= size + before
        if overshoots:
            return "in ceil mode, its last window may lie wholly in the padding"
    return None


@reads("max_pool2d_with_index", kernel_size="ksize")
def max_pool2d_with_index(
    call: Call,
    x: Value,
    *,
    kernel_size: tuple[int, ...],
    strides: tuple[int, ...] = (1, 1),
    paddings: tuple[int, ...] = (0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> Value:
    """What `AdaptiveMaxPool2D` exports. If the indices are used, it stays opaque."""
    flags: dict[str, Any] = {"global_pooling": global_pooling, "adaptive": adaptive}
    flags |= {"strides": strides, "paddings": paddings, "ceil_mode": ceil_mode}
    return pool2d(call, x, kernel_size, pooling_type="max", **flags)


_RESIZES = "nearest_interp linear_interp bilinear_interp trilinear_interp bicubic_interp"


@reads(
    _RESIZES,
    f"{_RESIZES} {_RESIZES.replace('interp', 'interp_v2')}",
    out_size="OutSize",
    size_tensor="SizeTensor",
    scale_tensor="Scale",
    data_format="data_layout",
    ignore="interp_method",
)
def interpolate(
    call: Call,
    x: Value,
    out_size: Ints | None = None,
    size_tensor: Ints | None = None,
    scale_tensor: Value | None = None,
    *,
    scale: Any = (),
    out_d: int = -1,
    out_h: int = -1,
    out_w: int = -1,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Value:
    x, count = channels_first(call, x, data_format), rank_of(x) - 2
    factors: Any = scale if isinstance(scale, tuple) else (scale,)
    if scale_tensor is not None:
        factors = call("expand", call.reshape(scale_tensor, -1), shape=(count,))
    elif factors and min(factors) > 0:
        factors = factors * count if len(factors) == 1 else factors
    else:
        factors = None
    is_first_version = not (call.is_pir or call.type.endswith("_v2"))
    target: dict[str, Any]
    if size_tensor or not factors or (out_size and is_first_version):
        target = {"size": size_tensor or out_size or (out_d, out_h, out_w)[-count:]}
    elif out_size:  # The scale still gives the spacing.
        target = {"size": out_size, "scale": factors}
    elif is_first_version:
        target = _whole_target(call, x, factors)
    elif call.dialect == Dialect.PADDLE_3_3 and not is_whole(factors):
        target = {"scale": factors, "precision": "float64"}
    else:
        target = {"scale": factors}
    kind = call.type.partition("_")[0]
    coordinates = _coordinates(call, kind, align_corners, align_mode, target.get("scale"))
    if kind == "bicubic":
        result = call("resample", x, axes=(2, 3), coordinates=coordinates, **target)
    elif kind == "nearest":
        rounding = "round_prefer_ceil" if align_corners else "floor"
        result = call("interpolate", x, coordinates=coordinates, rounding=rounding, **target)
    else:
        result = call("interpolate", x, mode="linear", coordinates=coordinates, **target)
    return in_format(call, result, data_format)


def _coordinates(call: Call, kind: str, align_corners: bool, align_mode: int, scale: Any) -> str:
    """The standard mode, wherever Paddle's arithmetic cannot give another result."""
    is_ours = call.dialect == Dialect.NBPASSES_0_2
    if align_corners:
        return "paddle_align_corners" if kind == "nearest" and not is_ours else "align_corners"
    if kind == "nearest":
        return "asymmetric" if (is_whole if is_ours else repeats_evenly)(scale) else "paddle"
    if kind == "bicubic" and not is_ours:
        return "paddle_half_pixel"
    return "pytorch_half_pixel" if kind == "bicubic" or not align_mode else "asymmetric"


def repeats_evenly(scale: Any) -> bool:
    """Whether Paddle's nearest resize repeats each element `scale` times. By 41, it does not."""
    return is_whole(scale) and all(np.float32(1 / by) * np.float64(by) >= 1 for by in scale)


def is_whole(scale: object) -> bool:
    return isinstance(scale, tuple) and all(float(factor).is_integer() for factor in scale)


def _whole_target(call: Call, x: Value, scale: tuple[float, ...] | Value) -> dict[str, Any]:
    """The first resize ops use a scale only to find the size."""
    if is_whole(scale):
        return {"scale": scale}
    dims = call.vector(call.dims(x, 2), "float32")
    factors = scale if isinstance(scale, Value) else call.constant(scale, "float32")
    return {"size": call.cast(call("multiply", dims, factors), "int64")}


@reads("grid_sample", "grid_sampler", results="Output")
def grid_sample(
    call: Call,
    x: Value,
    grid: Value,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Value:
    ties = "away" if mode == "nearest" and call.dialect < Dialect.PADDLE_3_2 else "even"
    options = {"padding": padding_mode, "align_corners": align_corners, "ties": ties}
    return call("grid_sample", x, grid, mode=mode.removeprefix("bi"), **options)


@reads("pixel_shuffle")
def pixel_shuffle(
    call: Call, x: Value, *, upscale_factor: int = 1, data_format: str = "NCHW"
) -> Value:
    x = channels_first(call, x, data_format)
    shape = call.ints((0, -1, upscale_factor, upscale_factor), call.dims(x, 2))
    x = call("transpose", call("reshape", x, shape=shape), perm=(0, 1, 4, 2, 5, 3))
    return in_format(
        call, call("flatten", call("flatten", x, start=4), start=2, stop=3), data_format
    )


@reads("channel_shuffle", "channel_shuffle shuffle_channel", groups="group")
def channel_shuffle(call: Call, x: Value, *, groups: int, data_format: str = "NCHW") -> Value:
    x = channels_first(call, x, data_format)
    shape = call.ints((0, groups, -1), call.dims(x, 2))
    x = call("transpose", call("reshape", x, shape=shape), perm=(0, 2, 1, 3, 4))
    return in_format(call, call("flatten", x, start=1, stop=2), data_format)
