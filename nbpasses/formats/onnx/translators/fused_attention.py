"""ONNX Runtime's attention ops and rotary embedding. Heads are [batch, heads, tokens, width]."""

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.formats.onnx.emitter import Emitter, Size, Untranslatable, given, translates
from nbpasses.formats.onnx.translators.fused import plus
from nbpasses.formats.onnx.translators.microsoft import matmul_to_float
from nbpasses.formats.onnx.translators.products import (
    future_mask,
    heads_first,
    heads_last,
    static,
)
from nbpasses.ir import Value

_MASKED = -10000.0


def _split(b: Emitter, x: Value, *sections: int) -> tuple[Value, ...]:
    return b.node("split", [x], {"axis": -1, "sections": sections}, len(sections)).outputs


def _attend(
    b: Emitter, query: Value, key: Value, value: Value, scale: float, *masks: Value | None
) -> Value:
    terms = [mask for mask in masks if mask]
    scale = scale or static(b.dim(query, 3), "width") ** -0.5
    mask = plus(b, *terms) if terms else None
    return heads_last(b, b("attention", query, key, value, mask, scale=scale))


def _padding_mask(b: Emitter, mask: Value | None, key: Value, fill: float) -> Value | None:
    """What is added to the scores, from a mask of ones and zeros or from each item's span."""
    if mask is None:
        return None
    if b.rank(mask) == 1:  # The ends, perhaps followed by the starts.
        batch, places = b.dim(key, 0), b("arange", end=b.dim(key, 2), dtype=mask.dtype.name)
        padded = b("concat", mask, b("full", shape=b.vector(batch), dtype=mask.dtype.name))
        spans = b.reshape(b("slice", padded, starts=[0], ends=b.vector(b.product(2, batch))), 2, -1)
        has_starts = b("equal", b("shape", mask), b.sizes(b.product(2, batch)))
        starts = b("multiply", b.pick(spans, 1), b.cast(has_starts, mask.dtype))
        before_end = b("less_than", places, b.unsqueeze(b.pick(spans, 0), 1))
        seen = b("logical_and", before_end, b("greater_equal", places, b.unsqueeze(starts, 1)))
    elif b.rank(mask) <= 3:
        seen = b("greater_than", mask, 0)
    else:
        raise Untranslatable("its mask has four axes")
    fill = max(fill, float(np.finfo(key.dtype).min))
    added = b("where", seen, b.array(0, key.dtype), b.array(fill, key.dtype))
    return b.unsqueeze(added, *range(1, 5 - b.rank(added)))


def _packed_attention(
    b: Emitter,
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    heads: int,
    widths: tuple[int, ...],
    causal: int,
    scale: float,
    fill: float,
) -> tuple[Value | None, ...]:
    """`past` and the second result are keys and values, stacked."""
    widths = widths or (static(b.dim(projected, 2), "width") // 3,) * 3
    query, key, value = (heads_first(b, x, heads) for x in _split(b, projected, *widths))
    if past:
        key = b("concat", b.pick(past, 0), key, axis=2)
        value = b("concat", b.pick(past, 1), value, axis=2)
    future = future_mask(b, query, key, b.dim(past, 3) if past else 0) if causal else None
    result = _attend(b, query, key, value, scale, _padding_mask(b, mask, key, fill), future, bias)
    return result, b("concat", b.unsqueeze(key, 0), b.unsqueeze(value, 0)) if b.wants(1) else None


@translates("com.microsoft.Attention")
def attention(
    b: Emitter,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Value | None, ...]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    options = num_heads, qkv_hidden_sizes, unidirectional, scale, mask_filter_value
    projected = plus(b, b("matmul", x, weight), bias)
    return _packed_attention(b, projected, mask, past, score_bias, *options)


@translates("com.microsoft.QAttention")
def quantized_attention(
    b: Emitter,
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
) -> tuple[Value | None, ...]:
    projected = matmul_to_float(b, x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    options = num_heads, (), unidirectional, scale, mask_filter_value
    return _packed_attention(b, projected, mask, past, None, *options)


@translates("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    b: Emitter,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
) -> tuple[Value, ...]:
    if key is None or value is None:
        raise Untranslatable("its keys and values are packed")
    if bias:
        width = static(b.dim(query, 2), "width")
        biases = _split(b, bias, width, width, -1)
        query = b("add", query, biases[0])
        if b.rank(key) == 3:  # Keys and values that come as heads have had their biases.
            key, value = b("add", key, biases[1]), b("add", value, biases[2])
    query, key, value = (heads_first(b, x, num_heads) for x in (query, key, value))
    if past_key and past_value:
        key, value = b("concat", past_key, key, axis=2), b("concat", past_value, value, axis=2)
    future = None
    if unidirectional:  # The last query sees every key, however many there are.
        rows_left = b.unsqueeze(b("arange", start=b.dim(query, 2), end=0, step=-1), 1)
        future = future_mask(b, query, key, b.dim(past_key, 2) if past_key else 0)
        future = b("where", b("greater_than", rows_left, 1), future, 0)
    padding = _padding_mask(b, mask, key, mask_filter_value)
    return _attend(b, query, key, value, scale, padding, future, score_bias), key, value


@translates("com.microsoft.GroupQueryAttention")
def group_query_attention(
    b: Emitter,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    score_bias: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    softcap: float = 0.0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    causal: int = 1,
) -> tuple[Value, ...]:
    """The cache grows by each call's tokens; a run whose lengths say otherwise is refused."""
    _refuse(softcap=softcap, smooth_softmax=smooth_softmax == 1, qk_output=qk_output)
    if not causal:
        raise Untranslatable("it is not causal")
    key, value = given(key), given(value)
    if key is None or value is None:
        width = static(b.dim(query, 2), "width") // (num_heads + 2 * kv_num_heads)
        query, key, value = _split(b, query, num_heads * width, *[kv_num_heads * width] * 2)
    query = heads_first(b, query, num_heads)
    key, value = heads_first(b, key, kv_num_heads), heads_first(b, value, kv_num_heads)
    past, new = b.dim(past_key, 2) if past_key else 0, b.dim(query, 2)
    if do_rotary:
        if not (cos and sin):
            raise ShapeError("it lacks its cosines and sines")
        places = b("arange", start=past, end=b.total(past, new))
        if positions:  # A first prompt counts on from its first position.
            first = b("slice", b.reshape(positions, -1), starts=[0], ends=[1])
            places = b("where", b("equal", b.sizes(past), 0), b("add", places, first), positions)
        query, key = (_rotated(b, x, places, cos, sin, rotary_interleaved, 1) for x in (query, key))
    if past_key and past_value:
        key, value = b("concat", past_key, key, axis=2), b("concat", past_value, value, axis=2)
    masks = [future_mask(b, query, key, past), score_bias]
    if local_window_size >= 0:
        barred = b("full", shape=b.vector(new, b.dim(key, 2)), value=-np.inf, dtype=key.dtype.name)
        masks.append(b("tril", barred, diagonal=b.total(past, -local_window_size)))
    masks.append(_lengths_checked(b, last_places, total_length, past, new, key))
    return _attend(b, query, key, value, scale, *masks), key, value


def _lengths_checked(
    b: Emitter, last_places: Value, total_length: Value, past: Size, new: Size, key: Value
) -> Value:
    """A zero to add to the scores, gathered with an index that is in range only if the lengths fit.

    They fit if every item fills the cache. Only a first prompt may be padded, on its right.
    """
    total = b.sizes(b.total(past, new))
    lengths = b("add", b.cast(b.reshape(last_places, -1), np.int64), 1)
    short = b("logical_and", b("not_equal", lengths, total), b("greater_than", b.sizes(past), 0))
    wrong = b("not_equal", b.cast(b.reshape(total_length, 1), np.int64), total)
    index = b("max", b.cast(b("logical_or", short, wrong), np.int64), keepdim=True)
    zero = b.graph.add_weight("a_cache_with_no_padding_and_no_spare_room", np.zeros(1, key.dtype))
    return b("gather", zero, index)


def _refuse(**options: float) -> None:
    for name in filter(options.get, options):
        raise Untranslatable(f"it has the attribute `{name}`")


def _rotated(
    b: Emitter, x: Value, places: Value, cos: Value, sin: Value, interleaved: int, heads_axis: int
) -> Value:
    """Turn pairs of each head's first channels by the angles of `places`, [(batch,) tokens]."""
    half, width = static(b.dim(cos, 1), "table's width"), static(b.dim(x, 3), "width")
    if 2 * half > width:
        raise ShapeError("its tables are wider than half of a head")
    turned, *rest = _split(b, x, 2 * half, width - 2 * half) if 2 * half < width else [x]
    cos, sin = (b.unsqueeze(b("gather", table, places), heads_axis - 4) for table in (cos, sin))
    if interleaved:
        turned = b("reshape", turned, shape=(0, 0, 0, half, 2))
        cos, sin = b.unsqueeze(cos, -1), b.unsqueeze(sin, -1)
    turned = b("rotary", turned, cos, sin)
    turned = b("flatten", turned, start=3) if interleaved else turned
    return b("concat", turned, *rest, axis=-1) if rest else turned


@translates("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    b: Emitter,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    _refuse(scale=scale != 1, is_packed_batching=is_packed_batching)
    turned = 2 * static(b.dim(cos, 1), "table's width")
    if rotary_embedding_dim not in (0, turned):
        raise Untranslatable("its tables are wider than the channels that it turns")
    if b.rank(positions) < 2:  # The first token's position.
        positions = b("add", b("arange", end=b.dim(x, -2)), b.reshape(positions, 1))
    if b.rank(x) == 4:
        return _rotated(b, x, positions, cos, sin, interleaved, 1)
    hidden = static(b.dim(x, 2), "width")
    heads = num_heads if rotary_embedding_dim else hidden // turned
    x = b("reshape", x, shape=(0, 0, heads, hidden // heads))
    return b("flatten", _rotated(b, x, positions, cos, sin, interleaved, 2), start=2)
