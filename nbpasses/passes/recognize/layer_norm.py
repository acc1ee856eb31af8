"""Layer norm, as exporters write it.

c = x - mean(x);  c / sqrt(mean(c^2) + epsilon)  =  layer_norm(x)
layer_norm(x) * scale + bias                     =  layer_norm(x, scale, bias)
"""

from dataclasses import dataclass

from nbpasses.ir import Graph, Value
from nbpasses.ops.reduction import reduced_axes
from nbpasses.passes.recognize.norm_patterns import epsilon_of, norm_detectors
from nbpasses.rewrite import GraphPatternDetector, Match, Pass, Record, register_pass

_MOMENTS = """
average = mean(x, keepdim=True)
centred = subtract(x, average)
squared = (square | pow | multiply)(centred, ...)
variance = mean(squared, keepdim=True)
padded = (add | scale)(variance, ...)
"""
_NORMS = norm_detectors("layer_norm", _MOMENTS, "centred")
_IS_WEIGHT = {"parameter": lambda value: value.weight}
_AFFINE = [
    GraphPatternDetector(
        "norm = layer_norm(x); y = multiply(norm, parameter)", name="norm_scale", where=_IS_WEIGHT
    ),
    GraphPatternDetector(
        "norm = layer_norm(x, _); y = add(norm, parameter)", name="norm_bias", where=_IS_WEIGHT
    ),
]


@register_pass
@dataclass(frozen=True)
class RecognizeLayerNormPass(Pass):
    """Put a layer norm back together, with its scale and bias, so that it is one in-place step."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        for detector in _NORMS:
            detector.apply(graph, _norm, record)
        for detector in _AFFINE:
            detector.apply(graph, _affine, record)


def _norm(match: Match) -> Value | str:
    epsilon = epsilon_of(match, match.centred, match.variance)
    if epsilon is None:
        return f"`{match.padded.name}` is not a variance plus a number"
    x = match.x
    given = [match.attrs(role)["axes"] for role in ("average", "variance")]
    if given[0] == given[1] == (-1,):
        return match.emit("layer_norm", x, epsilon=epsilon)
    if x.shape is None:
        return f"the rank of `{x.name}` is unknown"
    rank = len(x.shape)
    axes, variance_axes = (sorted(reduced_axes(reduced, rank)) for reduced in given)
    if axes != variance_axes or not axes:
        return "the mean and the variance are not over the same axes"
    perm = [axis for axis in range(rank) if axis not in axes] + axes
    if perm == sorted(perm):
        return match.emit("layer_norm", x, axis=-len(axes), epsilon=epsilon)
    moved = match.emit("transpose", x, perm=perm)
    normed = match.emit("layer_norm", moved, axis=-len(axes), epsilon=epsilon)
    return match.emit("transpose", normed, perm=[perm.index(axis) for axis in range(rank)])


def _affine(match: Match) -> Value | str:
    attrs, shape = match.attrs("norm"), match.x.shape
    if shape is None or match.parameter.shape != shape[attrs["axis"] :]:
        return f"`{match.parameter.name}` does not have the shape of the normalised axes"
    return match.emit("layer_norm", *match.node("norm").operands, match.parameter, **attrs)
