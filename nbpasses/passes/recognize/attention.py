"""Attention, as exporters write it.

softmax(query @ key.T * scale + mask) @ value  =  attention(query, key, value, mask)

The scale may be spread over the query, the key and the scores. A mask may be added, or choose
between the score and a negative number, and masked scores may be raised to a very low number.
`where(isnan(shares), 0, shares)` may follow the softmax.

All masks become one: what they make of scores that are 0. Where it holds the marks that `attention`
describes, it replaces a score, so a choice stays a choice.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from nbpasses.ir import Graph, Value
from nbpasses.ops import attrs_of
from nbpasses.ops.linalg import ABSORBING
from nbpasses.passes.recognize.attention_groups import REPEATED_HEADS, share_heads
from nbpasses.passes.recognize.attention_rotary import ROTARY, as_rotary
from nbpasses.passes.recognize.attention_scores import Mask, Scores, is_regrouping, read_scores
from nbpasses.passes.recognize.polynomials import linear_step, plain_producer
from nbpasses.rewrite import GraphPatternDetector, Match, Pass, Record, other_use, register_pass
from nbpasses.tuning.numbers import MAX_ATTENTION_FACTOR

_SHARES = "shares = softmax(scores)\n"
_DETECTORS = [
    GraphPatternDetector(
        _SHARES + ending, name="attention", where={"scores": lambda x: x.dtype == np.float32}
    )
    for ending in (
        "y = matmul(shares, value, transpose_x=False)",
        "y = matmul(where(isnan(shares), 0, shares), value, transpose_x=False)",
        "y = matmul(reshape(shares), value, transpose_x=False)",
        "y = matmul(reshape(reshape(shares)), value, transpose_x=False)",
    )
]

# The nodes made for masks so far, which layers that share a mask share too.
_Made = dict[tuple[Any, ...], Value]


@register_pass
@dataclass(frozen=True)
class RecognizeAttentionPass(Pass):
    """Turn two products and a softmax into `attention`, which never holds all the scores.

    Repeated keys and values are passed once, and a rotary embedding becomes one in-place op.
    """

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        for detector in _DETECTORS:
            detector.apply(graph, partial(_rewrite, made={}), record)
        REPEATED_HEADS.apply(graph, share_heads, record)
        ROTARY.apply(graph, partial(as_rotary, halved={}), record)


def _rewrite(match: Match, made: _Made) -> Value | str:
    scores = read_scores(match.scores)
    if scores is None:
        return f"`{match.scores.name}` is not a scaled and masked product of matrices"
    if why := _obstacle(match, scores):
        return why
    outer = _regrouped_axes(match, scores)
    if isinstance(outer, str):
        return outer
    flips = attrs_of(scores.product)
    query, query_factor = _unscaled(scores.product.inputs[0])
    key, key_factor = _unscaled(scores.product.inputs[1])
    operands = [
        _as_heads(match, _swapped(match, tensor) if swap else tensor, outer)
        for tensor, swap in (
            (query, flips["transpose_x"]),
            (key, not flips["transpose_y"]),
            (match.value, match.attrs("y")["transpose_y"]),
        )
    ]
    total = None
    for mask in scores.masks:
        total = _with_mask(match, made, total, mask, outer)
    if total is not None and scores.floor is not None:
        total = _once(match, made, "clip", total, min=scores.floor)
    if total is not None:
        three_axes = len(total.shape or ()) == 3 == len(match.y.shape or ()) and outer is None
        operands.append(_once(match, made, "unsqueeze", total, axes=(1,)) if three_axes else total)
    result = match.emit(
        "attention",
        *operands,
        scale=scores.scale * query_factor * key_factor,
        zero_masked_rows=any(node.op == "isnan" for node in match.nodes),
        fill=max(
            (mask.fill for mask in scores.masks if mask.fill is not None), default=scores.fill
        ),
    )
    if outer is not None:
        same = result.shape == match.y.shape
        return result if same else match.emit("reshape", result, shape=match.y.dims)
    missing = 4 - len(match.y.shape or ())
    return match.emit("squeeze", result, axes=(0, 1)[-missing:]) if missing else result


def _obstacle(match: Match, scores: Scores) -> str | None:
    for node in scores.nodes:
        if why := other_use(match.graph, node.output, *scores.nodes, match.node("shares")):
            return why
    if any(mask.value.producer in scores.nodes for mask in scores.masks):
        return "the scores are their own mask"
    marked = [index for index, mask in enumerate(scores.masks) if _needs_mark(mask)]
    later = scores.masks[marked[0] :] if marked else []
    if any(mask.fill is None or ABSORBING < mask.fill != later[0].fill for mask in later):
        return f"its fill of {later[0].fill:g} is followed by a sum, or by another such fill"
    for node in match.nodes:
        if node.op == "reshape" and not is_regrouping(node):
            return f"`{node.output.name}` is not known to keep each matrix"
    tensors = [*scores.product.inputs, match.value, match.scores]
    ranks = {len(tensor.shape or ()) for tensor in tensors}
    if min(ranks) < 2 or any(tensor.shape and 0 in tensor.shape for tensor in tensors):
        return "its operands are not known to have 2 axes or more, none of them empty"
    if len(ranks) > 1 and any(tensor.weight for tensor in tensors):
        return "one of its products is a layer with a constant matrix"
    if scores.floor is not None and not scores.masks:
        return "its floor is under the scores themselves, not under a mask"
    if match.attrs("shares")["axis"] not in (-1, len(match.scores.shape or ()) - 1):
        return "the softmax is not over the keys"
    return None


def _regrouped_axes(match: Match, scores: Scores) -> tuple[int, ...] | str | None:
    """The batch and heads to reshape every operand to, None if none is needed, or a refusal."""
    tensors = [*scores.product.inputs, match.value]
    has_windows = len(match.y.shape or ()) > 4
    if not has_windows and not any(map(is_regrouping, [*scores.nodes, *match.nodes])):
        return None
    results = [scores.product.output, scores.product.output, match.y]
    masks = [mask.value for mask in scores.masks]
    if not all(tensor.is_static for tensor in [*tensors, *masks, match.y]):
        return "its shapes are not yet known"
    shapes = [*(mask.shape for mask in scores.masks), match.scores.shape, results[0].shape]
    groupings = [cast(tuple[int, ...], (shape or ())[:-2]) for shape in shapes]
    merged = math.prod(groupings[-1][:-1]), math.prod(groupings[-1][-1:])
    outer = next(((*axes, 1, 1)[:2] for axes in groupings if len(axes) <= 2), merged)
    pairs = zip(tensors, results, strict=True)
    broadcast = any(math.prod(a.dims[:-2]) != math.prod(b.dims[:-2]) for a, b in pairs)
    splits = (_batch_axes(axes, outer) is not None for axes in groupings[: len(masks)])
    if broadcast or not all(splits) or math.prod(outer) != math.prod(match.y.dims[:-2]):
        return "its operands and masks are grouped in different ways"
    return outer


def _batch_axes(grouping: tuple[int, ...], outer: tuple[int, ...]) -> int | None:
    """How many leading axes of `grouping` make up the batch of `outer`, if the rest are heads."""
    for count in range(len(grouping) + 1):
        if (math.prod(grouping[:count]), math.prod(grouping[count:])) == outer:
            return count
    return None


def _regrouped_mask(
    match: Match, made: _Made, value: Value, mask: Mask, outer: tuple[int, ...]
) -> Value:
    """The mask on four axes. Shifted windows add theirs to [image, window, head, query, key]."""
    grouping = cast(tuple[int, ...], (mask.shape or ())[:-2])
    dims = (1,) * (len(grouping) + 2 - len(value.dims)) + value.dims
    count = _batch_axes(grouping, outer)
    batch, heads = (
        grouping[cut] if math.prod(dims[:-2][cut]) > 1 else dims[:-2][cut]
        for cut in (slice(count), slice(count, None))
    )
    if (*batch, *heads) != dims[:-2]:
        value = _once(match, made, "expand", value, shape=(*batch, *heads, *dims[-2:]))
    shape = (math.prod(batch), math.prod(heads), *dims[-2:])
    return value if value.dims == shape else _once(match, made, "reshape", value, shape=shape)


def _unscaled(value: Value) -> tuple[Value, float]:
    step = linear_step(value)
    if step and not step[2] and 1 / MAX_ATTENTION_FACTOR < abs(step[1]) < MAX_ATTENTION_FACTOR:
        return step[0], step[1]
    return value, 1.0


def _swapped(match: Match, value: Value) -> Value:
    perm, node = list(range(len(value.shape or ()))), plain_producer(value, "transpose")
    if node is not None:
        value, perm = node.inputs[0], [axis % len(perm) for axis in node.attrs["perm"]]
    perm[-2:] = perm[-1], perm[-2]
    return value if perm == sorted(perm) else match.emit("transpose", value, perm=perm)


def _as_heads(match: Match, value: Value, outer: tuple[int, ...] | None) -> Value:
    if outer is not None:
        shape = (*outer, *value.dims[-2:])
        return value if value.shape == shape else match.emit("reshape", value, shape=shape)
    # A result of three axes gets its heads in the middle. Its operands may have fewer axes.
    missing = 4 - len(value.shape or ())
    axes = (1,) if missing == 1 and len(match.y.shape or ()) == 3 else (0, 1)[:missing]
    return match.emit("unsqueeze", value, axes=axes) if missing else value


def _once(match: Match, made: _Made, op: str, *operands: Value, **attrs: Any) -> Value:
    key = (op, *operands, *attrs.items())
    if key not in made:
        made[key] = match.emit(op, *operands, **attrs)
    return made[key]


def _needs_mark(mask: Mask) -> bool:
    """A fill this high could not be told from a number that is added."""
    return mask.fill is not None and mask.fill > ABSORBING


def _number(match: Match, made: _Made, number: float) -> Value:
    if (number,) not in made:
        made[number,] = match.graph.add_weight("mask_value", np.float32(number))
    return made[number,]


def _with_mask(
    match: Match, made: _Made, total: Value | None, mask: Mask, outer: tuple[int, ...] | None
) -> Value:
    value = mask.value
    if mask.factor != 1:
        value = _once(match, made, "scale", value, scale=mask.factor)
    if outer is not None:
        value = _regrouped_mask(match, made, value, mask, outer)
    if mask.fill is None:
        return value if total is None else _once(match, made, "add", total, value)
    kept = total or _number(match, made, 0.0)
    hidden = _number(match, made, math.inf if _needs_mark(mask) else mask.fill)
    return _once(match, made, "where", value, *((kept, hidden) if mask.keeps else (hidden, kept)))
