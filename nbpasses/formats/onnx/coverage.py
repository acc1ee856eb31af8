"""Which ONNX ops are supported."""

from functools import cache

from nbpasses.formats.onnx.emitter import TRANSLATORS

# Ops with no translator, read through the standard's own definition in terms of other ops. Any op
# with such a definition is tried; these are the ones whose node tests are known to pass.
BY_DEFINITION = (
    *("AffineGrid", "BlackmanWindow", "CausalConvWithState", "CenterCropPad", "GeGLU"),
    *("GroupedMatMul", "HammingWindow", "HannWindow", "LinearAttention"),
    *("MeanVarianceNormalization", "NegativeLogLikelihoodLoss", "Pack", "RotaryEmbedding"),
    *("Shrink", "SoftmaxCrossEntropyLoss", "SwiGLU", "Unpack"),
)
# ONNX Runtime writes these in the standard's domain, which does not have them.
NOT_STANDARD = ("SimplifiedLayerNormalization",)
# It writes these in any opset, with the meaning that they got in this one.
AHEAD_OF_STANDARD = {"LayerNormalization": 17}


def sequence_ops() -> list[str]:
    """These are supported only where the sequence is resolved while loading."""
    return sorted(op for op in TRANSLATORS if "Sequence" in op and op != "ReverseSequence")


@cache
def listed_ops() -> tuple[str, ...]:
    standard = {op for op in TRANSLATORS if "." not in op}
    return tuple(sorted({*standard, *BY_DEFINITION} - {*sequence_ops(), *NOT_STANDARD}))
