"""Norms, softmax, dropout and recurrent layers."""

import numpy as np

from nbpasses.formats.emitter import (
    rank_of,
    require,
    size_of,
)
from nbpasses.formats.paddle.call import Call, reads
from nbpasses.ir import Value

TRAINING = "it was exported in training mode: call `eval()` before exporting"

# Where each of our gates is among Paddle's.
GATE_ORDER = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "simple_rnn": (0,)}
CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "simple_rnn", "RNN_RELU": "simple_rnn"}


def channels_first(call: Call, x: Value, data_format: str) -> Value:
    if not data_format.endswith("C") or rank_of(x) < 3:
        return x
    return call("transpose", x, perm=(0, rank_of(x) - 1, *range(1, rank_of(x) - 1)))


def in_format(call: Call, x: Value, data_format: str) -> Value:
    """The inverse of `channels_first`."""
    if not data_format.endswith("C") or rank_of(x) < 3:
        return x
    return call("transpose", x, perm=(0, *range(2, rank_of(x)), 1))


@reads(
    "batch_norm sync_batch_norm",
    results="Y",
    data_format="data_layout",
    ignore="momentum MomentumTensor",
)
def batch_norm(
    call: Call,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Value:
    require(use_global_stats or (is_test and not trainable_statistics), TRAINING)
    scale = scale or call("full", shape=mean.dims, value=1.0, dtype=mean.dtype.name)
    bias = bias or call("full", shape=mean.dims, dtype=mean.dtype.name)
    x = channels_first(call, x, data_format)
    result = call("batch_norm", x, scale, bias, mean, variance, epsilon=epsilon)
    return in_format(call, result, data_format)


@reads("layer_norm", results="Y")
def layer_norm(
    call: Call,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Value:
    """Paddle keeps the scale and the bias flat."""
    axis = begin_norm_axis % rank_of(x)
    if axis < rank_of(x) - 1:
        scale, bias = (v and call("reshape", v, shape=call.dims(x, axis)) for v in (scale, bias))
    result = call("layer_norm", x, scale, scale and bias, axis=axis, epsilon=epsilon)
    return call("add", result, bias) if bias and not scale else result


def _per_channel(call: Call, x: Value, scale: Value | None, bias: Value | None) -> Value:
    for op, operand in (("multiply", scale), ("add", bias)):
        if operand is not None:
            x = call(op, x, call.reshape(operand, -1, *[1] * (rank_of(x) - 2)))
    return x


@reads("instance_norm", results="Y")
def instance_norm(
    call: Call,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-5,
) -> Value:
    return _per_channel(call, call("layer_norm", x, axis=2, epsilon=epsilon), scale, bias)


@reads("group_norm", results="Y", data_format="data_layout")
def group_norm(
    call: Call,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Value:
    x = channels_first(call, x, data_format)
    normal = call("layer_norm", call.reshape(x, 0, groups, -1), axis=2, epsilon=epsilon)
    normal = call("reshape", normal, shape=call.dims(x))
    return in_format(call, _per_channel(call, normal, scale, bias), data_format)


@reads("softmax log_softmax", ignore="data_format")
def softmax(call: Call, x: Value, *, axis: int = -1) -> Value:
    return call(call.type, x, axis=axis)


@reads("dropout", p="dropout_prob", mode="dropout_implementation", ignore="seed fix_seed")
def dropout(
    call: Call,
    x: Value,
    seed_tensor: Value | None = None,
    p: float = 0.5,
    *,
    is_test: bool = False,
    mode: str = "downgrade_in_infer",
) -> Value:
    require(is_test or not p, TRAINING)
    return call("assign", x) if mode == "upscale_in_train" else call("scale", x, scale=1 - p)


@reads(
    "rnn",
    results="Out DropoutState State",
    x="Input",
    pre_state="PreState",
    weights="WeightList",
    lengths="SequenceLength",
    ignore="4 input_size hidden_size seed",
)
def rnn(
    call: Call,
    x: Value,
    pre_state: list[Value],
    weights: list[Value],
    lengths: Value | None = None,
    *,
    mode: str,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
) -> tuple[Value, None, list[Value]]:
    """`weights` holds each direction's two matrices, then each direction's two biases."""
    require(is_test or not dropout_prob, TRAINING)
    directions, half = 1 + is_bidirec, len(weights) // 2
    require(half == 2 * directions * num_layers, "it lacks biases")
    last_states = []
    for layer in range(num_layers):
        sequences = []
        for index in range(layer * directions, (layer + 1) * directions):
            own = weights[2 * index : 2 * index + 2] + weights[half + 2 * index :][:2]
            state = [call("gather", each, call.constant(index)) for each in pre_state]
            reverse = bool(index % directions)
            sequence, *state = _direction(call, mode, x, own, state, lengths, reverse)
            sequences.append(sequence)
            last_states.append([call("unsqueeze", each, axes=(0,)) for each in state])
        x = call("concat", *sequences, axis=2) if is_bidirec else sequences[0]
    return x, None, [call("concat", *parts) for parts in zip(*last_states, strict=True)]


def _direction(
    call: Call,
    mode: str,
    x: Value,
    weights: list[Value],
    state: list[Value],
    lengths: Value | None,
    reverse: bool,
) -> list[Value]:
    cell, width = CELLS[mode], size_of(weights[1], 1)
    require(width < 2**20, "it is too wide")
    rows = call.constant(np.add.outer(np.multiply(GATE_ORDER[cell], width), range(width)).ravel())
    w_input, w_hidden, b_input, b_hidden = (call("gather", each, rows) for each in weights)
    bias = b_input if cell == "gru" else call("add", b_input, b_hidden)
    x = call("add", call("matmul", x, w_input, transpose_y=True), bias)
    extra = {"gru": b_hidden, "lstm": call.constant(np.zeros(3), x.dtype)}.get(cell)
    attrs = {"activations": ("relu",)} if mode == "RNN_RELU" else {}
    operands = (x, w_hidden, extra, *state, lengths)
    return call.several(1 + len(state), cell, *operands, reverse=reverse, **attrs)
