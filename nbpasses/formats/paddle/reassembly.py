"""Put back together the ops that `save` had to spell out in others.

Each pattern is what reading `write_ops`' form of an op gives, and computes exactly the same.
Without this, a quantised network would come back as products of float64.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from nbpasses.errors import GraphError
from nbpasses.formats.emitter import Emitter, Untranslatable, fixed, require
from nbpasses.ir import DType, Graph, Node, Value
from nbpasses.ops import OPS, attrs_of, emit, op_of
from nbpasses.ops.quantization import BYTES

#: A name for any value, a number for that constant, or `(op, *operands)`. An op with attributes
#: is `(op, {attribute: value}, *operands)`.
Pattern: TypeAlias = str | float | tuple[Any, ...]
Bindings = dict[str, Value]


def _bind(pattern: Pattern, value: Value, bound: Bindings) -> Bindings | None:
    value = _through_copies(value)
    if isinstance(pattern, str):
        return bound | {pattern: value} if bound.get(pattern, value) is value else None
    if not isinstance(pattern, tuple):
        known = fixed(value)
        return bound if known is not None and known.shape == () and known == pattern else None
    op, *operands = pattern
    node = value.producer
    if node is None or node.op != op or node.dynamic_attrs or value is not node.outputs[0]:
        return None
    wanted = operands.pop(0) if isinstance(operands[0], dict) else {}
    if len(operands) != len(node.inputs) or not wanted.items() <= attrs_of(node).items():
        return None
    for inputs in (node.inputs, node.inputs[::-1])[: 1 + OPS[op].commutative]:
        found: Bindings | None = bound
        for part, operand in zip(operands, inputs, strict=True):
            found = None if found is None else _bind(part, operand, found)
        if found is not None:
            return found
    return None


class _Rewrite(Emitter):
    """Adds nodes before `root`, the last node of a spelled-out form."""

    def __init__(self, graph: Graph, root: Node) -> None:
        super().__init__(graph)
        self.root = root

    def several(self, count: int, op: str, /, *operands: Value | None, **attrs: Any) -> list[Value]:
        given = [value for value in operands if value is not None]
        return list(emit(self.graph, op, given, attrs, before=self.root).outputs)

    def match(self, pattern: Pattern, value: Value | None = None) -> Bindings:
        bound = _bind(pattern, value or self.root.output, {})
        if bound is None:
            raise Untranslatable
        return bound

    def integers(self, floats: Value, dtype: DType) -> Value:
        """What was cast to `floats`. The cast of a small constant has been folded into it."""
        floats = _through_copies(floats)
        known, maker = fixed(floats), floats.producer
        if maker and maker.op == "reshape" and floats.is_static:
            return self.reshape(self.integers(maker.inputs[0], dtype), *floats.dims)
        if known is None:
            integers = self.match(("cast", "x"), floats)["x"]
        else:
            integers = self.constant(known, dtype)
            require(np.all(fixed(integers) == known), "it is not whole")
        require(integers.dtype == dtype, "it has another type")
        return integers

    def uncentred(self, centred: Value) -> tuple[Value, Value]:
        """The integers and the zero point in `cast(x) - cast(zero)`."""
        x, zero = self.match(("subtract", "x", "zero"), centred).values()
        if (known := fixed(x)) is None:
            dtype = self.match(("cast", "x"), x)["x"].dtype
        else:
            dtype = np.dtype(np.uint8 if known.max(initial=0) > 127 else np.int8)
        require(dtype.kind in "iu", "it holds no integers")
        return self.integers(x, dtype), self.integers(zero, dtype)


def _is_tie(rounded: Pattern) -> Pattern:
    return ("equal", ("abs", ("subtract", "x", rounded)), 0.5)


def _round(new: _Rewrite) -> Value:
    # The file's `round` is read as that of Paddle 2, which takes halves away from zero.
    halved = ("scale", {"scale": 0.5, "bias": 0.5}, "x")
    even = ("scale", {"scale": 2, "bias": 0}, ("floor", halved))
    x, nearest = new.match(("where", _is_tie("nearest"), even, "nearest")).values()
    if _bind(("round", "x"), nearest, {"x": x}) is None:
        away = new.match(("where", _is_tie(("round", "x")), "away", ("round", "x")), nearest)
        require(away["x"] is x, "it rounds something else")
    return new("round", x)


def _quantize(new: _Rewrite) -> Value:
    dtype = new.root.output.dtype
    require(dtype.kind in "iu" and dtype.itemsize <= 2, "it is no quantised type")
    limits = {"min": np.iinfo(dtype).min, "max": np.iinfo(dtype).max}
    steps = ("add", ("round", ("divide", "x", "scale")), "zero")
    x, scale, zero = new.match(("cast", ("clip", limits, steps))).values()
    return new("quantize", x, scale, new.integers(zero, dtype))


def _dequantize(new: _Rewrite) -> Value:
    centred, scale = new.root.inputs
    if not (centred.producer and centred.producer.op == "subtract"):
        centred, scale = scale, centred
    x, zero = new.uncentred(centred)
    return new("dequantize", x, scale, zero)


def _dynamic_scale(new: _Rewrite) -> Value:
    everything = {"axes": None, "keepdim": False}
    low = ("clip", {"min": -np.inf, "max": 0}, ("min", everything, "x"))
    high = ("clip", {"min": 0, "max": np.inf}, ("max", everything, "x"))
    step = new.match(("where", ("equal", "step", 0), 1, "step"))["step"]
    x = new.match(("divide", ("subtract", high, low), 255), step)["x"]
    return new.several(2, "choose_quantization", x)[0]


def _dynamic_zero(new: _Rewrite) -> Value:
    everything = {"axes": None, "keepdim": False}
    low = ("clip", {"min": -np.inf, "max": 0}, ("min", everything, "x"))
    bound = new.match(("quantize", ("abs", low), "scale", 0))
    require(new.match(("choose_quantization", "x"), bound["scale"])["x"] is bound["x"], "not its")
    assert bound["scale"].producer is not None
    return bound["scale"].producer.outputs[1]


def _integer_product(new: _Rewrite) -> Value:
    (total,), bias = new.root.inputs, None
    require(total.dtype == np.float64, "it is no exact total")
    if total.producer and total.producer.op == "add":
        total, bias = map(_through_copies, total.producer.inputs)
    product = total.producer
    if product is None or product.op not in ("matmul", "conv2d") or len(product.inputs) != 2:
        raise Untranslatable
    (x, x_zero), (weight, zero) = map(new.uncentred, product.inputs)
    require(weight.is_static and zero.is_static and {x.dtype, weight.dtype} <= {*BYTES}, "no bytes")
    filters = 0 if product.op == "conv2d" else len(weight.dims) - 1
    zero = _per_filter(new, zero, len(weight.dims) - filters - 1)
    if bias is not None:
        bias = _per_filter(new, new.integers(bias, np.dtype(np.int32)), 2 * (filters == 0))
        bias = new.reshape(bias, bias.size)
    attrs = {**product.attrs, "dtype": new.root.output.dtype.name}
    return new(f"integer_{product.op}", x, weight, x_zero, zero, bias, **attrs)


def _per_filter(new: _Rewrite, value: Value, trailing: int) -> Value:
    """One number, or a vector that was shaped to have `trailing` axes after that of the filters."""
    require(value.is_static, "its size is unknown")
    if value.size == 1:
        return new.reshape(value)
    require(value.dims[-1 - trailing :] == (value.size, *[1] * trailing), "it is not per filter")
    return new.reshape(value, value.size)


def _through_copies(value: Value) -> Value:
    return value.producer.inputs[0] if value.producer and value.producer.op == "assign" else value


# By the last op of each form. What one rule makes is offered to the rules for that op.
_RULES: dict[str, tuple[Callable[[_Rewrite], Value], ...]] = {
    "where": (_round, _dynamic_scale),
    "cast": (_quantize, _integer_product),
    "multiply": (_dequantize,),
    "quantize": (_dynamic_zero,),
}


def reassemble(graph: Graph) -> None:
    for block in graph.walk():
        for node in block.nodes:
            current: Node | None = node
            while current is not None:
                current = _replaced(block, current)


def _replaced(graph: Graph, root: Node) -> Node | None:
    """The node that now makes the result of `root`, if a rule applies."""
    for rule in _RULES.get(root.op, ()):
        try:
            value = rule(_Rewrite(graph, root))
        except (Untranslatable, GraphError):
            continue
        old = root.output
        graph.replace_uses(old, value)
        value.name = value.storage = old.name
        _remove_unused(graph, root)
        return value.producer
    return None


def _remove_unused(graph: Graph, node: Node) -> None:
    pending = [node]
    for each in pending:
        is_used = any(value.readers or graph.is_output(value) for value in each.outputs)
        if each in graph and op_of(each) and not is_used:
            pending += [value.producer for value in each.inputs if value.producer]
            graph.remove(each)
