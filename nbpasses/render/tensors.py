"""The contents of a tensor: statistics and a heat map."""

import base64
import struct
import zlib

import numpy as np
from markupsafe import Markup

from nbpasses.ir import Array
from nbpasses.render.markup import join, tag
from nbpasses.render.svg import Picture, label, rectangle

_TILE = 104
_GAP = 8
_NEGATIVE, _POSITIVE, _NOT_FINITE = (60, 125, 235), (238, 108, 32), (215, 30, 200)
#: Statistics are summed over pieces of about this many elements, to bound the copies made.
_PIECE = 1 << 18


def statistics(array: Array) -> list[tuple[str, str]]:
    count = zeros = 0
    low, high, total, squares = np.inf, -np.inf, 0.0, 0.0
    flags = ("external_loop", "buffered", "zerosize_ok")
    for piece in np.nditer(array, flags, op_dtypes=["float64"], buffersize=_PIECE):  # type: ignore[arg-type]
        part = np.asarray(piece)
        finite = np.isfinite(part)
        part = part if finite.all() else part[finite]
        low, high = min(low, part.min(initial=np.inf)), max(high, part.max(initial=-np.inf))
        count, zeros = count + part.size, zeros + int(np.count_nonzero(part == 0))
        total, squares = total + part.sum(), squares + np.einsum("i,i", part, part)
    rows = []
    if count:
        mean = total / count
        spread = max(0, squares / count - mean**2) ** 0.5
        rows.append(("range", f"{low:.4g} to {high:.4g}"))
        rows.append(("mean", f"{mean:.4g}, deviation {spread:.4g}"))
        rows.append(("zeros", f"{zeros / array.size:.1%}"))
    if count < array.size:
        rows.append(("not finite", f"{array.size - count:,}"))
    return rows


def heat_image(
    values: Array, limit: float, x: float, y: float, width: float, height: float
) -> Markup:
    """Blue below zero and orange above, full at `limit`. Zero is clear, so it suits any theme."""
    pixels = np.empty((*values.shape, 4), np.uint8)
    finite = np.isfinite(values)
    with np.errstate(all="ignore"):
        pixels[..., :3] = np.where((values < 0)[..., None], _NEGATIVE, _POSITIVE)
        strength = np.sqrt(np.minimum(np.abs(values) / (limit or 1), 1))
        pixels[..., 3] = np.where(finite, strength * 15, 15).astype(np.uint8) * 17
    pixels[~finite, :3] = _NOT_FINITE
    place = {"x": float(x), "y": float(y), "width": float(width), "height": float(height)}
    return tag("image", href=_png_address(pixels), preserveAspectRatio="none", **place)


def _png_address(pixels: Array) -> str:
    def chunk(content: bytes) -> bytes:
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    height, width, _ = pixels.shape
    header = b"IHDR" + struct.pack(">2I5B", width, height, 8, 6, 0, 0, 0)  # 8-bit RGBA
    rows = np.pad(pixels.reshape(height, -1), [(0, 0), (1, 0)])  # Each row starts with filter 0.
    chunks = (header, b"IDAT" + zlib.compress(rows.tobytes(), 3), b"IEND")
    png = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))
    return "data:image/png;base64," + base64.b64encode(png).decode()


def typical_magnitude(values: Array) -> float:
    """What all but a few of the finite, non-zero values stay under."""
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.quantile(magnitudes, 0.98)) if magnitudes.size else 1.0


def heat_map(
    array: Array, index: tuple[slice, ...], shape: tuple[int, ...], width: int = 680
) -> Picture:
    """A tile for each of the first channels. `array` is the part `index` of a tensor of `shape`."""
    if not array.size:
        return Picture(1, 1, Markup(), "An empty tensor")
    starts = [cut.indices(size)[0] for cut, size in zip(index, shape, strict=False)]
    starts += [0] * (len(shape) - len(starts))
    tiled = len(shape) > 2 and shape[-1] * shape[-2] > 1
    if not tiled and len(shape) != 2:
        array = array.reshape(1, -1)
        shape, starts = array.shape, [0, 0]
    tall, wide = shape[-2:]
    tile_width = min(width - 2, max(_TILE // 2, _TILE * wide // tall))
    planes = array[(0,) * (array.ndim - 3)] if tiled else array[None]
    planes = planes[: max(1, (width + _GAP) // (tile_width + _GAP))]
    sample = planes[:, :: max(1, tall // _TILE), :: max(1, wide // tile_width)].astype(np.float32)
    limit, parts = typical_magnitude(sample), []
    for number, plane in enumerate(sample):
        left = 1 + number * (tile_width + _GAP)
        parts.append(rectangle(left, 1, tile_width, _TILE, class_="tile"))
        x, y = left + tile_width * starts[-1] / wide, 1 + _TILE * starts[-2] / tall
        size = tile_width * array.shape[-1] / wide, max(3, _TILE * array.shape[-2] / tall)
        parts.append(heat_image(plane, limit, x, y, *size))
        if tiled:
            position = ", ".join(map(str, [*starts[:-3], starts[-3] + number]))
            parts.append(label(f"[{position}]", left + tile_width / 2, _TILE + 14, "small middle"))
    total = len(sample) * (tile_width + _GAP) - _GAP + 2
    return Picture(total, _TILE + 19, join(parts), "A heat map of the tensor")
