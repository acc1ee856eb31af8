"""Fold affine steps into the convolution or matmul after them.

(x * f + s) @ W + b  =  x @ (f * W) + (s @ W + b)

A convolution pads with zeros, not with `s`, so a shift can only go into one that does not pad.
"""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node
from nbpasses.ops import attrs_of
from nbpasses.passes.affine import AFFINE_OPS, Affine, affine_of, combine, response, scaled
from nbpasses.passes.fold_affine import LINEAR_OPS, Linear, linear_of, rename_product, set_weights
from nbpasses.rewrite import (
    GraphPatternDetector,
    Match,
    Pass,
    Record,
    other_use,
    register_pass,
    remove_unused,
)

_PATTERN = GraphPatternDetector(
    f"stepped = {AFFINE_OPS}(...); y = {LINEAR_OPS}(stepped, ...)",
    name="fold_affine_forward",
    where_op={"stepped": affine_of, "y": linear_of},
)


@register_pass
@dataclass(frozen=True)
class FoldAffineForwardPass(Pass):
    """Fold scales, shifts and batch norms into the convolution or matmul after them."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        _PATTERN.apply(graph, lambda match: _fold_chain(match, record), record)


def _fold_chain(match: Match, record: Record) -> str | None:
    graph, host = match.graph, match.root
    if why := _fold(graph, match.node("stepped"), host, record):
        return why
    while (node := host.inputs[0].producer) and not other_use(graph, host.inputs[0], host):
        if _fold(graph, node, host, record):
            break
    return None


def _fold(graph: Graph, node: Node, host: Node, record: Record) -> str | None:
    step, linear = affine_of(node), linear_of(host)
    if step is None or linear is None:
        return f"`{node.name}` is not an affine step"
    if why := _obstacle(graph, step, host, linear):
        return f"`{node.name}` {why}"
    bias = linear.bias
    if step.shift is not None:
        extra = response(linear.weight, step.shift, linear.inputs, linear.groups)
        if adder := _bias_adder(graph, host):
            total = combine(extra, None, adder[1].shift, linear.width)
            assert total is not None
            graph.set_inputs(adder[0], [host.output, graph.add_weight(f"{host.name}.bias", total)])
            rename_product(graph, host)
        else:
            bias = combine(extra, None, bias, linear.width)
    weight = scaled(linear.weight, step.factor, linear.inputs, linear.groups)
    set_weights(graph, host, step.source, weight, bias)
    remove_unused(graph, node.outputs)
    record.did(host, f"took in `{node.name}` ({node.op})", f"{node.op}+{host.op}")
    return None


def _obstacle(graph: Graph, step: Affine, host: Node, linear: Linear) -> str | None:
    attrs = attrs_of(host)
    if not step.follows(-2 if attrs.get("transpose_x") else linear.channels):
        return "has numbers that do not lie along the channels"
    if step.shift is None:
        return None
    if host.op == "matmul":
        return None if _bias_adder(graph, host) else "shifts, and the matmul has no bias"
    if host.op == "conv2d_transpose":
        return "shifts, and each position of the result would need its own bias"
    pointwise = linear.weight.shape[2:] == (1, 1)
    if any(attrs["padding"]) or (attrs["auto_pad"] and not pointwise):
        return "shifts, and the zeros of the padding would be shifted too"
    return None


def _bias_adder(graph: Graph, host: Node) -> tuple[Node, Affine] | None:
    """The `add` that is a matmul's bias."""
    adder = next(iter(host.output.readers), None)
    if host.op != "matmul" or adder is None or adder.op != "add":
        return None
    step = affine_of(adder)
    if step is None or not step.follows(-1) or other_use(graph, host.output, adder):
        return None
    return adder, step
