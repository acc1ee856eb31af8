"""Algebraic simplification.

x * c, x / c, x + c, x - c, c - x  =  scale(x)      for a number c
scale(scale(x))                    =  scale(x)      where the first has no bias
x ** 2, x * x                      =  square(x)     and likewise ** 3, ** 0.5 and ** -1
x + x * s                          =  x * (1 + s)   for an s that is broadcast, so smaller
"""

import math
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from nbpasses.analysis.constants import is_power_of_two
from nbpasses.analysis.precision import Precision
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import scalar
from nbpasses.passes.cleanup.identity import fits_rank
from nbpasses.rewrite import GraphPatternDetector, Match, Pass, Record, precision_of, register_pass

_FLOAT32 = np.finfo(np.float32)
_POWERS = {2: "square", 3: "square", 0.5: "sqrt", -1: "reciprocal"}


def _is_float(value: Value) -> bool:
    return value.dtype.kind == "f" and value.dtype.itemsize >= 4


_POWER = GraphPatternDetector(
    "y = pow(x, p)", name="power", where={"x": _is_float, "p": lambda p: scalar(p) in _POWERS}
)
_SQUARE = GraphPatternDetector("y = multiply(x, x)", name="square", where={"x": _is_float})
_GATE = GraphPatternDetector(
    "y = add(x, multiply(x, s))", name="gated_residual", where={"x": _is_float}
)
_SCALES = GraphPatternDetector(
    "inner = scale(x); y = scale(inner)", name="scale_chain", where={"x": _is_float}
)


@register_pass
@dataclass(frozen=True)
class SimplifyPass(Pass):
    """Rewrite arithmetic into fewer and cheaper steps."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        precision = precision_of(graph, record)
        for node in graph.nodes:
            _to_scale(graph, node, record, precision)
        _SCALES.apply(graph, lambda m: _merge_scales(m, precision), record)
        _POWER.apply(graph, _power, record)
        _SQUARE.apply(graph, lambda m: m.emit("square", m.x), record)
        _GATE.apply(graph, lambda m: _gate(m, precision), record)


def _to_scale(graph: Graph, node: Node, record: Record, precision: Precision) -> None:
    if node.op not in ("add", "subtract", "multiply", "divide") or node.epilogue:
        return
    swapped = node.inputs[0].weight is not None
    x, number = node.inputs[:: -1 if swapped else 1]
    if number.weight is None or not _is_float(x) or not fits_rank(number, x):
        return
    c = scalar(number)
    if c is None or not math.isfinite(c):
        return
    if node.op == "divide":
        if swapped or not c or not _is_normal(1 / c):
            return
        if not is_power_of_two(c) and (why := precision.why_exact(node.output)):
            record.refused(node, why)
            return
        attrs = {"scale": 1 / c}
    elif node.op == "subtract":
        attrs = {"scale": -1.0, "bias": c} if swapped else {"bias": -c}
    else:
        attrs = {"scale" if node.op == "multiply" else "bias": c}
    record.did(node, f"its `{node.op}` by a number is now a `scale`", "to_scale")
    node.op, node.attrs = "scale", attrs
    graph.set_inputs(node, [x])


def _is_normal(number: float) -> bool:
    return bool(float(_FLOAT32.tiny) <= abs(number) <= float(_FLOAT32.max))


def _merge_scales(match: Match, precision: Precision) -> Value | str:
    inner, outer = match.attrs("inner"), match.attrs("y")
    factor, carried = inner["scale"] * outer["scale"], inner["bias"] * outer["scale"]
    if not _is_normal(factor) or not math.isfinite(carried):
        return "the merged numbers would be out of range"
    if inner["bias"] and (outer["bias"] or not is_power_of_two(outer["scale"])):
        # One sum in place of two could round a small bias away, or cancel a large one.
        return f"`{match.inner.name}` must be rounded after its bias"
    rounds_alike = is_power_of_two(inner["scale"]) or is_power_of_two(outer["scale"])
    if not rounds_alike and (why := precision.why_exact(match.inner)):
        return why
    return match.emit("scale", match.x, scale=factor, bias=carried + outer["bias"])


def _power(match: Match) -> Value | str:
    if not fits_rank(match.p, match.x):
        return f"`{match.p.name}` adds axes to `{match.x.name}`"
    exponent = scalar(match.p)
    result = match.emit(_POWERS[exponent or 0], match.x)
    return match.emit("multiply", result, match.x) if exponent == 3 else result


def _gate(match: Match, precision: Precision) -> Value | str:
    x, s = match.x.shape, match.s.shape
    if (
        x is None
        or s is None
        or not any(
            small == 1 != large for small, large in zip_longest(s[::-1], x[::-1], fillvalue=1)
        )
    ):
        return f"`{match.s.name}` is no smaller than `{match.x.name}`"
    if why := precision.why_exact(match.y):
        return why
    return match.emit("multiply", match.x, match.emit("scale", match.s, bias=1.0))
