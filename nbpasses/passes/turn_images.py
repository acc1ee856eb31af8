"""Swap the height and width of wide images: `conv(x, w) = conv(x.T, w.T).T`.

Bands go down the height, and a ring keeps a few whole rows. On a line of text or a spectrogram,
those few are most of the image. Turned, the image has many short rows.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbpasses.ir import Array, DerivedWeight, Graph, Node, Value
from nbpasses.ops import attrs_of, emit, is_elementwise, op_of
from nbpasses.ops.registry import is_builtin
from nbpasses.rewrite import Pass, Record, opaque_use, register_pass, remove_unused

_TURN = (0, 1, 3, 2)
_CONVOLUTIONS = ("conv2d", "conv2d_transpose")
# The attributes of these ops hold pairs of a height and a width.
_WINDOWED = (*_CONVOLUTIONS, "pool2d", "adaptive_pool2d", "interpolate")
_ALONG_CHANNELS = ("concat", "split")
# One column is a signal, for which the kernels have a walk of their own.
_SLOW_HEIGHTS = (2, 3)


@register_pass
@dataclass(frozen=True)
class TurnImagesPass(Pass):
    """Run a wide image's layers on its transpose, so that bands go along its longer side.

    An image is wide if its width is at least `aspect` times its height.
    """

    aspect: float = 3.0

    def run(self, graph: Graph, record: Record) -> None:
        nodes = self._wide_layers(graph)
        if nodes and (why := _drawback(nodes)):
            record.refused(nodes[0], why)
            return
        twins: dict[Value, Value] = {}
        for node in nodes:
            _turn(graph, node, twins)
            record.did(node, "runs with its height and width swapped")
        remove_unused(graph, twins)

    def _wide_layers(self, graph: Graph) -> list[Node]:
        """The convolutions of wide images, and what can follow them turned."""
        nodes: dict[Node | None, None] = {}
        for node in graph.nodes:
            follows = nodes and any(value.producer in nodes for value in node.inputs)
            if (follows or self._starts(node)) and _can_turn(node):
                nodes[node] = None
        return [node for node in nodes if node]

    def _starts(self, node: Node) -> bool:
        if node.op not in _CONVOLUTIONS or not node.inputs[0].is_static:
            return False
        height, width = node.inputs[0].dims[2:]
        return width >= self.aspect * height


def _drawback(nodes: list[Node]) -> str | None:
    values, inside = [value for node in nodes for value in node.outputs], set(nodes)
    slowed = sum(value.size for value in values if value.dims[2] in _SLOW_HEIGHTS)
    if 3 * slowed > sum(value.size for value in values):
        return "turned, its images would have 2 or 3 columns, which is slow"
    largest = max(value.size for value in values)
    for value in values:
        if 4 * value.size > largest and not inside.issuperset(value.readers):
            return f"`{value.name}` is large, and would have to be whole to be turned back"
    return None


def _can_turn(node: Node) -> bool:
    op = op_of(node)
    if op is None or not is_builtin(op) or node.late or opaque_use(*node.outputs):
        return False
    if not all(value.is_static for value in node.inputs + node.outputs):
        return False
    if any(len(value.dims) != 4 for value in node.outputs):
        return False
    if node.op in _ALONG_CHANNELS:
        return bool(attrs_of(node)["axis"] % 4 == 1)
    if node.op == "interpolate":
        return len(node.attrs.get("size") or node.attrs["scale"]) >= 2
    return node.op in (*_WINDOWED, "batch_norm") or is_elementwise(node)


def _turn(graph: Graph, node: Node, twins: dict[Value, Value]) -> None:
    """Its results keep their names and numbers, as transposes of what the node now makes."""
    images = 2 if node.op in _CONVOLUTIONS else 1 if node.op == "batch_norm" else len(node.inputs)
    vectors = range(images, len(node.operands))
    inputs = [
        value if index in vectors else _twin(graph, value, node, twins)
        for index, value in enumerate(node.inputs)
    ]
    graph.set_inputs(node, inputs)
    if node.op in _WINDOWED:
        node.attrs = {name: _swapped(name, given) for name, given in node.attrs.items()}
    results, following = [value for value in node.outputs if _has_extent(value)], graph.after(node)
    for value in results:
        twin = twins[value] = graph.new_value(f"{value.name}.turned", value.dtype, _shape(value))
        twin.producer = node
        back = Node("transpose", f"{node.name}.back", [twin], {"perm": _TURN}, scope=node.scope)
        graph.insert(back, [value], following)
    node.outputs = tuple(twins.get(value, value) for value in node.outputs)


def _has_extent(value: Value) -> bool:
    return any(size != 1 for size in value.dims[-2:])


def _shape(value: Value) -> tuple[int, ...]:
    *outer, height, width = (1,) * (4 - len(value.dims)) + value.dims
    return (*outer, width, height)


def _swapped(name: str, given: Any) -> Any:
    if name == "padding":
        return tuple(given[index] for index in (1, 0, 3, 2))
    return (*given[:-2], given[-1], given[-2]) if isinstance(given, tuple) else given


def _twin(graph: Graph, value: Value, reader: Node, twins: dict[Value, Value]) -> Value:
    if not _has_extent(value):
        return value
    if value not in twins:
        name, shape = f"{value.name}.turned", _shape(value)
        if value.weight is not None:
            weight = DerivedWeight(value.dtype, shape, _transposed, value.weight)
            twins[value] = graph.add_weight(name, weight)
        else:
            image = value
            if len(value.dims) < 4:
                upright = {"shape": tuple(shape[axis] for axis in _TURN)}
                image = emit(graph, "reshape", [value], upright, before=reader).output
            turned = emit(graph, "transpose", [image], {"perm": _TURN}, name=name, before=reader)
            twins[value] = turned.output
    return twins[value]


def _transposed(array: Array) -> Array:
    return np.atleast_2d(array).swapaxes(-1, -2)
