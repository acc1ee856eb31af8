"""Fold affine steps into the convolution or matmul after them.

(x * f + s) @ W + b  =  x @ (f * W) + (s @ W + b)

A convolution pads with zeros, not with `s`, so a shift can only go into one that does not pad.
And where `x` is close to `-s`, the two sums on the right cancel, and leave only their rounding.
"""

from dataclasses import dataclass

import numpy as np

from nbpasses.analysis.precision import Precision
from nbpasses.ir import Graph, Node, Weight
from nbpasses.kernels.kinds.narrow.form import stays_narrow
from nbpasses.ops import attrs_of
from nbpasses.passes.fold.affine import AFFINE_OPS, Affine, affine_of, combine, response, scaled
from nbpasses.passes.fold.fold_affine import (
    LINEAR_OPS,
    Linear,
    linear_of,
    rename_product,
    set_weights,
)
from nbpasses.rewrite import (
    GraphPatternDetector,
    Match,
    Pass,
    Record,
    other_use,
    precision_of,
    register_pass,
    remove_unused,
)
from nbpasses.tuning.numbers import MAX_SHIFT_TO_BIAS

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
    graph, layer = match.graph, match.root
    if why := _fold(graph, match.node("stepped"), layer, record):
        return why
    while (node := layer.inputs[0].producer) and not other_use(graph, layer.inputs[0], layer):
        if affine_of(node) is None:
            break
        if why := _fold(graph, node, layer, record):
            record.refused(layer, why)
            break
    return None


def _fold(graph: Graph, node: Node, layer: Node, record: Record) -> str | None:
    step, linear = affine_of(node), linear_of(layer)
    assert step and linear
    if why := _obstacle(graph, step, layer, linear):
        return f"`{node.name}` {why}"
    if why := _lost_digits(graph, step, layer, linear, precision_of(graph, record)):
        return why
    bias = linear.bias
    if step.shift is not None:
        extra = response(linear.weight, step.shift, linear.inputs, linear.groups)
        if adder := _bias_adder(graph, layer):
            total = combine(extra, None, adder[1].shift, linear.width)
            assert total is not None
            graph.set_inputs(
                adder[0], [layer.output, graph.add_weight(f"{layer.name}.bias", total)]
            )
            rename_product(graph, layer)
        else:
            bias = combine(extra, None, bias, linear.width)
    weight = scaled(linear.weight, step.factor, linear.inputs, linear.groups)
    set_weights(graph, layer, step.source, weight, bias)
    remove_unused(graph, node.outputs)
    record.did(layer, f"took in `{node.name}` ({node.op})", f"{node.op}+{layer.op}")
    return None


def _obstacle(graph: Graph, step: Affine, layer: Node, linear: Linear) -> str | None:
    attrs = attrs_of(layer)
    if not step.follows(-2 if attrs.get("transpose_x") else linear.channels):
        return "has numbers that do not lie along the channels"
    if step.is_extreme:
        return "has numbers that are too large or too small to be folded"
    if stays_narrow(layer) and (step.shift or (step.factor and step.axis is not None)):
        return "would widen a narrow weight, or change what is rounded for it"
    if step.shift is None:
        return None
    if layer.op == "matmul":
        return None if _bias_adder(graph, layer) else "shifts, and the matmul has no bias"
    if layer.op == "conv2d_transpose":
        return "shifts, and each position of the result would need its own bias"
    pointwise = linear.weight.shape[2:] == (1, 1)
    if any(attrs["padding"]) or (attrs["auto_pad"] and not pointwise):
        return "shifts, and the zeros of the padding would be shifted too"
    return None


def _lost_digits(
    graph: Graph, step: Affine, layer: Node, linear: Linear, precision: Precision
) -> str | None:
    if step.shift is None and step.scales_exactly:
        return None
    if why := precision.why_as_written(layer):
        return why
    if step.shift is None:
        return None
    if why := precision.why_exact(layer.inputs[0]):
        return why
    adder = _bias_adder(graph, layer)
    bias = adder[1].shift if adder else linear.bias
    if precision.is_approximate(step.source) or _is_dwarfed(step.shift, linear, bias):
        return None
    return f"the shift could cancel the digits of `{step.source.name}`"


def _is_dwarfed(shift: Weight, linear: Linear, bias: Weight | None) -> bool:
    """Whether the bias already rounds the result about as much as the shift's terms would."""
    terms = scaled(linear.weight, shift, linear.inputs, linear.groups)
    if not terms.available or (bias and not bias.available):
        return True
    if bias is None:
        return False
    per_filter = np.square(terms.array(), dtype=float).sum() / linear.width
    return bool(per_filter <= MAX_SHIFT_TO_BIAS**2 * np.square(bias.array(), dtype=float).mean())


def _bias_adder(graph: Graph, layer: Node) -> tuple[Node, Affine] | None:
    """The `add` that is a matmul's bias."""
    adder = next(iter(layer.output.readers), None)
    if layer.op != "matmul" or adder is None or adder.op != "add":
        return None
    step = affine_of(adder)
    if step is None or not step.follows(-1) or other_use(graph, layer.output, adder):
        return None
    return adder, step
