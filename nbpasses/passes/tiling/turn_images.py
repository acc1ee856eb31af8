"""Swap the height and width of wide images: `conv(x, w) = conv(x.T, w.T).T`.

Bands go down the height, and a ring keeps a few whole rows. On a line of text or a spectrogram,
those few are most of the image. Turned, the image has many short rows. A clip of a few frames is
the same, with time as its height.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.narrow import reshaped, transposed
from nbpasses.ir.sizes import typical_sizes
from nbpasses.ops import attrs_of, emit, is_elementwise, op_of
from nbpasses.ops.registry import is_builtin
from nbpasses.rewrite import Pass, Record, opaque_use, register_pass, remove_unused
from nbpasses.tuning.kernels import FEW_PARTS
from nbpasses.tuning.passes import (
    MAX_TURNING_DRAWBACK,
    MIN_TURNED_ASPECT,
)

_CONVOLUTIONS = ("conv2d", "integer_conv2d", "conv2d_transpose", "conv_nd", "conv_nd_transpose")
# The tuples among these ops' attributes have an entry, or two, for each of the last axes.
_WINDOWED = (*_CONVOLUTIONS, "pool2d", "pool_nd", "adaptive_pool2d", "interpolate")
_ALONG_CHANNELS = ("concat", "split")
# By a value and the rank of its readers, to which it is broadcast.
_Twins = dict[tuple[Value, int], Value]
Entry = TypeVar("Entry")


@register_pass
@dataclass(frozen=True)
class TurnImagesPass(Pass):
    """Run a wide image's layers on its transpose, so that bands go along its longer side.

    An image is wide if its width is at least `aspect` times its height.
    """

    aspect: float = MIN_TURNED_ASPECT

    def run(self, graph: Graph, record: Record) -> None:
        nodes = self._wide_layers(graph)
        if nodes and (why := _drawback(nodes)):
            record.refused(nodes[0], why)
            return
        twins: _Twins = {}
        for node in nodes:
            _turn(graph, node, twins)
            record.did(node, "runs with its height and width swapped")
        remove_unused(graph, (value for value, _ in twins))

    def _wide_layers(self, graph: Graph) -> list[Node]:
        """The convolutions of wide images, and what can follow them turned."""
        nodes: dict[Node | None, None] = {}
        for node in graph.nodes:
            follows = nodes and any(value.producer in nodes for value in _images_of(node))
            if (follows or self._starts(node)) and _can_turn(node):
                nodes[node] = None
        return [node for node in nodes if node]

    @typical_sizes()
    def _starts(self, node: Node) -> bool:
        if node.op not in _CONVOLUTIONS or not node.inputs[0].is_static:
            return False
        height, width, *_ = (*node.inputs[0].dims[2:], 1)
        return width >= self.aspect * height


def _images_of(node: Node) -> Sequence[Value]:
    """Its inputs, less gates and the like, which are too small to decide which way it runs."""
    if not is_elementwise(node):
        return node.inputs[:1] if node.op in _WINDOWED else node.inputs
    return [value for value in node.inputs if value.shape == node.output.shape]


@typical_sizes()
def _drawback(nodes: list[Node]) -> str | None:
    values, inside = [value for node in nodes for value in node.outputs], set(nodes)
    images = (value for value in values if len(value.dims) == 4)
    # One column is a signal, which has a fast path of its own.
    slowed = sum(image.size for image in images if 1 < image.dims[2] < FEW_PARTS)
    if slowed > MAX_TURNING_DRAWBACK * sum(value.size for value in values):
        return "turned, its images would have 2 or 3 columns, which is slow"
    largest = max(value.size for value in values)
    for value in values:
        if value.size > MAX_TURNING_DRAWBACK * largest and not inside.issuperset(value.readers):
            return f"`{value.name}` is large, and would have to be whole to be turned back"
    return None


def _can_turn(node: Node) -> bool:
    op = op_of(node)
    if op is None or not is_builtin(op) or node.dynamic_attrs or opaque_use(*node.outputs):
        return False
    if not all(value.is_static for value in node.inputs + node.outputs):
        return False
    rank = len(node.output.dims)
    if rank not in (4, 5) or any(len(value.dims) != rank for value in node.outputs):
        return False
    if node.op in _ALONG_CHANNELS:
        return bool(attrs_of(node)["axis"] % rank == 1)
    if node.op == "interpolate":
        return len(node.attrs.get("size") or node.attrs["scale"]) >= rank - 2
    if node.op == "pool_nd":  # The positions that it finds would be those in the turned image.
        return bool(attrs_of(node)["mode"] != "argmax")
    return node.op in (*_WINDOWED, "batch_norm") or is_elementwise(node)


def _turn(graph: Graph, node: Node, twins: _Twins) -> None:
    """Its results keep their names and numbers, as transposes of what the node now makes."""
    images = 2 if node.op in _CONVOLUTIONS else 1 if node.op == "batch_norm" else len(node.inputs)
    vectors, rank = range(images, len(node.operands)), len(node.output.dims)
    inputs = [
        value if index in vectors else _twin(graph, value, node, twins)
        for index, value in enumerate(node.inputs)
    ]
    graph.set_inputs(node, inputs)
    for name, given in node.attrs.items():
        if node.op in _WINDOWED and isinstance(given, tuple):
            sides = (given[: rank - 2], given[rank - 2 :]) if name == "padding" else (given,)
            node.attrs[name] = sum((_swapped(side, len(side) + 2 - rank) for side in sides), ())
    following, attrs = graph.after(node), {"perm": _swapped(range(rank), 2)}
    for value in (result for result in node.outputs if result.dims[2:4] != (1, 1)):
        twin = graph.new_value(f"{value.name}.turned", value.dtype, _swapped(value.dims, 2))
        twins[value, rank], twin.producer = twin, node
        back = Node("transpose", f"{node.name}.back", [twin], attrs, scope=node.scope)
        graph.insert(back, [value], following)
    node.outputs = tuple(twins.get((value, rank), value) for value in node.outputs)


def _swapped(entries: Sequence[Entry], first: int) -> tuple[Entry, ...]:
    return (*entries[:first], entries[first + 1], entries[first], *entries[first + 2 :])


def _twin(graph: Graph, value: Value, reader: Node, twins: _Twins) -> Value:
    rank = len(reader.output.dims)
    upright = (1,) * (rank - len(value.dims)) + value.dims
    if upright[2:4] == (1, 1):
        return value
    if (value, rank) not in twins:
        name = f"{value.name}.turned"
        if value.weight is not None:
            weight = transposed(reshaped(value.weight, upright), _swapped(range(rank), 2))
            twins[value, rank] = graph.add_weight(name, weight)
        else:
            image, attrs = value, {"perm": _swapped(range(rank), 2)}
            if value.dims != upright:
                image = emit(graph, "reshape", [value], {"shape": upright}, before=reader).output
            turned = emit(graph, "transpose", [image], attrs, name=name, before=reader)
            twins[value, rank] = turned.output
    return twins[value, rank]
