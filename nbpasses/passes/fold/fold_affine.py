"""Fold batch norms and other affine steps into the convolution or matmul before them.

(x @ W + b) * f + s  =  x @ (W * f) + (b * f + s)
"""

from dataclasses import dataclass
from typing import NamedTuple

from nbpasses.ir import Graph, Node, Value, Weight
from nbpasses.ops import attrs_of, emit
from nbpasses.passes.fold.affine import AFFINE_OPS, Affine, affine_of, combine, scaled
from nbpasses.rewrite import (
    GraphPatternDetector,
    Match,
    Pass,
    Record,
    precision_of,
    register_pass,
    take_over,
)

LINEAR_OPS = "(conv2d | conv2d_transpose | matmul)"


class Linear(NamedTuple):
    """A convolution or a matmul with constant weights.

    `channels` is the axis of its operand's and result's channels, from the end. `inputs` is the
    weight's axis for the operand's channels; the other of 0 and 1 is for the result's.
    """

    weight: Weight
    bias: Weight | None
    channels: int
    inputs: int
    groups: int

    @property
    def width(self) -> int:
        """The result's channels."""
        return self.weight.shape[0] if self.inputs else self.weight.shape[1] * self.groups


def linear_of(node: Node) -> Linear | None:
    weights = [value.weight for value in node.operands[1:] if value.weight is not None]
    if node.dynamic_attrs or len(weights) < len(node.operands) - 1:
        return None
    attrs = attrs_of(node)
    if node.op != "matmul":
        bias = weights[1] if len(weights) > 1 else None
        return Linear(weights[0], bias, -3, int(node.op == "conv2d"), attrs["groups"])
    if len(weights[0].shape) != 2:
        return None
    return Linear(weights[0], None, -1, int(attrs["transpose_y"]), 1)


def set_weights(graph: Graph, node: Node, x: Value, weight: Weight, bias: Weight | None) -> None:
    """Other nodes may read the old weights, so the node gets new values."""
    operands = [x, _value_for(graph, node, 1, weight, "weight")]
    if bias is not None:
        operands.append(_value_for(graph, node, 2, bias, "bias"))
    graph.set_inputs(node, operands)


def _value_for(graph: Graph, node: Node, index: int, weight: Weight, role: str) -> Value:
    if index < len(node.inputs) and node.inputs[index].weight is weight:
        return node.inputs[index]
    return graph.add_weight(f"{node.name}.{role}", weight)


def rename_product(graph: Graph, matmul: Node) -> None:
    """Its old name stands for the product with the old weights."""
    graph.rename(matmul.output, f"{matmul.name}.product")


def _is_step(node: Node) -> bool:
    # A matmul has no bias of its own: the add after it is its bias, and is fused later.
    return affine_of(node) is not None and not (node.op == "add" and _matmul_before(node))


def _matmul_before(node: Node) -> bool:
    return any(value.producer and value.producer.op == "matmul" for value in node.inputs)


_DIRECT = GraphPatternDetector(
    f"made = {LINEAR_OPS}(...); y = {AFFINE_OPS}(made, ...)",
    name="fold_affine",
    where_op={"made": linear_of, "y": _is_step},
)
_AFTER_BIAS = GraphPatternDetector(
    f"made = matmul(...); biased = add(made, _); y = {AFFINE_OPS}(biased, ...)",
    name="fold_affine",
    where_op={"made": linear_of, "biased": affine_of, "y": affine_of},
)


@register_pass
@dataclass(frozen=True)
class FoldAffinePass(Pass):
    """Fold batch norms, biases and scales into the convolution or matmul before them."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        _DIRECT.apply(graph, lambda match: _fold(match, record), record)
        _AFTER_BIAS.apply(graph, lambda match: _fold(match, record), record)


def _rounds_alike(linear: Linear, steps: list[Affine]) -> bool:
    """Kernels add a bias last, so it can take the place of one shift."""
    shifts = [linear.bias, *(step.shift for step in steps)]
    return all(step.scales_exactly for step in steps) and sum(map(bool, shifts)) <= 1


def _fold(match: Match, record: Record) -> str | None:
    graph, layer, root = match.graph, match.node("made"), match.root
    linear = linear_of(layer)
    steps: list[Affine] = [step for node in match.nodes[-2::-1] if (step := affine_of(node))]
    assert linear is not None
    if not all(step.follows(linear.channels) for step in steps):
        return f"its numbers do not lie along the channels of `{layer.name}`"
    if any(step.is_extreme for step in steps):
        return "its numbers are too large or too small to be folded"
    if not _rounds_alike(linear, steps) and (
        why := precision_of(graph, record).why_as_written(layer, root.output)
    ):
        return why
    weight, bias = linear.weight, linear.bias
    for step in steps:
        weight = scaled(weight, step.factor, 1 - linear.inputs, linear.groups)
        bias = combine(bias, step.factor, step.shift, linear.width)
    heir, takes_bias = layer, layer.op != "matmul"
    set_weights(graph, layer, layer.inputs[0], weight, bias if takes_bias else None)
    if bias is not None and not takes_bias:
        rename_product(graph, layer)
        operands = [layer.output, graph.add_weight(f"{layer.name}.bias", bias)]
        heir = emit(graph, "add", operands, name=f"{layer.name}.add", before=root)
    take_over(graph, heir, root)
    record.did(layer, f"took in `{root.name}` ({root.op})", f"{layer.op}+{root.op}")
    return None
