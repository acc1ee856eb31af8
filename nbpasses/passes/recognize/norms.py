"""Layer norm and RMS norm, as exporters write them.

x / sqrt(mean(x^2) + epsilon)                    =  rms_norm(x)
c = x - mean(x);  c / sqrt(mean(c^2) + epsilon)  =  layer_norm(x)
layer_norm(x, a broadcast 1)                     =  layer_norm(x)
norm(x) * scale                                  =  norm(x, scale)
layer_norm(x, scale) + bias                      =  layer_norm(x, scale, bias)
"""

from dataclasses import dataclass
from functools import partial

from nbpasses.ir import Graph, Value
from nbpasses.ops import scalar
from nbpasses.ops.reduction import reduced_axes
from nbpasses.passes.recognize.polynomials import coefficients, plain_producer
from nbpasses.rewrite import GraphPatternDetector, Match, Pass, Record, register_pass

_CENTRING = "average = mean(x, keepdim=True); centred = subtract(x, average)"
_MEAN_SQUARE = """
squared = (square | pow | multiply)({0}, ...)
variance = mean(squared, keepdim=True)
padded = (add | scale)(variance, ...)
"""
_DIVISIONS = (
    "y = divide({0}, sqrt(padded))",
    "y = multiply({0}, reciprocal(sqrt(padded)))",
    "y = multiply({0}, divide(1, sqrt(padded)))",
    "y = multiply({0}, pow(padded, -0.5))",
)


def _spellings(op: str, dividend: str, prelude: str = "") -> list[GraphPatternDetector]:
    """Each way to divide the role `dividend` by its root mean square."""
    return [
        GraphPatternDetector(
            prelude + (_MEAN_SQUARE + division).format(dividend),
            name=op,
            where={"x": lambda x: x.dtype.kind == "f"},
        )
        for division in _DIVISIONS
    ]


def _followed_by(norm: str, op: str, name: str) -> GraphPatternDetector:
    pattern = f"norm = {norm}; y = {op}(norm, parameter)"
    return GraphPatternDetector(pattern, name=name, where={"parameter": lambda value: value.weight})


def _is_ones(value: Value) -> bool:
    expand = plain_producer(value, "expand")
    return expand is not None and scalar(expand.inputs[0]) == 1


_LAYER_NORMS = _spellings("layer_norm", "centred", _CENTRING)
# ONNX has no layer norm without a scale.
_UNIT_SCALE = GraphPatternDetector(
    "y = layer_norm(x, ones)", name="unit_scale", where={"ones": _is_ones}
)
_LAYER_SCALE = _followed_by("layer_norm(x)", "multiply", "norm_scale")
_LAYER_BIAS = _followed_by("layer_norm(x, _)", "add", "norm_bias")
_RMS_NORMS = _spellings("rms_norm", "x")
_RMS_SCALE = _followed_by("rms_norm(x)", "multiply", "rms_scale")


@register_pass
@dataclass(frozen=True)
class RecognizeLayerNormPass(Pass):
    """Put a layer norm back together, with its scale and bias, so that it is one in-place step."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        for detector in _LAYER_NORMS:
            detector.apply(graph, partial(_norm, "layer_norm"), record)
        _UNIT_SCALE.apply(graph, _without_scale, record)
        for detector in (_LAYER_SCALE, _LAYER_BIAS):
            detector.apply(graph, _with_parameter, record)


@register_pass
@dataclass(frozen=True)
class RecognizeRmsNormPass(Pass):
    """Put an RMS norm back together, with its scale, so that it is one in-place step."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        for detector in _RMS_NORMS:
            detector.apply(graph, partial(_norm, "rms_norm"), record)
        _RMS_SCALE.apply(graph, _with_parameter, record)


def _norm(op: str, match: Match) -> Value | str:
    x, is_centred = match.x, op == "layer_norm"
    is_square = coefficients(match.squared, match.centred if is_centred else x) == [0, 0, 1]
    padded = coefficients(match.padded, match.variance)
    if not is_square or not padded or padded[1:] != [1]:
        return f"`{match.padded.name}` is not a mean square plus a number"
    epsilon = padded[0]
    given = [match.attrs(role)["axes"] for role in ["variance"] + ["average"] * is_centred]
    if set(given) == {(-1,)}:
        return match.emit(op, x, epsilon=epsilon)
    if x.shape is None:
        return f"the rank of `{x.name}` is unknown"
    rank = len(x.shape)
    axes, *others = (sorted(reduced_axes(reduced, rank)) for reduced in given)
    if not axes or others not in ([], [axes]):
        return "the mean and the variance are not over the same axes"
    perm = [axis for axis in range(rank) if axis not in axes] + axes
    if perm == sorted(perm):
        return match.emit(op, x, axis=-len(axes), epsilon=epsilon)
    if not is_centred:  # Across planes, its few plain ops are faster than the kernel.
        return "the mean is not over the last axes"
    moved = match.emit("transpose", x, perm=perm)
    normed = match.emit(op, moved, axis=-len(axes), epsilon=epsilon)
    return match.emit("transpose", normed, perm=[perm.index(axis) for axis in range(rank)])


def _without_scale(match: Match) -> Value:
    return match.emit("layer_norm", match.x, **match.attrs("y"))


def _with_parameter(match: Match) -> Value | str:
    norm, attrs, shape = match.node("norm"), match.attrs("norm"), match.x.shape
    if shape is None or match.parameter.shape != shape[attrs["axis"] :]:
        return f"`{match.parameter.name}` does not have the shape of the normalised axes"
    return match.emit(norm.op, *norm.operands, match.parameter, **attrs)
