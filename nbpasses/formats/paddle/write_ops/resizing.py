"""Resizes and samples."""

from typing import Any

import numpy as np

from nbpasses.formats.emitter import (
    Ints,
    Untranslatable,
    length_of,
    rank_of,
    require,
)
from nbpasses.formats.paddle.blocks import Typed
from nbpasses.formats.paddle.lowering import Lowering, writes
from nbpasses.formats.paddle.read_ops.spatial import is_whole, repeats_evenly
from nbpasses.formats.spelled_out import on_centres
from nbpasses.ir import Value, is_static
from nbpasses.ops.resize import sources

# By mode, coordinates and rounding: Paddle's op, its `align_corners` and its `align_mode`.
_RESIZES = {
    ("nearest", "paddle", "floor"): ("nearest", False, 1),
    ("nearest", "paddle_align_corners", "round_prefer_ceil"): ("nearest", True, 1),
    ("linear", "align_corners", None): ("bilinear", True, 1),
    ("linear", "pytorch_half_pixel", None): ("bilinear", False, 0),
    ("linear", "asymmetric", None): ("bilinear", False, 1),
    ("cubic", "align_corners", None): ("bicubic", True, 0),
    ("cubic", "paddle_half_pixel", None): ("bicubic", False, 0),
}
_NO_SUCH_RESIZE = "Paddle has no such resize for unknown sizes"
_PADDLE_NEAREST = {"coordinates": "paddle", "rounding": "floor"}


def _native(x: Value, result: Value, how: dict[str, Any]) -> tuple[str, bool, int] | None:
    mode, coordinates = how["mode"], how["coordinates"]
    # The half-pixel modes differ only on an axis that shrinks to a length of 1.
    lengths = zip((x.shape or ())[2:], (result.shape or ())[2:], strict=False)
    collapses = any(new == 1 != old for old, new in lengths)
    if coordinates in ("half_pixel", "pytorch_half_pixel") and not collapses:
        coordinates = "paddle_half_pixel" if mode == "cubic" else "pytorch_half_pixel"
    return _RESIZES.get((mode, coordinates, how["rounding"] if mode == "nearest" else None))


def _is_planar(x: Value, result: Value) -> bool:
    kept = zip((x.shape or ())[:2], result.shape or (), strict=False)
    return rank_of(x) == 4 and all(old == new or str in (type(old), type(new)) for old, new in kept)


def _last_two(out: Lowering, given: Any) -> Any:
    return out.pick(given, range(length_of(given) - 2, length_of(given))) if given else ()


def _new_sizes(out: Lowering, x: Value, size: Ints | None, scale: Any, precision: str) -> Ints:
    """The height and the width. Paddle's releases find them from a scale in different ways."""
    if size:
        return out.ints(_last_two(out, size))
    known = (out.node.output.shape or ())[2:]
    if is_static(known):
        return known
    factors = (out.vector(each, precision) for each in (out.dims(x, 2), _last_two(out, scale)))
    return out.cast(out("multiply", *factors), np.int64)


def _resize(
    out: Lowering, x: Value, native: tuple[str, bool, int], size: Any, scale: Any, precision: str
) -> Value:
    method, align_corners, align_mode = native
    factors = _last_two(out, scale)
    # oneDNN takes other pixels as the nearest. It is not used for an op with an int32 operand.
    repeats = not size and not align_corners and repeats_evenly(factors)
    needs_operand = (method == "nearest" and not repeats) or not (size or is_whole(factors))
    sizes = _new_sizes(out, x, size, scale, precision) if size or needs_operand else ()
    tensor = out.vector(sizes, np.int32) if needs_operand or isinstance(sizes, Value) else None
    height, width = sizes if isinstance(sizes, tuple) and sizes else (-1, -1)
    attrs = {"out_d": -1, "out_h": height, "out_w": width, "data_layout": "NCHW"}
    attrs |= {"interp_method": method, "align_corners": align_corners, "align_mode": align_mode}
    computed = factors if isinstance(factors, Value) else None
    attrs["scale"] = Typed("floats", () if computed else factors)
    return out.put(f"{method}_interp_v2", attrs, X=x, OutSize=tensor, Scale=computed)


@writes("interpolate", dynamic_attrs="size scale")
def interpolate(out: Lowering, x: Value, *, size: Ints | None, scale: Any, **how: Any) -> Value:
    result = out.node.output
    is_planar = _is_planar(x, result) and length_of(size or scale) >= 2
    dims: Any = x.shape
    if is_planar:  # Only the height and the width need be known.
        dims, size, scale = (1, 1, *dims[2:]), _last_two(out, size), _last_two(out, scale)
    is_known = is_static(dims) and not isinstance(scale, Value)
    if isinstance(size, Value) and is_static(known := (result.shape or ())[-length_of(size) :]):
        size = known
    is_known &= not isinstance(size, Value)
    target: dict[str, Any] = {"size": size or None, "scale": scale or None}
    if how["mode"] == "nearest" and _as_paddle_does(dims if is_known else None, target, how):
        how |= _PADDLE_NEAREST
    is_storable = how["coordinates"] != "paddle" or _keeps_ratio(scale)
    if is_planar and is_storable and (native := _native(x, result, how)):
        return _resize(out, x, native, size, scale, how["precision"])
    if not is_known:
        require(is_planar and how["mode"] == "nearest", _NO_SUCH_RESIZE)
        return _gathered(out, x, size, scale, how)
    for axis in range(len(dims)):
        low, high, share = sources(dims, axis, **target, **how)
        if share.any() or not np.array_equal(low, np.arange(dims[axis])):
            x = _blend(out, x, axis, low, high, share)
    return x


def _keeps_ratio(scale: Any) -> bool:
    """Whether Paddle finds the same ratio from the scale in float32, as the file holds it."""
    factors = scale if isinstance(scale, tuple) else ()
    return all(np.float32(1 / by) == np.float32(1 / float(np.float32(by))) for by in factors)


def _as_paddle_does(dims: tuple[int, ...] | None, target: Any, how: dict[str, Any]) -> bool:
    """Whether a nearest resize takes the same elements as Paddle's."""
    is_centred = how["coordinates"] in ("half_pixel", "pytorch_half_pixel")
    repeats = (how["coordinates"], how["rounding"]) == ("asymmetric", "floor")
    repeats |= is_centred and how["rounding"].startswith("round")
    if repeats and not target["size"] and repeats_evenly(target["scale"]):
        return True
    if dims is None:
        return False
    paddles: dict[str, Any] = how | _PADDLE_NEAREST
    return all(
        np.array_equal(
            sources(dims, axis, **target, **how)[0],
            sources(dims, axis, **target, **paddles)[0],
        )
        for axis in range(len(dims))
    )


def _gathered(out: Lowering, x: Value, size: Ints | None, scale: Any, how: dict[str, Any]) -> Value:
    """A nearest resize of unknown sizes, with its indices computed in the program."""
    to_corners = (how["coordinates"], how["rounding"]) == ("align_corners", "round_prefer_ceil")
    floors = (how["coordinates"], how["rounding"]) == ("asymmetric", "floor")
    multiplies = (how["coordinates"], how["rounding"]) == ("paddle", "floor")
    require(to_corners or floors or multiplies, _NO_SUCH_RESIZE)
    sizes = _new_sizes(out, x, size, scale, how["precision"])
    old, new = out.vector(out.dims(x, 2), np.float32), out.vector(sizes, np.float32)
    last, factors = out("scale", old, bias=-1), out("divide", new, old)
    if scale:
        given = tuple(1 / by for by in scale) if multiplies else scale
        is_copy = out("min", out("equal", new, old), keepdim=True)
        factors = out("where", is_copy, factors, out.vector(given, np.float32))
    for axis in (0, 1):
        count, end, by = (out.vector(out.pick(v, [axis]), v.dtype) for v in (new, last, factors))
        index = out.cast(out("arange", end=out.cast(count, np.int64)), np.float32)
        if to_corners:
            gaps = out("clip", out("scale", count, bias=-1), min=1)
            position = out("scale", out("divide", out("multiply", index, end), gaps), bias=0.5)
        else:
            position = out("multiply" if multiplies else "divide", index, by)
        x = out("gather", x, out.cast(out("minimum", position, end), np.int64), axis=2 + axis)
    return x


def _blend(out: Lowering, x: Value, axis: int, low: Any, high: Any, share: Any) -> Value:
    first = out("gather", x, out.constant(low), axis=axis)
    if not share.any():
        return first
    gap = out("subtract", out("gather", x, out.constant(high), axis=axis), first)
    share = out.constant(share.reshape(-1, *[1] * (rank_of(x) - axis - 1)), x.dtype)
    return out("add", first, out("multiply", gap, share))


@writes("resample", dynamic_attrs="size scale")
def resample(out: Lowering, x: Value, *, size: Ints, scale: Any, **how: Any) -> Value:
    native = _native(x, out.node.output, how)
    is_planar = how["axes"] in ((2, 3), (0, 1, 2, 3)) and _is_planar(x, out.node.output)
    usual = (how["fit"], how["cubic_a"]) == ("stretch", -0.75)
    if not (native and usual and is_planar) or how["antialias"] or how["exclude_outside"]:
        raise Untranslatable("Paddle has no such resize")
    return _resize(out, x, native, size, scale, how["precision"])


@writes("grid_sample")
def grid_sample(
    out: Lowering, x: Value, grid: Value, *, mode: str, padding: str, align_corners: bool, ties: str
) -> Value:
    require(mode != "cubic", "Paddle's is not cubic")
    if mode == "nearest":
        grid = on_centres(out, x, grid, padding, align_corners, ties)
        padding, align_corners = "zeros" if padding == "zeros" else "border", False
    attrs = {"mode": "bilinear" if mode == "linear" else mode, "padding_mode": padding}
    return out.put(
        "grid_sampler", attrs | {"align_corners": bool(align_corners)}, "Output", X=x, Grid=grid
    )
