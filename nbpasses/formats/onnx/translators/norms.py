"""Norms and softmax."""

import numpy as np

from nbpasses.formats.onnx.emitter import Emitter, Untranslatable, dtype_named, translates
from nbpasses.ir import Value


@translates("Softmax", "LogSoftmax")
def softmax(b: Emitter, x: Value, *, axis: int) -> Value:
    op = "softmax" if b.op_type == "Softmax" else "log_softmax"
    if b.version >= 13 or axis == -1 or b.axis(x, axis) == b.rank(x) - 1:
        return b(op, x, axis=axis)
    # Before opset 13 it runs over all the axes from `axis` on.
    return b.shaped_as(b(op, b("flatten", x, start=axis)), x)


def _moments(b: Emitter, x: Value, axes: list[int], keepdim: bool) -> tuple[Value, Value]:
    mean = b("mean", x, axes=axes, keepdim=True)
    variance = b("mean", b("square", b("subtract", x, mean)), axes=axes, keepdim=keepdim)
    return mean if keepdim else b("squeeze", mean, axes=axes), variance


@translates("BatchNormalization")
def batch_norm(
    b: Emitter,
    x: Value,
    *parameters: Value,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    is_test: int = 0,
) -> tuple[Value, ...]:
    scale, bias, *running = (b.cast(value, x.dtype) for value in parameters)
    if not training_mode:
        return (b("batch_norm", x, scale, bias, *running, epsilon=epsilon),)
    current = _moments(b, x, [0, *range(2, b.rank(x))], keepdim=False)
    updated = [
        b("add", b.scaled(old, momentum), b.scaled(new, 1 - momentum))
        for old, new in zip(running, current, strict=True)
    ]
    return b("batch_norm", x, scale, bias, *current, epsilon=epsilon), *updated


def widened(b: Emitter, x: Value) -> Value:
    """Squares overflow float16."""
    return b.cast(x, np.result_type(x.dtype, np.float32))


@translates("LayerNormalization")
def layer_norm(
    b: Emitter,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> tuple[Value, ...]:
    operands = [widened(b, value) for value in (x, scale, bias) if value]
    result = b.cast(b("layer_norm", *operands, axis=axis, epsilon=epsilon), x.dtype)
    if not (b.wants(1) or b.wants(2)):
        return (result,)
    axes = list(range(b.axis(x, axis), b.rank(x)))
    mean, variance = _moments(b, b.cast(x, dtype_named(stash_type)), axes, keepdim=True)
    return result, mean, b("reciprocal", b("sqrt", b("add", variance, epsilon)))


@translates("RMSNormalization")
def rms_norm(
    b: Emitter, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int
) -> Value:
    axes = [-1] if axis == -1 else list(range(b.axis(x, axis), b.rank(x)))
    wide = widened(b, x)
    mean_square = b("mean", b("square", wide), axes=axes, keepdim=True)
    normed = b("divide", wide, b("sqrt", b("add", mean_square, epsilon)))
    return b("multiply", b.cast(normed, scale.dtype), scale)


@translates("InstanceNormalization", "GroupNormalization")
def group_norm(
    b: Emitter,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    epsilon: float,
    num_groups: int = 0,
    stash_type: int = 1,
) -> Value:
    def affine(y: Value) -> Value:
        return b("add", b("multiply", y, b.along(scale, 1, y)), b.along(bias, 1, y))

    # A 0 keeps the channels, each a group of its own.
    grouped = b("reshape", widened(b, x), shape=(0, num_groups, -1))
    normed = b.cast(b("layer_norm", grouped, epsilon=epsilon), x.dtype)
    if not num_groups or b.version < 21:  # The scale and the bias have one entry for each group.
        return b.shaped_as(affine(normed), x)
    return affine(b.shaped_as(normed, x))


@translates("LpNormalization")
def lp_norm(b: Emitter, x: Value, *, axis: int, p: int) -> Value:
    if p not in (1, 2):
        raise Untranslatable(f"its p is {p}")
    total = b("sum", b("abs" if p == 1 else "square", x), axes=[axis], keepdim=True)
    norm = total if p == 1 else b("sqrt", total)
    return b("divide", x, b("where", b("equal", norm, 0), b.array(1, x.dtype), norm))


@translates("LRN")
def lrn(b: Emitter, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    return b("lrn", x, size=size, alpha=alpha, beta=beta, bias=bias)
