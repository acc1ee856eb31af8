"""Quantised networks: make their products of integers. `byte_tensors` rewrites the rest.

product(dequantize(x, s, a), dequantize(w, t, b))  =  integer_product(x, w, a, b) * (s t)
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbpasses.ir import DerivedWeight, Graph, Node, Value
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.quantization import BYTES, INTEGER_PRODUCTS
from nbpasses.passes.cleanup.byte_tensors import VIEWS, ByteRewriter, is_constant, is_plain
from nbpasses.passes.cleanup.identity import IdentityPass
from nbpasses.rewrite import Pass, Record, register_pass, remove_unused, replace, take_over

# With more products than this, a sum of bytes could overflow 32 bits.
_DEEPEST = 2**31 // 255**2


class _Quantized(NamedTuple):
    """A float value, as `views` of dequantised integers."""

    integers: Value
    scale: Value
    zero: Value
    views: list[Node]


@register_pass
@dataclass(frozen=True)
class QuantizationPass(Pass):
    """Multiply the bytes of a quantised network as integers, and keep its tensors as bytes."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        nodes = graph.nodes
        if not any(node.op in ("quantize", "dequantize", *INTEGER_PRODUCTS) for node in nodes):
            return
        rewriter = _Rewriter(graph, record)
        rounds = (
            {"assign": lambda node: IdentityPass().run_node(node, graph, record)},
            {"conv2d": rewriter.of_codes, "matmul": rewriter.of_codes},
            {"maximum": rewriter.bound, "minimum": rewriter.bound},
            {"conv2d": rewriter.product, "matmul": rewriter.product, "pool2d": rewriter.pool},
            dict.fromkeys(INTEGER_PRODUCTS, rewriter.unsigned) | {"cast": rewriter.cast},
            {"quantize": rewriter.unsigned_between},
            dict.fromkeys(INTEGER_PRODUCTS, rewriter.rescaling),
            {"quantize": rewriter.move},
            {
                name: rewriter.tabulate
                for name, op in OPS.items()
                if op.elementwise and not op.random
            },
            {"quantize": rewriter.rounding},
            {"dequantize": rewriter.loading},
        )
        for rules in rounds:
            for node in graph.nodes:
                if node.op in rules and node in graph and is_plain(node, node.op):
                    rules[node.op](node)


def _quantized(value: Value) -> _Quantized | None:
    views: list[Node] = []
    while (node := value.producer) and is_plain(node, *VIEWS):
        views.insert(0, node)
        value = node.inputs[0]
    if node is None or not is_plain(node, "dequantize"):
        return None
    found = _Quantized(node.inputs[0], node.inputs[1], node.inputs[2], views)
    return found if found.integers.dtype == found.zero.dtype in BYTES else None


def _along_filters(w: _Quantized, axis: int) -> bool:
    """Whether the scale and zero point vary only along this axis of the weight as it is read."""
    order: list[int | None] = list(range(-len(w.integers.dims), 0))
    for view in w.views:
        attrs, rank = attrs_of(view), len(view.output.dims)
        order = [order[index] for index in attrs.get("perm", range(len(order)))]
        for added in sorted(axis % rank for axis in attrs.get("axes", ())):
            order.insert(added, None)
    return all(
        size == 1 or index == order[axis]
        for value in (w.scale, w.zero)
        for index, size in enumerate(value.dims, -len(value.dims))
    )


class _Rewriter(ByteRewriter):
    def __init__(self, graph: Graph, record: Record) -> None:
        super().__init__(graph, record)
        self._twins: dict[Value, Value] = {}

    def _viewed(self, before: Node, found: _Quantized) -> Value:
        value = found.integers
        for view in found.views:
            value = self._emit(before, view.op, value, **view.attrs | view.dynamic_values)
        return value

    def of_codes(self, node: Node) -> None:
        """Older Paddle programs multiply the codes themselves, which they hold in floats."""
        (x, w, *others), cast = node.inputs, node.inputs[0].producer
        if not (cast and is_plain(cast, "cast") and is_plain(cast.inputs[0].producer, "quantize")):
            return
        if x.dtype != np.float32 or w.weight is None or not w.weight.available:
            return
        if not np.array_equal(numbers := w.weight.array(), numbers.round().clip(-128, 127)):
            return
        weight = DerivedWeight(np.dtype(np.int8), w.dims, np.asarray, w.weight)
        operands = [
            self._emit(node, "dequantize", codes, np.float32(1), np.zeros((), codes.dtype))
            for codes in (cast.inputs[0], self.graph.add_weight(w.name, weight))
        ]
        self.graph.set_inputs(node, [*operands, *others])
        remove_unused(self.graph, [x])
        self.record.did(node, "reads codes")

    def product(self, node: Node) -> None:
        (x, w), attrs = map(_quantized, node.inputs[:2]), dict(node.attrs)
        if x is None or w is None or node.dynamic_attrs or not is_constant(*w[:3]):
            return
        is_conv, flipped = node.op == "conv2d", attrs.pop("transpose_y", False)
        weight_shape = node.inputs[1].dims
        if attrs.pop("transpose_x", False) or len(weight_shape) != (4 if is_conv else 2):
            self.record.refused(node, "it is not the product of rows with one matrix")
        elif x.scale.shape != () or x.zero.shape != ():
            self.record.refused(node, f"`{x.integers.name}` has more than one scale")
        elif w.integers.shape != node.inputs[1].shape and not w.views:
            self.record.refused(node, "its weight is broadcast")
        elif not _along_filters(w, 0 if is_conv or flipped else 1):
            self.record.refused(node, "a filter has more than one scale")
        elif node.inputs[1].size > _DEEPEST * weight_shape[0 if is_conv or flipped else 1]:
            self.record.refused(node, "its sums could overflow")
        else:
            weight = self._viewed(node, w)
            weight = self._emit(node, "transpose", weight, perm=(1, 0)) if flipped else weight
            zero = self._emit(node, "reshape", w.zero, shape=(-1,) if w.zero.size > 1 else ())
            operands = self._viewed(node, x), weight, x.zero, zero
            total = self._emit(node, f"integer_{node.op}", *operands, dtype="float32", **attrs)
            channels = (-1, 1, 1) if is_conv else (-1,)
            scale = self._emit(node, "reshape", w.scale, shape=channels if w.scale.size > 1 else ())
            total = self._emit(
                node, "multiply", total, self._emit(node, "multiply", x.scale, scale)
            )
            for bias in node.inputs[2:]:
                bias = self._emit(node, "reshape", bias, shape=channels)
                total = self._emit(node, "add", total, bias)
            self.record.did(node, "multiplies integers", "integer_product")
            replace(self.graph, node, total)

    def pool(self, node: Node) -> None:
        (x,) = node.inputs
        if x.dtype in BYTES and attrs_of(node)["mode"] == "max":
            plain = np.float32(1), np.zeros((), x.dtype)
            pooled = self._emit(
                node,
                "pool2d",
                self._emit(node, "dequantize", x, *plain),
                **node.attrs | node.dynamic_values,
            )
            self.record.did(node, "pools floats")
            replace(self.graph, node, self._emit(node, "quantize", pooled, *plain))

    def cast(self, node: Node) -> None:
        (total,) = node.inputs
        maker, alone = total.producer, len(total.readers) == 1 and not self.graph.is_output(total)
        if (
            maker
            and alone
            and is_plain(maker, *INTEGER_PRODUCTS)
            and node.output.dtype == np.float32
        ):
            maker.attrs["dtype"] = "float32"
            take_over(self.graph, maker, node)
            self.record.did(maker, f"took in `{node.name}`")

    def unsigned(self, node: Node) -> None:
        """The kernel takes unsigned bytes, so signed ones and their zero point move up by 128."""
        x, weight, zero, *others = node.inputs
        if x.dtype != np.int8:
            return
        views: list[Node] = []
        while (maker := x.producer) and is_plain(maker, *VIEWS):
            views.insert(0, maker)
            x = maker.inputs[0]
        raised = self._viewed(node, _Quantized(self._raised_twin(node, x), zero, zero, views))
        old = node.inputs
        self.graph.set_inputs(node, [raised, weight, self._raised(node, zero), *others])
        remove_unused(self.graph, old)
        self.record.did(node, "reads unsigned bytes")

    def _raised(self, before: Node, x: Value) -> Value:
        floats = self._emit(before, "dequantize", x, np.float32(1), np.int8(0))
        return self._emit(before, "quantize", floats, np.float32(1), np.uint8(128))

    def _raised_twin(self, reader: Node, x: Value) -> Value:
        """Made where `x` is, and given to all that dequantise `x`, so that only one is stored."""
        maker = x.producer
        if x not in self._twins:
            if maker is None or not is_plain(maker, "quantize"):
                return self._raised(reader, x)
            zero = self._raised(maker, maker.inputs[2])
            self._twins[x] = self._emit(maker, "quantize", *maker.inputs[:2], zero)
            for other in [reader for reader in x.readers if is_plain(reader, "dequantize")]:
                if other.inputs[0] is x and other.inputs[2].dtype == np.int8:
                    zero = self._raised(other, other.inputs[2])
                    self.graph.set_inputs(other, [self._twins[x], other.inputs[1], zero])
        return self._twins[x]

    def unsigned_between(self, node: Node) -> None:
        """So do the tables and stores of bytes between products."""
        y = node.output
        if y.dtype != np.int8 or self.graph.is_output(y) or is_constant(node.inputs[0]):
            return
        if y.readers and all(is_plain(reader, "dequantize") for reader in y.readers):
            self._raised_twin(node, y)
            self.record.did(node, "makes unsigned bytes")
            remove_unused(self.graph, [y])
