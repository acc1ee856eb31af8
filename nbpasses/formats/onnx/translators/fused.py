"""The fused layers that ONNX Runtime's optimisers write, taken apart again.

The passes then fuse the parts in their own way. Attention is in `fused_attention.py`.
"""

from typing import Any

import numpy as np

from nbpasses.formats.onnx.emitter import Emitter, Untranslatable, translates
from nbpasses.formats.onnx.translators.arithmetic import swish
from nbpasses.formats.onnx.translators.norms import widened
from nbpasses.formats.onnx.translators.products import gemm
from nbpasses.formats.onnx.translators.windows import Numbers, conv
from nbpasses.ir import Value

# Each activation's op, and the attributes that its parameters fill.
_ACTIVATIONS: dict[str, tuple[str, tuple[str, ...]]] = {
    **{name: (name.lower(), ()) for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "HardSwish")},
    "Clip": ("clip", ("min", "max")),
    "Elu": ("elu", ("alpha",)),
    "HardSigmoid": ("hardsigmoid", ("slope", "offset")),
    "LeakyRelu": ("leaky_relu", ("alpha",)),
}


def plus(b: Emitter, x: Value, *terms: Value | None) -> Value:
    for term in filter(None, terms):
        x = b("add", x, term)
    return x


@translates("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(b: Emitter, x: Value, bias: Value | None = None) -> Value:
    return b("gelu", plus(b, x, bias), approximate=b.op_type == "FastGelu")


@translates("com.microsoft.QuickGelu")
def quick_gelu(b: Emitter, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(b, x, alpha=alpha)


@translates("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    b: Emitter,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    trans_batch_a: int = 0,
    trans_batch_b: int = 0,
) -> Value:
    def batch_first(factor: Value) -> Value:
        last = b.rank(factor) - 1
        return b.transpose(factor, (*range(1, last), 0, last))

    x, y = batch_first(x) if trans_batch_a else x, batch_first(y) if trans_batch_b else y
    return gemm(b, x, y, alpha=alpha, beta=0, trans_a=trans_a, trans_b=trans_b)


def _activated(b: Emitter, x: Value, name: str, *parameters: float | None) -> Value:
    if not name:
        return x
    if name not in _ACTIVATIONS:
        raise Untranslatable(f"it has the activation {name}")
    op, keys = _ACTIVATIONS[name]
    attrs = dict(zip(keys, parameters, strict=False))
    if len(attrs) < len(keys) or None in attrs.values():
        raise Untranslatable(f"it lacks the parameters of its {name}")
    return b(op, x, **attrs)


@translates("com.microsoft.FusedGemm")
def fused_gemm(
    b: Emitter,
    *operands: Any,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
) -> Value:
    result = gemm(b, *operands, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
    return _activated(b, result, activation, activation_alpha, activation_beta)


@translates("com.microsoft.FusedConv")
def fused_conv(
    b: Emitter,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    pads: Numbers = (),
    dilations: Numbers = (),
) -> Value:
    window = {"kernel_shape": kernel_shape, "strides": strides, "pads": pads}
    result = conv(b, x, weight, bias, auto_pad=auto_pad, group=group, dilations=dilations, **window)
    return _activated(b, plus(b, result, residual), activation, *activation_params)


def _normed(b: Emitter, op: str, x: Value, *affine: Value | None, **attrs: Any) -> Value:
    operands = [widened(b, value) for value in (x, *affine) if value]
    return b.cast(b(op, *operands, **attrs), x.dtype)


@translates("SimplifiedLayerNormalization")
def simplified_layer_norm(
    b: Emitter,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    """ONNX Runtime puts this op in the standard's domain."""
    return _normed(b, "rms_norm", b.cast(x, scale.dtype), scale, axis=axis, epsilon=epsilon)


@translates("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    b: Emitter,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value | None, ...]:
    """The second and third results are statistics for training."""
    total = plus(b, x, bias, skip)
    op = "layer_norm" if b.op_type == "SkipLayerNormalization" else "rms_norm"
    return _normed(b, op, total, scale, shift, epsilon=epsilon), None, None, total


@translates("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    b: Emitter,
    x: Value,
    skip: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value | None, ...]:
    return skip_layer_norm(b, x, skip, scale, None, bias, epsilon=epsilon)


@translates("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    b: Emitter,
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value | None, ...]:
    total = b("gather", token_table, tokens)
    if positions:
        total = b("add", total, b("gather", position_table, positions))
    else:
        ends = b.vector(b.dim(tokens, 1))
        total = b("add", total, b("slice", position_table, starts=[0], ends=ends))
    if segments and segment_table:
        total = b("add", total, b("gather", segment_table, segments))
    lengths = None
    if b.wants(1) and mask:
        lengths = b("sum", b.cast(b("equal", mask, 1), np.int32), axes=[1])
    elif b.wants(1):
        lengths = b("full", shape=b.vector(b.dim(tokens, 0)), dtype="int32")
    return _normed(b, "layer_norm", total, scale, shift, epsilon=epsilon), lengths, total
