"""Fewer ops that only move, pad or repeat elements.

reshape(reshape(x))      =  reshape(x)
transpose(transpose(x))  =  transpose(x), or x
(x.T @ w).T              =  w.T @ x, which mixes tokens where they lie
conv2d(pad(x))           =  conv2d(x) with more padding
tile(x)                  =  expand(x), where only axes of length 1 are repeated
f(x, expand(y))          =  f(x, y), or expand(f(x, y)), for an element-wise f
a mean or a pool over a whole image  =  adaptive_pool2d
"""

from dataclasses import dataclass

import numpy as np

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import attrs_of, emit, is_elementwise, op_of, scalar
from nbpasses.ops.linalg import is_constant_matrix, swaps_matrix
from nbpasses.rewrite import GraphPatternDetector, Match, Pass, Record, register_pass, replace
from nbpasses.tuning.passes import MAX_CHAIN_OPS


def _reshapes(node: Node) -> bool:
    op = op_of(node)
    return op is not None and op.reshapes and node.output.is_static


def _pools_whole_image(node: Node) -> bool:
    shape, attrs = node.inputs[0].shape, attrs_of(node)
    if shape is None or len(shape) != 4 or node.output.dtype != np.float32:
        return False
    if node.op == "mean":
        return sorted(axis % 4 for axis in attrs["axes"] or ()) == [2, 3]
    plain = not any(attrs["padding"]) and attrs["auto_pad"] is None and attrs["dilation"] == (1, 1)
    return plain and attrs["kernel"] == shape[2:]


def _is_padded_with_zero_point(conv: Node) -> bool:
    pad = conv.inputs[0].producer
    return pad is not None and attrs_of(pad).get("value", "") == scalar(conv.inputs[2])


def _only_broadcasts(node: Node) -> bool:
    x, y = node.inputs[0], node.output
    known = x.is_static and y.is_static and y.size > 0
    return known and all(old in (1, new) for old, new in zip(x.dims, y.dims, strict=True))


def _lies_by_tokens(value: Value) -> bool:
    """Whether its last axis will be innermost. That of a flattened image will not."""
    for _ in range(MAX_CHAIN_OPS):
        node = value.producer
        if node is None or not (is_elementwise(node) or node.op in ("slice", "split")):
            return node is not None and node.op in ("matmul", "layer_norm", "rms_norm", "transpose")
        value = max(node.operands[::-1], key=lambda x: (x.weight is None, len(x.shape or ())))
    return False


_RESHAPES = GraphPatternDetector(
    "inner = _(x); y = _(inner)",
    name="reshape_chain",
    where_op={"inner": _reshapes, "y": _reshapes},
    keep=["inner"],
)
_TRANSPOSES = GraphPatternDetector(
    "inner = transpose(x); y = transpose(inner)", name="transpose_chain", keep=["inner"]
)
_TOKEN_MIXERS = [
    GraphPatternDetector(
        "turned = transpose(x); product = matmul(turned, w, transpose_x=False)\n" + ending,
        name="token_mixing",
        where={"w": is_constant_matrix, "x": _lies_by_tokens, **where},
        where_op={"turned": swaps_matrix, "y": swaps_matrix},
    )
    for ending, where in (
        ("y = transpose(add(product, bias))", {"bias": lambda b: len(b.shape or ()) == 1}),
        ("y = transpose(product)", {}),
    )
]
_PADDED = GraphPatternDetector(
    "padded = pad(x, mode='constant', value=0); y = conv2d(padded, ...)", name="pad_conv"
)
_PADDED_BYTES = GraphPatternDetector(
    "padded = pad(x, mode='constant'); y = integer_conv2d(padded, ...)",
    name="pad_conv",
    where_op={"y": _is_padded_with_zero_point},
)
_TILE = GraphPatternDetector("y = tile(x)", name="tile_as_view", where_op={"y": _only_broadcasts})
_GLOBAL_POOL = GraphPatternDetector(
    "y = (mean | pool2d)(x)", name="global_pool", where_op={"y": _pools_whole_image}
)


@register_pass
@dataclass(frozen=True)
class SimplifyLayoutPass(Pass):
    """Merge reshapes and transposes, move zero padding into convolutions, and delay broadcasts."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        _TILE.apply(graph, _tile_as_view, record)
        for node in graph.nodes:
            if any(map(_is_broadcast, node.inputs)) and node in graph:
                _delay_broadcast(graph, node, record)
        _RESHAPES.apply(graph, _merge_reshapes, record)
        _TRANSPOSES.apply(graph, _merge_transposes, record)
        for detector in _TOKEN_MIXERS:
            detector.apply(graph, _mix_from_the_left, record)
        for detector in (_PADDED, _PADDED_BYTES):
            detector.apply(graph, _merge_padding, record)
        _GLOBAL_POOL.apply(graph, _global_pool, record)


def _merge_reshapes(match: Match) -> Value:
    dims = match.y.dims
    if match.x.shape == dims:
        return _or_copy(match, match.x)
    return match.emit("reshape", match.x, shape=dims, allow_zero=0 in dims)


def _merge_transposes(match: Match) -> Value:
    inner, outer = match.attrs("inner")["perm"], match.attrs("y")["perm"]
    perm = tuple(inner[axis] % len(inner) for axis in outer)
    if perm == tuple(range(len(perm))):
        return _or_copy(match, match.x)
    return match.emit("transpose", match.x, perm=perm)


def _mix_from_the_left(match: Match) -> Value:
    transposed = not match.attrs("product")["transpose_y"]
    product = match.emit("matmul", match.w, match.x, transpose_x=transposed)
    if "bias" not in match:
        return product
    return match.emit("add", product, match.emit("unsqueeze", match.bias, axes=(1,)))


def _tile_as_view(match: Match) -> Value:
    return match.emit("expand", match.x, shape=match.y.dims)


def _or_copy(match: Match, value: Value) -> Value:
    return match.emit("assign", value) if match.graph.is_output(match.y) else value


def _merge_padding(match: Match) -> Value | str:
    pads, attrs = match.attrs("padded")["pads"], match.attrs("y")
    if any(pads[:2] + pads[4:6]) or any(pad < 0 for pad in pads):
        return "it cuts, or pads other axes than height and width"
    if attrs["auto_pad"] is not None:
        return "the convolution works out its own padding"
    pairs = zip(attrs["padding"], pads[2:4] + pads[6:], strict=True)
    attrs["padding"] = tuple(given + extra for given, extra in pairs)
    return match.emit(match.root.op, match.x, *match.root.operands[1:], **attrs)


def _global_pool(match: Match) -> Value:
    attrs = match.attrs("y")
    pooled = match.emit("adaptive_pool2d", match.x, mode=attrs.get("mode", "avg"))
    return pooled if attrs.get("keepdim", True) else match.emit("squeeze", pooled, axes=(2, 3))


def _is_broadcast(value: Value) -> bool:
    node = value.producer
    if node is None or node.op not in ("expand", "full") or "value" in node.dynamic_attrs:
        return False
    return value.is_static and all(operand.is_static for operand in node.operands)


def _unbroadcast(graph: Graph, value: Value) -> Value:
    node = value.producer
    if node is None or not _is_broadcast(value):
        return value
    if node.op == "expand":
        return node.inputs[0]
    number = np.asarray(attrs_of(node)["value"]).astype(value.dtype)
    return graph.add_weight(f"{value.name}.value", number)


def _delay_broadcast(graph: Graph, node: Node, record: Record) -> None:
    if not is_elementwise(node) or node.epilogue or node.dynamic_attrs or not node.output.is_static:
        return
    operands = [_unbroadcast(graph, value) for value in node.inputs]
    heir = emit(graph, node.op, operands, node.attrs, before=node)
    result, dims = heir.output, node.output.dims
    if result.shape != dims:
        result = emit(graph, "expand", [result], {"shape": dims}, before=node).output
    replace(graph, node, result)
    record.did(heir, f"does the work of `{node.name}` before broadcasting", "delayed_broadcast")
