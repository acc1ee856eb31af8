"""Resizing and sampling."""

from typing import Any

from nbpasses.errors import ShapeError
from nbpasses.formats.onnx.emitter import Emitter, given, translates
from nbpasses.ir import Value
from nbpasses.ops import constant
from nbpasses.ops.resize import COORDINATES, MODES

_OLD_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def _interpolate(b: Emitter, x: Value, size: Any, scale: Any, **attrs: Any) -> Value:
    """Where it can be told now, as a resize of an image's height and width."""
    if isinstance(scale, Value) and (factors := constant(scale)) is not None:
        scale = tuple(factors.ravel().tolist())
    rank = None if x.shape is None else len(x.shape)
    if isinstance(scale, tuple) and len(scale) == rank and rank > 2 and scale[:2] == (1, 1):
        scale = scale[2:]
    if rank != 3 or isinstance(scale, Value):
        return b("interpolate", x, size=size, scale=scale, **attrs)
    size, scale = (b.vector(size, 1), None) if size else (None, (*scale, 1.0))
    image = b("interpolate", b.unsqueeze(x, 3), size=size, scale=scale, **attrs)
    return b("squeeze", image, axes=[3])


@translates("Upsample")
def upsample(b: Emitter, x: Value, scales: Any, *, mode: str) -> Value:
    return _interpolate(b, x, None, scales, mode=_OLD_MODES.get(mode, mode))


@translates("Resize")
def resize(
    b: Emitter,
    x: Value,
    roi: Any = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str = "",
    nearest_mode: str = "",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: tuple[int, ...] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    if b.version < 11:
        may_shrink = (factors := constant(roi)) is None or factors.min() < 1
        rounding = "ceil_if_shrinking" if mode == "nearest" and may_shrink else None
        return _interpolate(b, x, None, roi, mode=_OLD_MODES.get(mode, mode), rounding=rounding)
    sizes = given(sizes)
    scales = None if sizes else given(scales)
    if not (sizes or scales):
        raise ShapeError("it has neither scales nor sizes")
    coordinates = coordinate_transformation_mode
    attrs: dict[str, Any] = {"mode": mode, "coordinates": coordinates}
    attrs["rounding"] = nearest_mode if mode == "nearest" else None
    trailing = not axes or [b.axis(x, a) for a in axes] == list(range(b.rank(x)))[-len(axes) :]
    plain = mode == "nearest" or (mode in MODES and x.dtype.kind == "f" and not antialias)
    if plain and trailing and coordinates in COORDINATES and keep_aspect_ratio_policy == "stretch":
        return _interpolate(b, x, sizes, scales, **attrs)
    return b(
        "resample",
        x,
        axes=axes or tuple(range(b.rank(x))),
        size=sizes,
        scale=scales,
        fit=keep_aspect_ratio_policy,
        cubic_a=cubic_coeff_a,
        antialias=bool(antialias),
        exclude_outside=bool(exclude_outside),
        crop=roi if coordinates == "tf_crop_and_resize" else None,
        outside=extrapolation_value,
        **attrs,
    )


@translates("GridSample")
def grid_sample(
    b: Emitter, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: int
) -> Value:
    mode = _OLD_MODES.get(mode, mode)
    ties = "even_unreflected" if (mode, padding_mode) == ("nearest", "reflection") else None
    options = {"padding": padding_mode, "align_corners": bool(align_corners), "ties": ties}
    return b("grid_sample", x, grid, mode=mode, **options)


@translates("RoiAlign")
def roi_align(
    b: Emitter,
    *operands: Value,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Value:
    return b(
        "roi_align",
        *operands,
        size=(output_height, output_width),
        scale=spatial_scale,
        samples=max(0, sampling_ratio),
        aligned=coordinate_transformation_mode == "half_pixel",
        mode=mode,
    )
