"""Convolutions, pools and resizes."""

from typing import Any

import numpy as np

from nbpasses.formats.paddle.blocks import Typed
from nbpasses.formats.paddle.emitter import (
    Ints,
    Untranslatable,
    length_of,
    rank_of,
    require,
    size_of,
)
from nbpasses.formats.paddle.lowering import Lowering, writes
from nbpasses.formats.paddle.read_ops.spatial import is_whole, pool_mismatch
from nbpasses.formats.paddle.write_ops.layout import either
from nbpasses.ir import Value
from nbpasses.ops.resize import sources
from nbpasses.ops.windows import windows


def _geometry(x: Value, kernel: tuple[int, ...], attrs: dict[str, Any]) -> dict[str, Any]:
    top, left, bottom, right = attrs["padding"]
    algorithm = "EXPLICIT"
    if attrs.get("auto_pad") == "same_upper" and attrs["dilation"] == (1, 1):
        algorithm = "SAME"
    elif attrs.get("auto_pad"):
        shape = (1, 1, size_of(x, 2), size_of(x, 3))
        rows, columns = windows(shape, **attrs | {"kernel": kernel})
        top, left, bottom, right = rows.before, columns.before, rows.after, columns.after
    paddings = (top, left) if (top, left) == (bottom, right) else (top, bottom, left, right)
    named = {"strides": attrs["stride"], "paddings": paddings, "padding_algorithm": algorithm}
    return named | {"data_format": "NCHW"}


@writes("conv2d conv2d_transpose")
def convolution(
    out: Lowering, x: Value, weight: Value, bias: Value | None = None, **attrs: Any
) -> Value:
    kind, kernel = out.node.op, (size_of(weight, 2), size_of(weight, 3))
    named = _geometry(x, kernel, attrs) | {
        "dilations": attrs["dilation"],
        "groups": attrs["groups"],
    }
    if kind == "conv2d_transpose":
        extra = attrs["output_padding"]
        named |= {"output_padding": extra if any(extra) else (), "output_size": ()}
    elif attrs["groups"] > 1 and size_of(weight, 1) == 1:
        kind = "depthwise_conv2d"
    result = out.put(kind, named, "Output", Input=x, Filter=out.private(weight))
    if bias is None:
        return result
    return out.put("elementwise_add", {"axis": 1}, X=result, Y=out.private(bias))


_PLAIN_POOL = {"ceil_mode": False, "exclusive": True, "global_pooling": False, "adaptive": False}


@writes("pool2d")
def pool2d(out: Lowering, x: Value, **attrs: Any) -> Value:
    require(attrs["dilation"] == (1, 1), "Paddle's has no dilation")
    attrs["count_padding"] &= attrs["mode"] == "avg" and any((*attrs["padding"], attrs["auto_pad"]))
    if attrs["auto_pad"]:
        attrs["ceil_mode"] = False
    # oneDNN counts the part of a last window that lies beyond the padding.
    if pool_mismatch(x, attrs) or (attrs["ceil_mode"] and attrs["count_padding"] and x.is_static):
        return _spelled_out(out, x, attrs)
    named = _PLAIN_POOL | _geometry(x, attrs["kernel"], attrs)
    named |= {"ksize": attrs["kernel"], "pooling_type": attrs["mode"]}
    named |= {"ceil_mode": bool(attrs["ceil_mode"]), "exclusive": not attrs["count_padding"]}
    return out.put("pool2d", named, X=x)


def _spelled_out(out: Lowering, x: Value, attrs: dict[str, Any]) -> Value:
    """The same pool with no ceil mode, and with any padding that counts made real."""
    padding, extra = attrs["padding"], [0, 0]
    if attrs["ceil_mode"] or attrs["auto_pad"]:
        both = windows((1, 1, size_of(x, 2), size_of(x, 3)), **attrs)
        padding = (*(w.before for w in both), *(w.after for w in both))
        extra = [
            max(0, (w.count - 1) * w.stride + w.span - w.size - w.before - w.after) for w in both
        ]
    if attrs["count_padding"]:
        x, padding = out("pad", x, pads=(0, 0, *padding[:2], 0, 0, *padding[2:])), (0, 0, 0, 0)
    padding = (*padding[:2], padding[2] + extra[0], padding[3] + extra[1])
    plain = {"padding": padding, "ceil_mode": False, "count_padding": False, "auto_pad": None}
    return out("pool2d", x, **attrs | plain)


@writes("adaptive_pool2d")
def adaptive_pool2d(out: Lowering, x: Value, *, size: tuple[int, int], mode: str) -> Value:
    named = _PLAIN_POOL | _geometry(x, size, {"stride": (1, 1), "padding": (0, 0, 0, 0)})
    if mode == "max" and size != (1, 1):  # Paddle's plain op gets this wrong.
        named = {key: named[key] for key in ("strides", "paddings", "global_pooling")}
        result = out.like(out.node.output)
        outputs = {"Out": result, "Mask": out.fresh(np.int32, result.shape)}
        return out.put(
            "max_pool2d_with_index", named | {"ksize": size, "adaptive": True}, outputs, X=x
        )
    named |= {"global_pooling": True} if mode == "max" else {"adaptive": True}
    return out.put("pool2d", named | {"ksize": size, "pooling_type": mode}, X=x)


# By mode, coordinates and rounding: Paddle's op, its `align_corners` and its `align_mode`.
_RESIZES = {
    ("nearest", "asymmetric", "floor"): ("nearest", False, 1),
    ("nearest", "align_corners", "round_prefer_ceil"): ("nearest", True, 1),
    ("nearest", "paddle", "floor"): ("nearest", False, 1),
    ("linear", "align_corners", None): ("bilinear", True, 1),
    ("linear", "pytorch_half_pixel", None): ("bilinear", False, 0),
    ("linear", "asymmetric", None): ("bilinear", False, 1),
    ("cubic", "align_corners", None): ("bicubic", True, 0),
    ("cubic", "pytorch_half_pixel", None): ("bicubic", False, 0),
}


def _native(
    result: Value, mode: str, coordinates: str, rounding: str
) -> tuple[str, bool, int] | None:
    if coordinates == "half_pixel" and 1 not in (result.shape or ())[2:]:
        coordinates = "pytorch_half_pixel"  # The two differ only on an axis of length 1.
    return _RESIZES.get((mode, coordinates, rounding if mode == "nearest" else None))


def _resize(
    out: Lowering, x: Value, how: tuple[str, bool, int], size: Ints | None, scale: Any
) -> Value:
    method, align_corners, align_mode = how
    listed, tensor = either(out, out.pick(size, _last_two(size)) if size else ())
    factors = None if size else out.pick(scale, _last_two(scale))
    height, width = listed or (-1, -1)
    attrs = {"out_d": -1, "out_h": height, "out_w": width, "data_layout": "NCHW"}
    attrs |= {"interp_method": method, "align_corners": align_corners, "align_mode": align_mode}
    attrs["scale"] = Typed(
        "floats", [*map(_not_below, factors)] if isinstance(factors, tuple) else ()
    )
    computed = factors if isinstance(factors, Value) else None
    return out.put(f"{method}_interp_v2", attrs, X=x, OutSize=tensor, Scale=computed)


def _not_below(factor: float) -> float:
    """Paddle 3 multiplies in float64, so with the float32 nearest 0.7, 10 rows would give 6."""
    nearest = np.float32(factor)
    return float(
        nearest if float(nearest) >= float(str(nearest)) else np.nextafter(nearest, np.inf)
    )


def _last_two(given: Ints) -> range:
    return range(length_of(given) - 2, length_of(given))


@writes("interpolate", late="size scale")
def interpolate(out: Lowering, x: Value, *, size: Ints | None, scale: Any, **how: Any) -> Value:
    mode, coordinates, rounding = how["mode"], how["coordinates"], how["rounding"]
    result, whole = out.node.output, not size and is_whole(scale)
    if whole and mode == "nearest" and "half_pixel" in coordinates and "round" in rounding:
        coordinates, rounding = "asymmetric", "floor"
    native = _native(result, mode, coordinates, rounding)
    kept = zip((x.shape or ())[:2], result.shape or (), strict=False)
    is_planar = rank_of(x) == 4 and length_of(size or scale) >= 2
    is_planar &= all(old == new or str in (type(old), type(new)) for old, new in kept)
    # Paddle finds the nearest row in float32, which a static table need not depend on.
    is_exact = mode != "nearest" or whole or not (x.is_static and result.is_static)
    if native and is_planar and is_exact:
        return _resize(out, x, native, size, scale)
    require(x.is_static and result.is_static, "Paddle has no such resize for unknown sizes")
    dims, size = x.dims, result.dims if size else None
    for axis in range(len(dims)):
        low, high, share = sources(dims, axis, size=size, scale=scale, **how)
        if share.any() or not np.array_equal(low, np.arange(dims[axis])):
            x = _blend(out, x, axis, low, high, share)
    return x


def _blend(out: Lowering, x: Value, axis: int, low: Any, high: Any, share: Any) -> Value:
    first = out("gather", x, out.constant(low), axis=axis)
    if not share.any():
        return first
    gap = out("subtract", out("gather", x, out.constant(high), axis=axis), first)
    share = out.constant(share.reshape(-1, *[1] * (rank_of(x) - axis - 1)), x.dtype)
    return out("add", first, out("multiply", gap, share))


@writes("resample", late="size scale")
def resample(out: Lowering, x: Value, *, size: Ints, scale: Any, **how: Any) -> Value:
    native = _native(out.node.output, how["mode"], how["coordinates"], how["rounding"])
    usual = (how["axes"], how["fit"], how["cubic_a"]) == ((2, 3), "stretch", -0.75)
    usual &= how["coordinates"] == "align_corners" or 1 not in (out.node.output.shape or ())[2:]
    if not (native and usual and rank_of(x) == 4) or how["antialias"] or how["exclude_outside"]:
        raise Untranslatable("Paddle has no such resize")
    return _resize(out, x, native, size, scale)


@writes("grid_sample")
def grid_sample(
    out: Lowering, x: Value, grid: Value, *, mode: str, padding: str, align_corners: bool
) -> Value:
    require(mode != "cubic", "Paddle's is not cubic")
    attrs = {"mode": "bilinear" if mode == "linear" else mode, "padding_mode": padding}
    return out.put(
        "grid_sampler", attrs | {"align_corners": bool(align_corners)}, "Output", X=x, Grid=grid
    )
