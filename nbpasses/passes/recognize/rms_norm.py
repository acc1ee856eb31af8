"""RMS norm, as exporters write it.

x / sqrt(mean(x^2) + epsilon)  =  rms_norm(x)
rms_norm(x) * scale            =  rms_norm(x, scale)
"""

from dataclasses import dataclass

from nbpasses.ir import Graph, Value
from nbpasses.passes.recognize.norm_patterns import epsilon_of, norm_detectors
from nbpasses.rewrite import GraphPatternDetector, Match, Pass, Record, register_pass

_MEAN_SQUARE = """
squared = (square | pow | multiply)(x, ...)
average = mean(squared, keepdim=True)
padded = (add | scale)(average, ...)
"""
_NORMS = norm_detectors("rms_norm", _MEAN_SQUARE, "x")
_SCALE = GraphPatternDetector(
    "norm = rms_norm(x); y = multiply(norm, scale)",
    name="rms_scale",
    where={"scale": lambda value: value.weight},
)


@register_pass
@dataclass(frozen=True)
class RecognizeRmsNormPass(Pass):
    """Put an RMS norm back together, with its scale, so that it is one in-place step."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        for detector in _NORMS:
            detector.apply(graph, _norm, record)
        _SCALE.apply(graph, _scale, record)


def _norm(match: Match) -> Value | str:
    epsilon = epsilon_of(match, match.x, match.average)
    if epsilon is None:
        return f"`{match.padded.name}` is not a mean square plus a number"
    shape = match.x.shape
    if match.attrs("average")["axes"] not in ((-1,), (len(shape or ()) - 1,)):
        return "the mean is not over the last axis"
    return match.emit("rms_norm", match.x, epsilon=epsilon)


def _scale(match: Match) -> Value | str:
    attrs, shape = match.attrs("norm"), match.x.shape
    if shape is None or match.scale.shape != shape[attrs["axis"] :]:
        return f"`{match.scale.name}` does not have the shape of the normalised axes"
    return match.emit("rms_norm", match.x, match.scale, **attrs)
