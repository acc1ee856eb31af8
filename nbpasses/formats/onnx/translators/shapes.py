"""Constants, shapes and the ops that rearrange a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.formats.onnx.emitter import (
    Emitter,
    Size,
    Untranslatable,
    dtype_named,
    given,
    translates,
)
from nbpasses.formats.onnx.tensors import ForeignWeight
from nbpasses.ir import Array, Value, Weight
from nbpasses.ops import constant as known_contents

# To ONNX Runtime these mean "as far as there is", also in a Slice that goes backwards.
_NO_END = (2**31 - 1, 2**63 - 1)


@translates("Constant")
def constant(
    b: Emitter,
    *,
    value: Weight | None = None,
    sparse_value: Weight | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
) -> Value:
    contents: list[Any] = [weight for weight in (value, sparse_value) if weight]
    contents += [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    contents += [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    if len(contents) != 1:
        raise ShapeError("it must have exactly one value")
    return b.block.add_weight(b.outputs[0], contents[0])


@translates("ConstantOfShape")
def constant_of_shape(b: Emitter, shape: Value, *, value: Weight | None = None) -> Value:
    if isinstance(value, ForeignWeight):
        raise Untranslatable(f"it makes {value.foreign} values")
    fill = value.array() if value else np.float32(0)
    return b("full", shape=shape, value=fill.item(), dtype=fill.dtype.name)


@translates("Range")
def range_(b: Emitter, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    return b("arange", start=start, end=limit, step=delta, dtype=start.dtype.name)


@translates("EyeLike")
def eye_like(b: Emitter, x: Value, *, k: int, dtype: int | None = None) -> Value:
    name = x.dtype.name if dtype is None else dtype_named(dtype)
    ones = b("full", shape=b("shape", x), value=1, dtype=name)
    return b("triu", b("tril", ones, diagonal=k), diagonal=k)


@translates("Trilu")
def triangle(b: Emitter, x: Value, k: Value | None = None, *, upper: int) -> Value:
    return b("triu" if upper else "tril", x, diagonal=k)


@translates("Identity", sequences=True)
def identity(b: Emitter, x: Value | list[Value]) -> Value | list[Value]:
    # Exporters share a weight through Identity; it must stay a weight for kernels to pack it.
    return x if isinstance(x, list) or x.weight else b("assign", x)


@translates("Shape")
def shape(b: Emitter, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    whole = b("shape", x)
    if start == 0 and end is None:
        return whole
    return b("slice", whole, starts=[start], ends=[np.iinfo(np.int64).max if end is None else end])


@translates("Size")
def size(b: Emitter, x: Value) -> Value:
    return b("prod", b("shape", x))


@translates("Reshape")
def reshape(b: Emitter, x: Value, shape: Any, *, allowzero: int = 0) -> Value:
    return b("reshape", x, shape=shape, allow_zero=bool(allowzero))


@translates("Flatten")
def flatten(b: Emitter, x: Value, *, axis: int) -> Value:
    if axis == 1 and x.shape is None:
        return b("reshape", x, shape=(0, -1))
    rank = b.rank(x)
    axis = axis if axis == rank else b.axis(x, axis) if rank else 0
    if axis in (0, rank):
        return b("unsqueeze", b("flatten", x, start=0), axes=[1 if axis else 0])
    x = b("flatten", x, start=axis)
    return x if axis == 1 else b("flatten", x, start=0, stop=axis - 1)


@translates("Squeeze")
def squeeze(b: Emitter, x: Value, axes: Any = None) -> Value:
    if isinstance(axes, Value) and not axes.is_static:
        axes = b.if_empty(axes, b.reshape(b("nonzero", b("equal", b("shape", x), 1)), -1))
    return b("squeeze", x, axes=given(axes) if isinstance(axes, Value) else axes or None)


@translates("Unsqueeze")
def unsqueeze(b: Emitter, x: Value, axes: Any) -> Value:
    return b("unsqueeze", x, axes=axes)


@translates("Transpose")
def transpose(b: Emitter, x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return b("transpose", x, perm=tuple(range(b.rank(x)))[::-1] if perm is None else perm)


@translates("Expand")
def expand(b: Emitter, x: Value, shape: Value) -> Value:
    return b("expand", x, shape=shape)


@translates("Tile")
def tile(b: Emitter, x: Value, repeats: Value) -> Value:
    return b("tile", x, repeats=repeats)


@translates("Concat")
def concat(b: Emitter, *parts: Value, axis: int = 1) -> Value:
    # PyTorch lets an empty vector join tensors of any rank.
    return b("concat", *[part for part in parts if part.shape != (0,)] or parts, axis=axis)


@translates("Split")
def split(
    b: Emitter, x: Value, split: Any = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Value, ...]:
    count = len(b.outputs)
    sections = given(split) if isinstance(split, Value) else split
    listed = len(sections) if isinstance(sections, tuple) else count
    if isinstance(sections, Value) and sections.is_static:
        listed = sections.size
    if listed != count or num_outputs not in (None, count):
        raise ShapeError(f"the sections do not match its {count} outputs")
    may_be_empty = not sections or (isinstance(sections, Value) and not sections.is_static)
    attrs = {"axis": axis, "sections": sections, "parts": count if may_be_empty else None}
    return b.node("split", [x], attrs, count).outputs


@translates("Slice")
def slice_(
    b: Emitter, x: Value, starts: Any, ends: Any, axes: Any = None, steps: Value | None = None
) -> Value:
    if steps is not None and _may_hold(steps, lambda step: step < 0):
        starts, ends = _backward_bounds(b, x, starts, ends, axes, steps)
    return b("slice", x, starts=starts, ends=ends, axes=axes, steps=steps)


def _may_hold(value: Value, test: Callable[[Array], Array]) -> bool:
    contents = known_contents(value)
    return contents is None or bool(test(contents).any())


def _backward_bounds(
    b: Emitter, x: Value, starts: Value, ends: Value, axes: Value | None, steps: Value
) -> tuple[Value, Value]:
    """Where a backward Slice differs from Python's, which would be empty."""
    if _may_hold(starts, lambda start: start < -1):  # A start before the first element is at it.
        lengths = b("gather", b("shape", x), axes or b("arange", end=b("shape", starts)))
        starts = b("maximum", b.cast(starts, np.int64), b("subtract", 0, lengths))
    if _may_hold(ends, lambda end: np.isin(end, _NO_END)):
        ends = b.cast(ends, np.int64)
        is_open = b("logical_or", *(b("equal", ends, end) for end in _NO_END))
        is_open = b("logical_and", is_open, b("less_than", steps, 0))
        ends = b("where", is_open, -_NO_END[-1], ends)
    return starts, ends


@translates("Pad")
def pad(
    b: Emitter, x: Value, pads: Any, value: Any = None, axes: Value | None = None, *, mode: str
) -> Value:
    if axes is not None:
        pairs = b("transpose", b.reshape(pads, 2, -1), perm=(1, 0))
        zeros = b.array(np.zeros((b.rank(x), 2), np.int64))
        pairs = b("scatter_nd", zeros, b.reshape(axes, -1, 1), pairs)
        pads = b.reshape(b("transpose", pairs, perm=(1, 0)), -1)
    value = given(value) if isinstance(value, Value) else value
    return b("pad", x, pads=pads, mode=mode, value=value if mode == "constant" else None)


def _image_dims(b: Emitter, x: Value) -> list[Size]:
    return [b.dim(x, axis) for axis in range(4)]


@translates("DepthToSpace")
def depth_to_space(b: Emitter, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = _image_dims(b, x)
    depth, block = b.quotient(channels, blocksize**2), (blocksize, blocksize)
    split, perm = {
        "DCR": ((*block, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, *block), (0, 1, 4, 2, 5, 3)),
    }[mode]
    moved = b.transpose(b.reshape(x, batch, *split, height, width), perm)
    return b.reshape(moved, batch, depth, b.product(height, blocksize), b.product(width, blocksize))


@translates("SpaceToDepth")
def space_to_depth(b: Emitter, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = _image_dims(b, x)
    rows, columns = b.quotient(height, blocksize), b.quotient(width, blocksize)
    blocks = b.reshape(x, batch, channels, rows, blocksize, columns, blocksize)
    moved = b.transpose(blocks, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode])
    return b.reshape(moved, batch, b.product(channels, blocksize**2), rows, columns)
