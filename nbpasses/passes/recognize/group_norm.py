"""Group and instance norms as two pools and an affine step.

Files spell them `reshape(x, [N, groups, -1])`, a layer norm and a reshape back, which needs all of
`x` twice over in channels-first order. But a group's mean is the mean of its channels' means:

    mean = per_group(pool(x)); variance = per_group(pool((x - mean)^2))
    y = (x - mean) / sqrt(variance + epsilon)

Each of these runs on channels-last rows as they go by.
"""

from dataclasses import dataclass
from typing import Any

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import OPS, attrs_of, emit, is_elementwise
from nbpasses.rewrite import NodePass, Record, register_pass, replace


@register_pass
@dataclass(frozen=True)
class GroupNormPass(NodePass):
    """Compute the group and instance norms of images with pools, which need no change of layout."""

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        x = _image_of(node)
        if x is None:
            return
        tail = _steps_until_reshaped(graph, node, x)
        if not tail:
            record.refused(node, f"its result is not reshaped back to the shape of `{x.name}`")
            return
        (items, channels, *_), groups = x.dims, node.output.dims[1]

        def op(name: str, *operands: Value, **attrs: Any) -> Value:
            label = f"{node.name}.{name}"
            return emit(
                graph, name, operands, attrs, name=label, before=tail[-1], source=node.source
            ).output

        def per_channel(value: Value) -> Value:
            if value.size == 1:
                return op("reshape", value, shape=())
            rows = op("reshape", value, shape=(-1, groups, 1))
            spread = op("expand", rows, shape=(1, groups, channels // groups))
            return op("reshape", spread, shape=(-1, channels, 1, 1))

        def group_mean(value: Value) -> Value:
            pooled = op("adaptive_pool2d", value)
            if groups == channels:
                return pooled
            grouped = op("reshape", pooled, shape=(items, groups, -1))
            return per_channel(op("mean", grouped, axes=(2,)))

        mean = group_mean(x)
        variance = group_mean(op("square", op("subtract", x, mean)))
        spread = op("sqrt", op("scale", variance, bias=attrs_of(node)["epsilon"]))
        y = op("multiply", op("add", x, op("scale", mean, scale=-1.0)), op("reciprocal", spread))
        flat = node.output
        for step in tail[:-1]:
            y = op(
                step.op,
                *(y if operand is flat else per_channel(operand) for operand in step.inputs),
                **step.attrs,
            )
            flat = step.output
        record.did(node, f"normalises `{x.name}` in {groups} groups, from pools")
        replace(graph, tail[-1], y)


def _image_of(node: Node) -> Value | None:
    """The image that the node normalises, seen as [items, groups, the rest]."""
    if node.op != "layer_norm" or len(node.inputs) > 1 or not node.output.is_static:
        return None
    flatten, shape = node.inputs[0].producer, node.output.dims
    if (
        flatten is None
        or not _reshapes(flatten)
        or len(shape) != 3
        or attrs_of(node)["axis"] % 3 != 2
    ):
        return None
    x = flatten.inputs[0]
    is_image = x.is_static and len(x.dims) == 4 and x.size > 0 and x.dtype == "float32"
    return x if is_image and x.dims[0] == shape[0] and x.dims[1] % shape[1] == 0 else None


def _reshapes(node: Node) -> bool:
    return node.op in OPS and OPS[node.op].reshapes


def _steps_until_reshaped(graph: Graph, node: Node, x: Value) -> list[Node]:
    """Element-wise ops with one number for each group, and last the reshape back; or nothing."""
    steps, value = [], node.output
    while len(value.readers) == 1 and not graph.is_output(value):
        steps.append(reader := next(iter(value.readers)))
        if _reshapes(reader) and reader.output.shape == x.shape:
            return steps
        others = [operand for operand in reader.inputs if operand is not value]
        per_group = all(
            other.shape in ((), (1,), (value.dims[1], 1), (1, value.dims[1], 1)) for other in others
        )
        if not is_elementwise(reader) or reader.dynamic_attrs or reader.epilogue or not per_group:
            break
        value = reader.output
    return []
