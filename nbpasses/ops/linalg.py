"""Matrix products, attention and its rotary embedding."""

from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, DType, Node, Shape, Value
from nbpasses.ops.caches import unpack_rows, unpacked_shape
from nbpasses.ops.dims import broadcast, check_broadcasts_to, same, shape_of
from nbpasses.ops.elementwise import common_dtype
from nbpasses.ops.facts import attrs_of, broadcast_reach
from nbpasses.ops.normalization import softmax
from nbpasses.ops.ramps import ramp
from nbpasses.ops.registry import Reach, Reaches, register_op

# Added to an attention score, a number this low leaves none of the score's digits.
ABSORBING = -1e30


def matrix_transpose(rank: int) -> tuple[int, ...]:
    """The permutation that swaps the last two axes."""
    return (*range(rank - 2), rank - 1, rank - 2)


def is_constant_matrix(value: Value) -> bool:
    return value.weight is not None and len(value.dims) == 2


def swaps_matrix(transpose: Node) -> bool:
    perm = transpose.attrs.get("perm", ())
    return len(perm) > 1 and perm == matrix_transpose(len(perm))


def _swapped(shape: Shape, transpose: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if transpose and len(shape) > 1 else shape


def _shape(x: Value, y: Value, *, transpose_x: bool, transpose_y: bool) -> Shape:
    left = _swapped(shape_of(x, least=1), transpose_x)
    right = _swapped(shape_of(y, least=1), transpose_y)
    same(left[-1], right[-2:][0], "the inner dimensions")
    columns = right[-1:] if len(right) > 1 else ()
    return (*broadcast([left[:-2], right[:-2]]), *left[-2:-1], *columns)


def _reach(node: Node, axis: int) -> Reaches | None:
    x, y = node.operands
    if min(len(x.dims), len(y.dims)) < 2:
        return None
    attrs, from_end = attrs_of(node), len(node.output.dims) - axis
    if from_end == 2:
        return [Reach(len(x.dims) - (1 if attrs["transpose_x"] else 2)), None]
    if from_end == 1:
        return [None, Reach(len(y.dims) - (2 if attrs["transpose_y"] else 1))]
    return broadcast_reach((x, y), node.output, axis)


def _flops(node: Node) -> int:
    depth = _swapped(node.inputs[0].dims, attrs_of(node)["transpose_x"])[-1]
    return 2 * node.output.size * int(depth)


@register_op(shape=_shape, dtype=common_dtype, reach=_reach, flops=_flops, takes_epilogue=True)
def matmul(x: Array, y: Array, *, transpose_x: bool = False, transpose_y: bool = False) -> Array:
    x = x.swapaxes(-1, -2) if transpose_x and x.ndim > 1 else x
    y = y.swapaxes(-1, -2) if transpose_y and y.ndim > 1 else y
    return np.asarray(x @ y)


def _attention_shape(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    by_distance: Value | None = None,
    *,
    packed_width: int | None = None,
    arithmetic: str = "float32",
    **attrs: Any,
) -> Shape:
    if arithmetic not in ("float32", "int16"):
        raise ShapeError(f'its arithmetic must be "float32" or "int16", not {arithmetic!r}')
    q, k, v = shape_of(query, 4), shape_of(key, 4), shape_of(value, 4)
    if packed_width:
        k, v = unpacked_shape(key, width=query.dims[3]), unpacked_shape(value, width=packed_width)
    same(q[3], k[3], "the widths of queries and keys")
    keys = same(k[2], v[2], "the numbers of keys and values")
    batch, shared = broadcast([k[:2], v[:2]])
    if isinstance(q[1], int) and isinstance(shared, int) and shared > 1 and not q[1] % shared:
        shared = q[1]
    outer = broadcast([q[:2], (batch, shared)])
    if mask is not None:
        outer = broadcast([outer, shape_of(mask)[-4:-2]])
        check_broadcasts_to(mask, (*outer, q[2], keys))
    if by_distance is not None:
        heads, entries = shape_of(by_distance, 2)
        same(heads, outer[1], "the heads of the scores and of their bias")
        if isinstance(q[2], int) and isinstance(keys, int):
            same(entries, q[2] + keys - 1, "the distances between tokens and their biases")
    return (*outer, q[2], v[3])


def heads_per_key(attention: Node) -> int:
    """The size of each group of heads that shares keys and values; 1 if those just broadcast."""
    shared = max(operand.dims[1] for operand in attention.operands[1:3])
    return attention.output.dims[1] // shared if shared > 1 else 1


def _attention_reach(node: Node, axis: int) -> Reaches | None:
    if axis == 3:
        return None
    reaches = broadcast_reach(node.operands[:4], node.output, axis)
    if axis == 2:
        reaches[1:3] = None, None
    if axis == 1 and (group := heads_per_key(node)) > 1:
        shared = np.arange(node.output.dims[1]) // group
        rows = Reach(1, shared, shared + 1)
        reaches[1:3] = (rows if operand.dims[1] > 1 else None for operand in node.operands[1:3])
    if node.operands[4:]:
        queries, keys, entries = node.output.dims[2], node.inputs[1].dims[2], node.inputs[4].dims[1]
        met = Reach(1, ramp(queries, 0, 1, entries), ramp(queries, keys, 1, entries))
        reaches.append([None, Reach(0), met][axis])
    return reaches


def distances(queries: int, keys: int) -> Array:
    """For each score, its entry in a bias by distance."""
    return np.subtract.outer(np.arange(queries), np.arange(keys)) + (keys - 1)


def _attention_flops(node: Node) -> int:
    batch, heads, queries, width = node.output.dims
    keys, depth = node.inputs[1].dims[2], node.inputs[0].dims[3]
    return 2 * batch * heads * queries * keys * (depth + width)


def _attention_dtype(query: Value, key: Value, value: Value, *masks: Value, **attrs: Any) -> DType:
    narrow = np.uint8 if attrs.get("packed_width") else np.float16
    if query.dtype == np.float32 and key.dtype == value.dtype == narrow:
        return common_dtype(query, *masks)
    return common_dtype(query, key, value, *masks)


@register_op(
    shape=_attention_shape,
    dtype=_attention_dtype,
    reach=_attention_reach,
    flops=_attention_flops,
    in_place=(0,),
)
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    by_distance: Array | None = None,
    *,
    scale: float = 1.0,
    zero_masked_rows: bool = False,
    fill: float | None = None,
    packed_width: int | None = None,
    arithmetic: str = "float32",
) -> Array:
    """`softmax(query @ key.T * scale + mask) @ value`, on [batch, heads, tokens, width].

    Keys and values may have fewer heads, each of which serves a group of neighbouring heads.
    `by_distance` is a bias: head h adds entry [h, q - k + keys - 1] for query q and key k.
    A query whose scores are all minus infinity gives NaN, or zeros with `zero_masked_rows`.
    With a `fill`, the mask also selects, whatever the key holds: an entry of -1e30 or less is
    the score itself, and one of plus infinity makes the score `fill`.
    Beside float32 queries, keys and values may be float16, or the bytes of `pack_rows` for values
    of `packed_width`. An `arithmetic` of "int16" allows both products to round their factors.
    """
    if packed_width:
        key, value = unpack_rows(key, width=query.shape[3]), unpack_rows(value, width=packed_width)
    heads = query.shape[1]
    key, value = (
        x.repeat(heads // x.shape[1], 1) if 1 < x.shape[1] < heads else x for x in (key, value)
    )
    scores = query @ key.swapaxes(-1, -2) * scale
    if by_distance is not None:
        scores = scores + by_distance[:, distances(*scores.shape[-2:])]
    scores = scores if mask is None else scores + mask
    if mask is not None and fill is not None:
        scores = np.where(mask <= ABSORBING, mask, np.where(mask == np.inf, fill, scores))
    shares = softmax(scores)
    if zero_masked_rows:
        shares[np.isnan(shares)] = 0
    return np.asarray(shares @ value)


def _rotary_shape(x: Value, cos: Value, sin: Value) -> Shape:
    shape = shape_of(x, least=1)
    if isinstance(shape[-1], int) and shape[-1] % 2:
        raise ShapeError(f"the last axis of `{x.name}` has no halves: its length is {shape[-1]}")
    for table in (cos, sin):
        width = shape_of(table, least=1)[-1]
        if not (isinstance(width, int) and 2 * width == shape[-1]):
            same(width, shape[-1], "the widths of the features and the table")
        check_broadcasts_to(table, (*shape[:-1], width))
    return shape


def _rotary_reach(node: Node, axis: int) -> Reaches | None:
    is_last = axis == len(node.output.dims) - 1
    return None if is_last else broadcast_reach(node.operands, node.output, axis)


@register_op(
    shape=_rotary_shape,
    dtype=common_dtype,
    reach=_rotary_reach,
    flops=lambda node: 3 * node.output.size,
    in_place=(0,),
)
def rotary(x: Array, cos: Array, sin: Array) -> Array:
    """`x * cos + concat(-second, first) * sin`, for the halves of the last axis of `x`.

    A table may be half as wide as `x`, and then serves both halves.
    """
    cos, sin = (
        np.tile(table, 2) if table.shape[-1] < x.shape[-1] else table for table in (cos, sin)
    )
    first, second = np.split(x, 2, axis=-1)
    return np.asarray(x * cos + np.concatenate([-second, first], axis=-1) * sin)
