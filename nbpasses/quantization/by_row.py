"""Layers whose input has one scale, found from all of it, become layers with a scale for each row.

integer_product(quantize(x, s, a), w, a, b) * (s t)   ~   product(x, (w - b) t)

The right side is a layer with a narrow weight, and the same codes. No op needs `x` whole for it.
"""

from collections.abc import Hashable

import numpy as np

from nbpasses.ir import ArrayWeight, Graph, Node, Value, Weight
from nbpasses.ir.narrow import NarrowWeight, reshaped
from nbpasses.ops import attrs_of, emit
from nbpasses.rewrite import replace

_PRODUCTS = {"integer_matmul": "matmul", "integer_conv2d": "conv2d"}
_VIEWS = ("squeeze", "unsqueeze", "assign")


def scale_by_row(graph: Graph, arithmetic: str) -> set[Hashable]:
    """Rewrites a graph whose constants are folded, and gives the keys of the codes that it kept."""
    kept = set()
    for block in graph.walk():
        for node in block.nodes:
            if node.op in _PRODUCTS and (weight := _rewrite(block, node, arithmetic)):
                kept.add(weight.codes.key)
    return kept


def _made_by(value: Value, *ops: str) -> Node | None:
    node = value.producer
    return node if node and node.op in ops and not (node.epilogue or node.dynamic_attrs) else None


def _traced(value: Value, *ops: str) -> tuple[Value, list[Node]]:
    """Where a chain of these ops starts, and the chain."""
    chain: list[Node] = []
    while node := _made_by(value, *ops):
        value, chain = node.inputs[0], [node, *chain]
    return value, chain


def _other(node: Node, value: Value) -> Value:
    return node.inputs[node.inputs[0] is value]


def _weight_scale(factor: Value, scale: Value) -> Weight | None:
    """The t for which `factor` is `scale * t`."""
    node = _made_by(factor, "multiply", "scale")
    if node is None or scale not in node.inputs:
        return None
    if node.op == "multiply":
        return _other(node, scale).weight
    attrs = attrs_of(node)
    return None if attrs["bias"] else ArrayWeight(np.array(attrs["scale"], np.float32))


def _bias(steps: Value, factor: Value) -> Weight | None:
    """The float bias that was rounded to `steps` of `factor`, in the shape of `steps`."""
    quotient = _made_by(_traced(steps, "reshape", "cast", "floor", "round", *_VIEWS)[0], "divide")
    if quotient is None or quotient.inputs[1] is not factor or not steps.is_static:
        return None
    bias = quotient.inputs[0]
    if bias.weight is None or bias.size != steps.size:
        return None
    return reshaped(bias.weight, steps.dims)


def _rewrite(graph: Graph, node: Node, arithmetic: str) -> NarrowWeight | None:
    codes, views = _traced(node.inputs[0], *_VIEWS)
    rounding, chooser = _made_by(codes, "quantize"), _made_by(node.inputs[2], "choose_quantization")
    if not (rounding and chooser) or rounding.inputs[1:] != chooser.outputs:
        return None
    x = rounding.inputs[0]
    if _traced(x, *_VIEWS)[0] is not _traced(chooser.inputs[0], *_VIEWS)[0]:
        return None
    # What lies between the product and its scales: views, casts, and a bias in whole steps.
    total, between = node.output, list[tuple[Node, Value]]()
    while True:
        if len(total.readers) != 1 or graph.is_output(total):
            return None
        (last,) = total.readers
        if not _made_by(last.outputs[0], "multiply", "add", "cast", *_VIEWS):
            return None
        if last.op == "multiply":
            break
        between.append((last, total))
        total = last.output
    factor = _other(last, total)
    weight = _narrow_weight(node, _weight_scale(factor, chooser.outputs[0]), arithmetic)
    biases = {op: _bias(_other(op, read), factor) for op, read in between if op.op == "add"}
    if weight is None or not all(biases.values()) or total.dtype != np.float32:
        return None

    def like(old: Node, *operands: Value, op: str | None = None) -> Value:
        op, attrs = op or old.op, {key: old.attrs[key] for key in old.attrs.keys() - {"dtype"}}
        return emit(graph, op, operands, attrs, name=old.name, before=last, scope=old.scope).output

    for view in views:
        x = like(view, x)
    y = like(node, x, graph.add_weight(node.inputs[1].name, weight), op=_PRODUCTS[node.op])
    for op, _ in between:
        if bias := biases.get(op):
            y = like(op, y, graph.add_weight(f"{op.name}.bias", bias))
        elif op.op != "cast":
            y = like(op, y)
    replace(graph, last, y)
    return weight


def _narrow_weight(node: Node, scale: Weight | None, arithmetic: str) -> NarrowWeight | None:
    _, codes, _, zero, *bias = (value.weight for value in node.inputs)
    if scale is None or codes is None or zero is None or bias:
        return None
    is_conv = node.op == "integer_conv2d"
    if scale.shape not in ((), (1,), () if is_conv else codes.shape[1:]):
        return None

    def along_filters(part: Weight) -> Weight:
        count = int(np.prod(part.shape))
        return reshaped(part, (count, 1, 1, 1) if is_conv else (1, count))

    has_zeros = not zero.available or zero.array().any()
    zeros = along_filters(zero) if has_zeros else None
    return NarrowWeight(codes, along_filters(scale), zeros, arithmetic=arithmetic)
