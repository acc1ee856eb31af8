"""Ops of ours in terms of simpler ones, for any format that lacks them."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from nbpasses.formats.emitter import Number, rank_of, size_of
from nbpasses.formats.lowering import BaseLowering, Rules
from nbpasses.ir import Value
from nbpasses.ir.narrow import transposed
from nbpasses.ops.linalg import ABSORBING, distances, matrix_transpose

SPELLED_OUT = Rules()
writes = SPELLED_OUT.writes


@writes("assign")
def assign(out: BaseLowering, x: Value) -> Value:
    return x


@writes("extend")
def extend(out: BaseLowering, *parts: Value) -> Value:
    return out("concat", *parts)


@writes("sizes")
def sizes(out: BaseLowering, *, values: tuple[int, ...], shape: tuple[int, ...]) -> Value:
    return out.constant(np.array(values, np.int64).reshape(shape))


@writes("floor_divide")
def floor_divide(out: BaseLowering, x: Value, y: Value) -> Value:
    """ONNX has no such op, and Paddle 2's rounds towards zero."""
    quotient = out("divide", out("subtract", x, out("remainder", x, y)), y)
    return out("round", quotient) if x.dtype.kind == "f" else quotient


def swapped(out: BaseLowering, x: Value) -> Value:
    rank = rank_of(x)
    if rank < 2:
        return x
    perm = matrix_transpose(rank)
    if x.weight is None:
        return out("transpose", x, perm=perm)
    return out.graph.add_weight(x.name, transposed(x.weight, perm))


@writes("rms_norm")
def rms_norm(out: BaseLowering, x: Value, *scale: Value, axis: int, epsilon: float) -> Value:
    axes = tuple(range(axis % rank_of(x), rank_of(x)))
    mean_square = out("mean", out("square", x), axes=axes, keepdim=True)
    result = out("divide", x, out("sqrt", out("scale", mean_square, bias=epsilon)))
    return out("multiply", result, *scale) if scale else result


@writes("rotary")
def rotary(out: BaseLowering, x: Value, cos: Value, sin: Value) -> Value:
    half, last = size_of(x, -1) // 2, rank_of(x) - 1
    first, second = (
        out("slice", x, starts=(start,), ends=(start + half,), axes=(last,)) for start in (0, half)
    )
    cos, sin = (
        out("concat", table, table, axis=rank_of(table) - 1)
        if size_of(table, -1) == half
        else table
        for table in (cos, sin)
    )
    turned = out("concat", out("scale", second, scale=-1.0), first, axis=last)
    return out("add", out("multiply", x, cos), out("multiply", turned, sin))


def _for_each_head(out: BaseLowering, shared: Value, query: Value) -> Value:
    own, heads = ((x.shape or ())[1] for x in (shared, query))
    if isinstance(own, str) or isinstance(heads, str) or not 1 < own < heads:
        return shared
    repeated = out("tile", out("unsqueeze", shared, axes=(2,)), repeats=(1, 1, heads // own, 1, 1))
    return out("flatten", repeated, start=1, stop=2)


def _not_numbers(out: BaseLowering, scores: Value, shares: Value) -> Value:
    return out("isnan", shares)


@writes("attention", dynamic_attrs="scale")
def attention(
    out: BaseLowering,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    by_distance: Value | None = None,
    *,
    scale: Number,
    zero_masked_rows: bool,
    fill: float | None,
    find_lost: Callable[[BaseLowering, Value, Value], Value] = _not_numbers,
    **narrowing: object,  # `narrow.undo` has reset these.
) -> Value:
    """In a form that `recognize_attention_pass` puts together again."""
    key, value = (_for_each_head(out, shared, query) for shared in (key, value))
    scores = out("scale", out("matmul", query, key, transpose_y=True), scale=scale)
    if by_distance is not None:  # As `position_bias_pass` finds it.
        entries = distances(size_of(query, 2), size_of(key, 2))
        down, across = out.constant(entries[:, :1]), out.constant(entries[0] - entries[0, 0])
        bias = out("gather", swapped(out, by_distance), out("add", down, across))
        scores = out("add", scores, out("transpose", bias, perm=(2, 0, 1)))
    scores = scores if mask is None else out("add", scores, mask)
    if mask is not None and fill is not None:
        is_filled = out("equal", mask, out.constant(np.inf, mask.dtype))
        scores = out("where", is_filled, out.constant(fill, scores.dtype), scores)
        absorbs = out("less_equal", mask, out.constant(ABSORBING, mask.dtype))
        scores = out("where", absorbs, mask, scores)
    shares = out("softmax", scores)
    if zero_masked_rows:
        is_lost = find_lost(out, scores, shares)
        shares = out("where", is_lost, out.constant(0, shares.dtype), shares)
    return out("matmul", shares, value)


def centred(out: BaseLowering, x: Value, zero: Value, dtype: DTypeLike) -> Value:
    return out("subtract", out.cast(x, dtype), out.cast(zero, dtype))


@writes("quantize")
def quantize(out: BaseLowering, x: Value, scale: Value, zero: Value) -> Value:
    limits = np.iinfo(zero.dtype)
    steps = out("add", out("round", out("divide", x, scale)), out.cast(zero, x.dtype))
    return out.cast(out("clip", steps, min=limits.min, max=limits.max), zero.dtype)


@writes("dequantize")
def dequantize(out: BaseLowering, x: Value, scale: Value, zero: Value) -> Value:
    return out("multiply", centred(out, x, zero, scale.dtype), scale)


@writes("to_bytes")
def to_bytes(out: BaseLowering, x: Value, *, scale: float, zero: int) -> Value:
    return out("quantize", x, out.constant(scale, np.float32), out.constant(zero, np.uint8))


@writes("look_up")
def look_up(out: BaseLowering, x: Value, *, table: tuple[int, ...]) -> Value:
    return out.cast(out("gather", out.constant(table, np.int32), out.cast(x, np.int32)), x.dtype)


def on_centres(
    out: BaseLowering, x: Value, grid: Value, padding: str, align_corners: bool, ties: str
) -> Value:
    """The grid, moved onto the nearest pixels, as runtimes disagree on ties."""
    sizes = out.vector(out.pick(out.dims(x), range(rank_of(x) - 1, 1, -1)), grid.dtype)
    span = out("scale", sizes, bias=-1) if align_corners else sizes
    edge = 0.0 if align_corners else 0.5  # How far the image reaches past its first centre.
    position = out(
        "scale", out("multiply", out("scale", grid, bias=1), span), scale=0.5, bias=-edge
    )
    if ties == "even_unreflected":
        position = out("round", position)
    if padding == "reflection":
        period = out("clip", out("scale", span, scale=2), min=1)
        phase = out("remainder", out("scale", position, bias=edge), period)
        folded = out("subtract", out("abs", out("subtract", phase, span)), span)
        position = out("scale", folded, scale=-1, bias=-edge)
    nearest = out.round_away(position) if ties == "away" else out("round", position)
    return out("scale", out("divide", out("scale", nearest, scale=2, bias=1), sizes), bias=-1)


def counted_range(out: BaseLowering, numbers: Sequence[Number], dtype: str) -> Value:
    """From a start, an end and a step. A runtime would add the step up, and drift."""
    first, last, gap = (out.tensor(each, np.float64) for each in numbers)
    count = out.cast(out("ceil", out("divide", out("subtract", last, first), gap)), np.int64)
    steps = out.cast(out("arange", end=count), np.float64)
    return out.cast(out("add", out("multiply", steps, gap), first), dtype)


def is_integer(number: Number) -> bool:
    return number.dtype.kind == "i" if isinstance(number, Value) else float(number).is_integer()
