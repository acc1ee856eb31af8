"""Resizes and samples."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbpasses.formats import spelled_out
from nbpasses.formats.emitter import (
    Ints,
    Untranslatable,
    length_of,
    rank_of,
    require,
)
from nbpasses.formats.onnx.writer.lowering import (
    AS_FLOATS,
    HALVES,
    Lowering,
    computed_in,
    writes,
)
from nbpasses.formats.paddle.read_ops.spatial import is_whole, repeats_evenly
from nbpasses.ir import Value
from nbpasses.ops.dims import axes_in
from nbpasses.ops.resize import COORDINATES, PRECISIONS, scaled_length, sources

# Where elements are blended, the last digit of a position does not matter.
_BLENDED_AS = {
    "paddle": "asymmetric",
    "paddle_half_pixel": "pytorch_half_pixel",
    "paddle_align_corners": "align_corners",
}
_REPEATING = {"coordinates": "asymmetric", "rounding": "floor"}


def _resize(
    out: Lowering, x: Value, axes: Sequence[int] | None, size: Any, scale: Any, **attrs: Any
) -> Value:
    """Without `axes`, there is an entry for every axis."""
    crop = attrs.pop("crop", None)
    inputs = [out.vector(each, np.float32) if each else None for each in (crop, scale)]
    names = {"coordinates": "coordinate_transformation_mode", "rounding": "nearest_mode"}
    named = {names.get(name, name): given for name, given in attrs.items()}
    return out.put("Resize", x, *inputs, out.vector(size) if size else None, axes=axes, **named)


def _in_onnx_terms(x: Value, size: Any, scale: Any, how: dict[str, Any]) -> dict[str, str] | None:
    """The options of the Resize that reads the same elements, if there is one."""
    if scale and (size or not (how["precision"] == "float32" or is_whole(scale))):
        return None
    mode, coordinates, rounding = how["mode"], how["coordinates"], how["rounding"]
    if mode != "nearest":
        return {"mode": mode, "coordinates": _BLENDED_AS.get(coordinates, coordinates)}
    if coordinates not in _BLENDED_AS and rounding != "ceil_if_shrinking":
        return {"mode": mode, "coordinates": coordinates, "rounding": rounding}
    repeats = (coordinates, rounding) == ("paddle", "floor") and repeats_evenly(scale)
    if x.is_static and not any(isinstance(each, Value) for each in (size, scale)):
        options = {key: how[key] for key in ("mode", "coordinates", "rounding", "precision")}
        options |= {"size": size or None, "scale": scale or None}
        plain: dict[str, Any] = options | _REPEATING
        repeats = all(
            np.array_equal(sources(x.dims, axis, **options)[0], sources(x.dims, axis, **plain)[0])
            for axis in range(rank_of(x))
        )
    return {"mode": mode, **_REPEATING} if repeats else None


def _has_doubtful_size(x: Value, axes: Sequence[int], scale: Any) -> bool:
    """10 rows by 0.7 are 7 to ONNX Runtime, and 6 to ONNX's shape inference."""
    if x.shape is None or not isinstance(scale, tuple):
        return False
    return any(
        len({scaled_length(size, float(np.float32(by)), each) for each in PRECISIONS}) > 1
        for axis, by in zip(axes, scale, strict=False)
        if isinstance(size := x.shape[axis], int)
    )


@writes("interpolate", dynamic_attrs="size scale")
@computed_in(HALVES)
def interpolate(out: Lowering, x: Value, *, size: Ints | None, scale: Any, **how: Any) -> Value:
    if x.dtype not in (np.float32, np.float64) and how["mode"] != "nearest":
        wide = out("interpolate", out.cast(x, np.float64), size=size, scale=scale, **how)
        return out.cast(wide, x.dtype)
    native, given = _in_onnx_terms(x, size, scale, how), size or scale
    if native and (x.shape is None or (isinstance(given, Value) and not given.is_static)):
        is_counted = isinstance(given, tuple) or given.is_static
        return _resize(
            out, x, range(-length_of(given), 0) if is_counted else None, size, scale, **native
        )
    rank, count = rank_of(x), length_of(given)
    # ONNX Runtime blends only the last two or three axes, of these ranks.
    kept = zip((x.shape or ())[: rank - 2 - rank % 2], out.node.output.shape or (), strict=False)
    keeps_outer = all(old == new or str in (type(old), type(new)) for old, new in kept)
    blends = how["mode"] == "nearest" or (2 <= rank <= 5 and keeps_outer)
    axes, has_kernel = (
        range(rank - count, rank),
        x.dtype in (np.float32, np.int32, np.int8, np.uint8),
    )
    if not (native and blends and has_kernel) or _has_doubtful_size(x, axes, scale):
        return _by_axis(out, x, axes, size, scale, how)
    if size:
        return _resize(out, x, None, out.ints(out.dims(x, 0, rank - count), size), None, **native)
    factors = out(
        "concat", out.constant([1] * (rank - count), np.float32), out.vector(scale, np.float32)
    )
    return _resize(out, x, None, None, factors if count < rank else scale, **native)


@writes("resample", dynamic_attrs="size scale crop")
@computed_in(HALVES)
def resample(
    out: Lowering, x: Value, *, axes: tuple[int, ...], size: Ints, scale: Any, **how: Any
) -> Value:
    native = None if how["mode"] == "nearest" else _in_onnx_terms(x, size, scale, how)
    if how["coordinates"] not in _BLENDED_AS and not (size and scale) and how["mode"] == "nearest":
        native = {key: how[key] for key in ("mode", "coordinates", "rounding")}
    is_usual = how["fit"] == "stretch" and not (how["antialias"] or how["exclude_outside"])
    is_usual = is_usual and x.dtype.kind == "f" and how["coordinates"] in COORDINATES
    differs = how["coordinates"] == "paddle_half_pixel" or _has_doubtful_size(x, axes, scale)
    if native is None or (is_usual and differs):
        require(is_usual, "ONNX has no such resize")
        return _by_axis(out, x, axes_in(axes, rank_of(x)), size, scale, how)
    options = {name: how[name] for name in ("crop", "antialias", "exclude_outside")}
    options |= {"cubic_coeff_a": float(how["cubic_a"]), "keep_aspect_ratio_policy": how["fit"]}
    return _resize(
        out, x, axes, size, scale, extrapolation_value=float(how["outside"]), **native, **options
    )


def _by_axis(
    out: Lowering, x: Value, axes: Sequence[int], size: Any, scale: Any, how: dict[str, Any]
) -> Value:
    """Gather along one axis after another, at positions that the model works out."""
    old = out.vector(out.pick(out.dims(x), axes))
    if size:
        new = out.vector(size)
    else:
        factors = (out.vector(each, how["precision"]) for each in (old, scale))
        new = out.cast(out("multiply", *factors), np.int64)
    is_copy = out("min", out("equal", old, new))
    for order, axis in enumerate(axes):
        length, count = (out.reshape(out.vector(out.pick(v, [order]))) for v in (old, new))
        by, place = None, order - len(axes) + length_of(scale or ())
        if scale and place >= 0:
            by = out.reshape(out.vector(out.pick(scale, [place]), np.float64))
        position = _positions(out, length, count, by, is_copy, how)
        shrinks, last = out("less_than", count, length), out("scale", length, bias=-1)
        parts = []
        for index, weight in _taps(out, position, shrinks, how):
            index = out("minimum", out("relu", out.cast(index, np.int64)), last)
            part = out("gather", x, index, axis=axis)
            if weight:
                weight = out.reshape(out.cast(weight, x.dtype), -1, *[1] * (rank_of(x) - axis - 1))
            parts.append(out("multiply", part, weight) if weight else part)
        x = functools.reduce(functools.partial(out, "add"), parts)
    return x


def _positions(
    out: Lowering,
    length: Value,
    count: Value,
    by: Value | None,
    is_copy: Value,
    how: dict[str, Any],
) -> Value:
    """`ops.resize.positions` as nodes, which round in the same places."""
    coordinates, dtype = how["coordinates"], np.float32 if how["mode"] == "nearest" else np.float64
    old, new = out.cast(length, np.float64), out.cast(count, np.float64)
    index, one = out.cast(out("arange", end=count), dtype), out.constant(1, np.float64)
    is_single, gaps = out("less_equal", new, one), out("clip", out("scale", new, bias=-1), min=1)
    factor = out.cast(by or out("divide", new, old), dtype)
    start = out("scale", index, bias=0.5 * ("half_pixel" in coordinates))
    match coordinates:
        case "asymmetric" | "half_pixel" | "pytorch_half_pixel":
            position = out("divide", start, factor)
        case "align_corners":
            stretched = out("multiply", index, out.cast(out("scale", old, bias=-1), dtype))
            position = out("divide", stretched, out.cast(gaps, dtype))
        case "paddle_align_corners":
            ratio = out("divide", out("scale", old, bias=-1), gaps)
            position = out("multiply", index, out.cast(ratio, dtype))
        case "paddle" | "paddle_half_pixel":
            ratio = out("divide", one, by) if by else out("divide", old, new)
            ratio = out("where", is_single, out.constant(0, np.float64), ratio)
            position = out("multiply", start, out.cast(ratio, dtype))
        case _:
            raise Untranslatable("ONNX has no such resize")
    position = out("scale", position, bias=-0.5 * ("half_pixel" in coordinates))
    stays = out("logical_or", is_copy, out("equal", factor, out.constant(1, dtype)))
    if coordinates == "pytorch_half_pixel":
        stays = out("logical_or", stays, is_single)
    return out.cast(out("where", stays, index, position), np.float64)


def _taps(
    out: Lowering, position: Value, shrinks: Value, how: dict[str, Any]
) -> Sequence[tuple[Value, Value | None]]:
    """The whole positions to read, and their weights."""
    low = out("floor", position)
    if how["mode"] == "nearest":
        # What is nearly halfway counts as a tie, as in ONNX Runtime.
        half = 0.5 + (0 if "paddle" in how["coordinates"] else 1e-6)
        nearest = {
            "floor": low,
            "ceil": out("ceil", position),
            "round_prefer_floor": out("ceil", out("scale", position, bias=-half)),
            "round_prefer_ceil": out("floor", out("scale", position, bias=half)),
            "ceil_if_shrinking": out("where", shrinks, out("ceil", position), low),
        }
        return [(nearest[how["rounding"]], None)]
    share = out("subtract", position, low)
    if how["mode"] == "linear":
        return [(low, out("scale", share, scale=-1, bias=1)), (out("ceil", position), share)]
    a, taps = how["cubic_a"], []
    for offset in (-1, 0, 1, 2):
        distance = out("abs", out("scale", share, bias=-offset))
        terms = (a + 2, -a - 3, 0, 1) if offset in (0, 1) else (a, -5 * a, 8 * a, -4 * a)
        weight = out.constant(terms[0], np.float64)
        for term in terms[1:]:
            weight = out("scale", out("multiply", weight, distance), bias=term)
        taps.append((out("scale", low, bias=offset), weight))
    return taps


@writes("grid_sample")
@computed_in(HALVES, dict.fromkeys(AS_FLOATS, "float32"))
def grid_sample(
    out: Lowering, x: Value, grid: Value, *, mode: str, padding: str, align_corners: bool, ties: str
) -> Value:
    if mode == "nearest" and (ties == "away" or (ties, padding) == ("even", "reflection")):
        grid = spelled_out.on_centres(out, x, grid, padding, align_corners, ties)
        padding, align_corners = "zeros" if padding == "zeros" else "border", False
    attrs: dict[str, Any] = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    return out.put("GridSample", x, out.cast(grid, x.dtype), **attrs)


@writes("roi_align")
def roi_align(out: Lowering, x: Value, boxes: Value, images: Value, **attrs: Any) -> Value:
    return out.put(
        "RoiAlign",
        x,
        boxes,
        out.cast(images, np.int64),
        mode=attrs["mode"],
        output_height=attrs["size"][0],
        output_width=attrs["size"][1],
        sampling_ratio=attrs["samples"],
        spatial_scale=float(attrs["scale"]),
        coordinate_transformation_mode="half_pixel" if attrs["aligned"] else "output_half_pixel",
    )
