"""Quantised networks: make their products of integers, and the rest of them floats.

product(dequantize(x, s, a), dequantize(w, t, b))  =  integer_product(x, w, a, b) * (s t)
dequantize(quantize(x, s, a), t, a)                =  clip(round(x / s), low - a, high - a) * t
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import attrs_of, emit, op_of, scalar
from nbpasses.ops.quantization import BYTES
from nbpasses.ops.registry import is_builtin
from nbpasses.rewrite import Pass, Record, register_pass, remove_unused, replace, take_over

_INTEGER_PRODUCTS = ("integer_conv2d", "integer_matmul")
_VIEWS = ("unsqueeze", "transpose", "assign")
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
    """Multiply the bytes of a quantised network as integers, and fuse its other roundings."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        nodes = graph.nodes
        if not any(node.op in ("quantize", "dequantize", *_INTEGER_PRODUCTS) for node in nodes):
            return
        rewriter = _Rewriter(graph, record)
        rounds = (
            {"conv2d": rewriter.product, "matmul": rewriter.product, "pool2d": rewriter.pool},
            dict.fromkeys(_INTEGER_PRODUCTS, rewriter.unsigned) | {"cast": rewriter.cast},
            {"quantize": rewriter.rounding},
        )
        for rules in rounds:
            for node in graph.nodes:
                if node.op in rules and node in graph and _is(node, node.op):
                    rules[node.op](node)


def _is(node: Node | None, *ops: str) -> bool:
    op = (
        op_of(node)
        if node and node.op in ops and not (node.epilogue or node.dynamic_attrs)
        else None
    )
    return op is not None and is_builtin(op)


def _quantized(value: Value) -> _Quantized | None:
    views: list[Node] = []
    while (node := value.producer) and _is(node, *_VIEWS):
        views.insert(0, node)
        value = node.inputs[0]
    if node is None or not _is(node, "dequantize"):
        return None
    found = _Quantized(node.inputs[0], node.inputs[1], node.inputs[2], views)
    return found if found.integers.dtype == found.zero.dtype in BYTES else None


def _is_constant(*values: Value) -> bool:
    """Whether constant folding will make weights of them."""
    pending = list(values)
    for value in pending:
        if value.weight is None:
            if not _is(value.producer, "quantize", "cast", "reshape", *_VIEWS):
                return False
            pending += value.producer.inputs if value.producer else ()
    return all(value.is_static for value in values)


def _number(value: Value) -> float:
    """NaN, unless it is a constant with no axes."""
    number = scalar(value) if value.shape == () else None
    return math.nan if number is None else float(number)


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


class _Rewriter:
    def __init__(self, graph: Graph, record: Record) -> None:
        self.graph, self.record = graph, record
        self._twins: dict[Value, Value] = {}

    def _emit(self, before: Node, op: str, *operands: Any, **attrs: Any) -> Value:
        name = f"{before.name}.{op}"
        values = [x if isinstance(x, Value) else self.graph.add_weight(name, x) for x in operands]
        return emit(self.graph, op, values, attrs, name=name, before=before).output

    def _viewed(self, before: Node, found: _Quantized) -> Value:
        value = found.integers
        for view in found.views:
            value = self._emit(before, view.op, value, **view.attrs)
        return value

    def product(self, node: Node) -> None:
        (x, w), attrs = map(_quantized, node.inputs[:2]), dict(node.attrs)
        if x is None or w is None or not _is_constant(*w[:3]):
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
        elif attrs.get("groups", 1) > 1 and weight_shape[1] < 4:
            self.record.refused(node, "its groups are too narrow to gain from integers")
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
                node, "pool2d", self._emit(node, "dequantize", x, *plain), **node.attrs
            )
            self.record.did(node, "pools floats")
            replace(self.graph, node, self._emit(node, "quantize", pooled, *plain))

    def cast(self, node: Node) -> None:
        (total,) = node.inputs
        maker, alone = total.producer, len(total.readers) == 1 and not self.graph.is_output(total)
        if maker and alone and _is(maker, *_INTEGER_PRODUCTS) and node.output.dtype == np.float32:
            maker.attrs["dtype"] = "float32"
            take_over(self.graph, maker, node)
            self.record.did(maker, f"took in `{node.name}`")

    def unsigned(self, node: Node) -> None:
        """The kernel takes unsigned bytes, so signed ones and their zero point move up by 128."""
        x, weight, zero, *others = node.inputs
        if x.dtype != np.int8:
            return
        views: list[Node] = []
        while (maker := x.producer) and _is(maker, *_VIEWS):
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
            if maker is None or not _is(maker, "quantize"):
                return self._raised(reader, x)
            zero = self._raised(maker, maker.inputs[2])
            self._twins[x] = self._emit(maker, "quantize", *maker.inputs[:2], zero)
            for other in [reader for reader in x.readers if _is(reader, "dequantize")]:
                if other.inputs[0] is x and other.inputs[2].dtype == np.int8:
                    zero = self._raised(other, other.inputs[2])
                    self.graph.set_inputs(other, [self._twins[x], other.inputs[1], zero])
        return self._twins[x]

    def rounding(self, node: Node) -> None:
        """Integers that are only dequantised again need not be stored."""
        (x, _, zero), readers = node.inputs, list(node.output.readers)
        if self.graph.is_output(node.output) or not readers or _is_constant(x):
            return
        if not all(
            _is(reader, "dequantize") and reader.inputs[0] is node.output for reader in readers
        ):
            return
        (step, origin), *others = (
            [_number(v) for v in user.inputs[1:]] for user in (node, *readers)
        )
        if not step or not np.isfinite([[step, origin], *others]).all() or zero.dtype.itemsize > 2:
            return
        producer_op = op_of(x.producer) if x.producer else None
        if step != 1 and not (producer_op and producer_op.takes_epilogue):
            return
        steps = x if step == 1 else self._emit(node, "divide", x, np.float32(step))
        limits = np.iinfo(zero.dtype)
        low, high = limits.min - origin, limits.max - origin
        steps = self._emit(node, "clip", self._emit(node, "round", steps), min=low, max=high)
        self.record.did(node, "rounds floats, and stores no integers", "rounding")
        for reader, (own_step, own_origin) in zip(readers, others, strict=True):
            shift = origin - own_origin
            centred = self._emit(reader, "scale", steps, bias=shift) if shift else steps
            replace(self.graph, reader, self._emit(reader, "scale", centred, scale=own_step))
