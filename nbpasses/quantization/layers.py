"""The ops that hold a graph's weights, and how a narrow weight takes the place of one."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from nbpasses.ir import Array, ArrayWeight, DerivedWeight, Graph, Node, Value, Weight
from nbpasses.ir.narrow import FLOAT_CODES, NarrowWeight
from nbpasses.kernels.kinds.narrow.form import why_wide
from nbpasses.ops import attrs_of, emit, op_of
from nbpasses.ops.registry import is_builtin
from nbpasses.quantization.formats import Format
from nbpasses.quantization.rounding import rounded_weights

_PRODUCTS = ("conv2d", "matmul")
_WITHOUT_NARROW_KERNELS = (
    *("conv2d_transpose", "conv_nd", "conv_nd_transpose", "einsum"),
    *("gru", "lstm", "simple_rnn"),
)


class Narrowed(NamedTuple):
    """A layer's weight in one format, and what its input's channels are first multiplied by."""

    format: Format
    weight: NarrowWeight
    factors: Array | None = None


@dataclass(frozen=True, eq=False)
class Layer:
    node: Node
    #: Its place among `all_nodes`, which is the same in a copy of the graph.
    place: int
    #: Which of the node's inputs is the weight.
    operand: int
    #: A branch or a loop body that it or a sharer is in, or None.
    region: Graph | None
    #: Later nodes that use its weight in the same way. They get the same narrow one.
    sharers: tuple["Layer", ...] = ()

    @property
    def uses(self) -> tuple["Layer", ...]:
        return (self, *self.sharers)

    @property
    def is_table(self) -> bool:
        return self.node.op == "gather"

    @property
    def source(self) -> Value:
        """What it multiplies, or the indices of a table."""
        return self.node.inputs[int(self.operand == 0)]

    @property
    def weight(self) -> Weight:
        weight = self.node.inputs[self.operand].weight
        assert weight is not None
        return weight

    @property
    def _depth_axis(self) -> int:
        return int(self.node.op != "matmul" or attrs_of(self.node)["transpose_y"])

    @property
    def filter_count(self) -> int:
        return self.weight.shape[1 - self._depth_axis]

    @property
    def depth(self) -> int:
        """The weights of one filter."""
        return math.prod(self.weight.shape) // self.filter_count

    def filters(self, weight: Weight | None = None) -> Array:
        """Its weight, or another in its place, as [filters or rows, channels, taps]."""
        array = (weight or self.weight).array()
        array = array if self._depth_axis else array.T
        return np.ascontiguousarray(array).reshape(*array.shape[:2], -1)

    def _as_stored(self, array: Array) -> Weight:
        """The inverse of `filters`, for codes and for scales."""
        taps = [size if array.shape[2] > 1 else 1 for size in self.weight.shape[2:]]
        array = array.reshape(*array.shape[:2], *taps)
        return ArrayWeight(array if self._depth_axis else array.T)

    def narrowed(self, format: Format, filters: Array, rows: Array | None = None) -> NarrowWeight:
        """`rows` are samples of its input, to which integer codes are fitted."""
        six_bits = format.codes == "int6"
        dtype = np.dtype("int8" if six_bits else getattr(ml_dtypes, format.codes, format.codes))
        if format.codes in FLOAT_CODES:
            return NarrowWeight(DerivedWeight(dtype, self.weight.shape, np.asarray, self.weight))
        codes, scales = rounded_weights(filters, format.codes, format.block, rows)
        parts = map(self._as_stored, (codes.astype(dtype), scales))
        return NarrowWeight(*parts, axis=self._depth_axis, block=format.block, six_bits=six_bits)

    def obstacle(self) -> str | None:
        """Why no format suits it, whatever the error."""
        node = self.node
        if node.op in _WITHOUT_NARROW_KERNELS:
            return f"{node.op} has no kernel for narrow weights"
        if self.is_table:
            takes_rows = len(self.weight.shape) == 2 and attrs_of(node)["axis"] % 2 == 0
            return None if takes_rows else "it does not take rows of a matrix"
        if self.operand == 0 or node.dynamic_attrs:
            return "it is not the product of rows with one matrix"
        halves = DerivedWeight(np.dtype(np.float16), self.weight.shape, np.asarray, self.weight)
        weight = Value("weight", self.weight.dtype, self.weight.shape, NarrowWeight(halves))
        return why_wide(Node(node.op, node.name, [self.source, weight], node.attrs))


def with_arithmetic(weight: NarrowWeight, format: Format) -> NarrowWeight:
    return weight.replace(arithmetic=format.arithmetic, row_block=format.row_block)


def can_hold(format: Format, filters: Array) -> bool:
    dtype = format.codes if format.codes in FLOAT_CODES else "float32"
    with np.errstate(over="ignore"):
        return bool(np.isfinite(np.abs(filters).max().astype(dtype)))


def stored_bytes(weight: Weight) -> int:
    return weight.stored_bytes if isinstance(weight, NarrowWeight) else weight.nbytes


def all_nodes(graph: Graph) -> list[tuple[Graph, Node]]:
    return [(block, node) for block in graph.walk() for node in block.nodes]


def layers_of(graph: Graph) -> list[Layer]:
    by_weight: dict[Hashable, list[Layer]] = {}
    for place, (block, node) in enumerate(all_nodes(graph)):
        op = op_of(node)
        if node.op in (*_PRODUCTS, *_WITHOUT_NARROW_KERNELS, "gather") and op and is_builtin(op):
            held = [index for index, value in enumerate(node.inputs[:2]) if _is_matrix(value)]
            if held:
                use = Layer(node, place, held[-1], None if block is graph else block)
                key = use.weight.key, node.op, use._depth_axis, use.obstacle()
                by_weight.setdefault(key, []).append(use)
    return list(map(_as_one, by_weight.values()))


def _as_one(uses: list[Layer]) -> Layer:
    region = next((use.region for use in uses if use.region), None)
    return replace(uses[0], sharers=tuple(uses[1:]), region=region)


def _is_matrix(value: Value) -> bool:
    is_weight = value.weight is not None and value.dtype == np.float32
    return is_weight and len(value.dims) > 1 and value.size > 0


def with_narrow_layers(graph: Graph, chosen: Mapping[Layer, Narrowed]) -> Graph:
    """A copy. Layers that scale one value by the same factors share the multiplication."""
    graph = graph.copy()
    nodes, equalized = all_nodes(graph), dict[tuple[Value, int], Value]()
    uses = {use: narrowed for layer, narrowed in chosen.items() for use in layer.uses}
    for layer in sorted(uses, key=lambda use: use.place):
        (block, node), (_, weight, factors) = nodes[layer.place], uses[layer]
        inputs = list(node.inputs)
        inputs[layer.operand] = block.add_weight(inputs[layer.operand].name, weight)
        if factors is not None:
            if (key := (inputs[0], id(factors))) not in equalized:
                name, spread = f"{node.name}.equalise", [1, 1] * (node.op == "conv2d")
                operands = [inputs[0], block.add_weight(name, factors.reshape(-1, *spread))]
                equalized[key] = emit(block, "multiply", operands, name=name, before=node).output
            inputs[0] = equalized[key]
        block.set_inputs(node, inputs)
    return graph
