"""Activations that exporters take apart. Each is `x` times a gate.

x * (1 + erf(x / sqrt(2))) / 2                            =  gelu(x)
x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2     =  gelu(x, approximate)
x * clip(x + 3, 0, 6) / 6                                 =  hardswish(x)
x * sigmoid(c x)                                          =  silu(c x) / c
x * tanh(softplus(x))                                     =  mish(x)

The numbers may be grouped in any way, and what is left of them becomes a `scale`.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nbpasses.analysis.precision import Precision
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import attrs_of
from nbpasses.passes.recognize.polynomials import (
    are_close,
    coefficients,
    linear_sources,
    linear_step,
    plain_producer,
)
from nbpasses.rewrite import (
    GraphPatternDetector,
    Match,
    Pass,
    Record,
    other_use,
    precision_of,
    register_pass,
)
from nbpasses.tuning.numbers import MAX_SILU_SLOPE

_TANH_GELU = [term * math.sqrt(2 / math.pi) for term in (0, 1, 0, 0.044715)]


def _curve_of(gate: Value) -> Node | None:
    curves = ("erf", "tanh", "sigmoid", "hardsigmoid", "clip", "relu6")
    return plain_producer(linear_sources(gate)[-1], *curves) if gate.dtype.kind == "f" else None


def _only_scales(value: Value) -> bool:
    step = linear_step(value)
    return step is not None and step[2] == 0


# The longer pattern goes first, so that a last factor of 1/2 or 1/6 joins its activation.
_DETECTORS = (
    GraphPatternDetector(
        "product = multiply(given, gate); y = (multiply | divide | scale)(product, ...)",
        name="scaled_gate",
        where={"gate": _curve_of, "y": _only_scales},
    ),
    GraphPatternDetector("y = multiply(given, gate)", name="gate", where={"gate": _curve_of}),
)


@register_pass
@dataclass(frozen=True)
class RecognizeActivationsPass(Pass):
    """Put GELU, hard-swish, SiLU and Mish back together, so that each is one fusible step."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        for detector in _DETECTORS:
            detector.apply(graph, partial(_rewrite, precision=precision_of(graph, record)), record)


@dataclass(frozen=True)
class _Activation:
    """`x * gate = factor * op(x * stretch)`."""

    op: str
    factor: float
    attrs: dict[str, Any] = field(default_factory=dict)
    stretch: float = 1.0


def _rewrite(match: Match, precision: Precision) -> Value | str:
    curve = _curve_of(match.gate)
    assert curve is not None
    for x in linear_sources(match.given):
        nodes = [curve]
        given, gate = coefficients(match.given, x), coefficients(match.gate, curve.output, nodes)
        if not given or not gate or len(given) != 2 or len(gate) != 2 or given[0]:
            continue
        found = _identify(curve, x, gate[0], gate[1], nodes)
        if found is None:
            continue
        for node in nodes:
            if why := other_use(match.graph, node.output, *nodes, *match.nodes):
                return why
        if not precision.is_approximate(x) and (why := precision.why_exact(match.y)):
            return why
        last = linear_step(match.y) if "product" in match else None
        factor = found.factor * given[1] * (last[1] if last else 1)
        x = x if found.stretch == 1 else match.emit("scale", x, scale=found.stretch)
        result = match.emit(found.op, x, **found.attrs)
        return result if are_close([factor], [1]) else match.emit("scale", result, scale=factor)
    return f"`{match.gate.name}` is not the gate of a known activation of `{match.given.name}`"


def _identify(
    curve: Node, x: Value, shift: float, factor: float, nodes: list[Node]
) -> _Activation | None:
    """The gate is `curve * factor + shift`."""
    softplus = plain_producer(curve.inputs[0], "softplus")
    if curve.op == "tanh" and softplus and softplus.inputs[0] is x and not shift:
        nodes.append(softplus)
        return _Activation("mish", factor)
    argument = coefficients(curve.inputs[0], x, nodes)
    if curve.op in ("erf", "tanh"):
        wanted = _TANH_GELU if curve.op == "tanh" else [0, math.sqrt(0.5)]
        if are_close(argument, wanted) and are_close([shift], [factor]):
            return _Activation("gelu", 2 * factor, {"approximate": curve.op == "tanh"})
        return None
    if argument is None or len(argument) != 2:
        return None
    offset, slope = argument
    if curve.op == "sigmoid":
        if offset or shift or not 1 / MAX_SILU_SLOPE <= abs(slope) <= MAX_SILU_SLOPE:
            return None
        return _Activation("silu", factor / slope, stretch=slope)
    attrs = attrs_of(curve)
    low, high = attrs.get("min", 0), attrs.get("max", 6)
    if curve.op == "hardsigmoid":
        offset, slope, high = offset * attrs["slope"] + attrs["offset"], slope * attrs["slope"], 1
    if low is None or high is None or slope <= 0 or not are_close([low * factor], [-shift]):
        return None
    corners = [(bound - offset) / slope for bound in (low, high)]
    return _Activation("hardswish", (high - low) * factor) if are_close(corners, [-3, 3]) else None
