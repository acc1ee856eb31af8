"""Pack a narrow weight in panels of filters, as its `Form` says. It is never widened for that."""

from collections.abc import Iterator

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array
from nbpasses.kernels.arrays import mapped_floats
from nbpasses.kernels.common.arguments import vector_count
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.conv.panels import Panels, panels_for
from nbpasses.kernels.kinds.narrow.form import Form
from nbpasses.ops.blocks import unsigned, unsigned_zero


def narrow_panels(filters: int, form: Form) -> list[Panels]:
    """An odd width would waste bytes of codes that go in pairs, so only the last may have one."""
    if form.bits >= 8:
        return panels_for(filters)
    width = max(TARGET.tile_rows) // 2 * 2
    count, rest = divmod(vector_count(filters), width)
    listed = Panels(width, count, 0), Panels(rest, 1, count * width * TARGET.lanes)
    return [panels for panels in listed if panels.vectors and panels.count]


def pack(arrays: list[Array], roles: tuple[str, ...], form: Form, length: int, block: int) -> Array:
    """`roles` names the arrays. `length` is a segment's channels, and `block` a scale's."""
    given = dict(zip(roles, arrays, strict=True))
    codes = given["codes"].reshape(*given["codes"].shape[:2], -1)
    filters, depth, taps = codes.shape
    if form.bits == 6:
        codes = _six_bit_codes(codes)
    blocks = np.arange(0, depth, length) // block

    def by_segment(role: str, default: Array) -> Array:
        """As [filter, segment]."""
        part = given.get(role, default)
        part = np.broadcast_to(part, (filters, part.shape[1], *given["codes"].shape[2:]))
        part = part.reshape(filters, -1, taps)[:, np.minimum(blocks, part.shape[1] - 1)]
        return part.swapaxes(1, 2).reshape(filters, -1)

    single = (1,) * given["codes"].ndim
    format = "int6" if form.bits == 6 else codes.dtype.name
    scales = by_segment("scale", np.ones(single, np.float32))
    if "zero" in given:
        given["zero"] = unsigned(given["zero"])
    zeros = by_segment("zero", np.full(single, unsigned_zero(format), np.uint8))
    bias = np.resize(given.get("bias", 0), filters)

    def panels() -> Iterator[Array]:
        for group in narrow_panels(filters, form):
            width = group.vectors * TARGET.lanes
            for first in range(group.first, group.first + group.count * width, width):
                parts = (part[first : first + width] for part in (codes, scales, zeros, bias))
                yield from _panel(form, length, width, *parts)

    lane_bytes = sum(
        group.count * form.panel_bytes(group.vectors, scales.shape[1], length)
        for group in narrow_panels(filters, form)
    )
    packed, start = mapped_floats(lane_bytes * TARGET.lanes // 4).view(np.uint8), 0
    for piece in panels():
        packed[start : start + piece.size] = piece.ravel()
        start += piece.size
    return packed


def _six_bit_codes(codes: Array) -> Array:
    counted = (codes + np.int8(unsigned_zero("int6"))).view(np.uint8)
    if counted.max() >= 2**6:
        raise ShapeError("a weight that is marked as of 6 bits has larger codes")
    return counted


def _in_pairs(lanes: Array, bits: int) -> Array:
    """Each lane is an integer with a code in each byte. From [filter, row]."""
    first, second = np.moveaxis(lanes.reshape(-1, 2, TARGET.lanes, lanes.shape[1]), 1, 0)
    ones = int.from_bytes(bytes([1]) * lanes.itemsize)
    planes = [first & 15 * ones | (second & 15 * ones) << 4]
    if bits == 6:
        front, back = np.split(first >> 4 & 3 * ones | second >> 2 & 12 * ones, 2, axis=1)
        planes.append(front | back << 4)
    return np.concatenate(planes, 1).reshape(-1, lanes.shape[1])


def _panel(
    form: Form, length: int, width: int, codes: Array, scales: Array, zeros: Array, bias: Array
) -> Iterator[Array]:
    """The bytes of its header, and of its segments."""
    (used, depth, taps), count = codes.shape, scales.shape[1]

    def rows(part: Array, dtype: np.dtype[np.generic] | type) -> Array:
        """From [filter, row]."""
        filled = np.zeros((part.shape[1], width), dtype)
        filled[:, :used] = part.T
        return filled.view(np.uint8)

    last_scale = np.ones(used) if form.scale_bytes else scales[:, 0]
    yield rows(np.stack([bias, last_scale], 1), np.float32)
    codes, together = unsigned(codes), form.channels_in_lane
    vectors = width // TARGET.lanes
    spare = vectors % 2 * TARGET.lanes if form.bits < 8 else 0
    padded = -(-length // together) * together
    # Only a lone block may need padding to whole lanes, so the channels are padded at their end.
    filled = np.zeros((width + spare, taps, count // taps * padded), codes.dtype)
    filled[:used, :, :depth] = codes.swapaxes(1, 2)
    parts = [rows(scales, scales.dtype)] if form.scale_bytes else []
    parts += [rows(zeros, np.uint8)] if form.has_zeros else []
    if form.has_sums:
        sums = filled[:used].sum(2, np.int64) - depth * zeros.astype(np.int64)
        parts.append(rows(sums * scales.astype(float) if form.scale_bytes else sums, np.float32))
    lanes = filled.reshape(len(filled), -1).view(f"u{together * codes.itemsize}")
    if form.bits < 8:
        lanes = _in_pairs(lanes, form.bits)
    parts.append(np.ascontiguousarray(lanes.T).view(np.uint8).reshape(count, -1))
    yield np.concatenate(parts, 1)
