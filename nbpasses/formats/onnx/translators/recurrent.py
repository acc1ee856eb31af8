"""RNN, GRU and LSTM: a matmul over all steps, then a recurrence, for each direction."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.formats.onnx.emitter import Emitter, Untranslatable, translates
from nbpasses.formats.onnx.translators.microsoft import dynamic_matmul
from nbpasses.ir import Value
from nbpasses.ops import OPS

_OPS = {"RNN": "simple_rnn", "GRU": "gru", "LSTM": "lstm"}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each activation's op, with the attributes that take an alpha and a beta, and their defaults.
ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    **{name: (name, {}) for name in ("relu", "tanh", "sigmoid", "softplus")},
    "affine": ("scale", {"scale": 1.0, "bias": 0.0}),
    "elu": ("elu", {"alpha": 1.0}),
    "hardsigmoid": ("hardsigmoid", {"slope": 0.2, "offset": 0.5}),
    "leakyrelu": ("leaky_relu", {"alpha": 0.01}),
}


def _activations(names: tuple[str, ...], *parameters: tuple[float, ...]) -> Iterator[Any]:
    supplies = [iter(numbers) for numbers in parameters]
    for name in names:
        if name.lower() not in ACTIVATIONS:
            raise Untranslatable(f"it has the activation {name}")
        op, defaults = ACTIVATIONS[name.lower()]
        pairs = zip(defaults.items(), supplies, strict=False)
        attrs = [(key, next(supply, default)) for (key, default), supply in pairs]
        yield (op, *attrs) if attrs else op


@translates(*_OPS)
def recurrent(
    b: Emitter,
    x: Value,
    input_weights: Value,
    own_weights: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    direction: str,
    hidden_size: int = 0,
    layout: int = 0,
    activations: tuple[str, ...] = (),
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
    input_forget: int = 0,
    _project: Callable[[int], Value] | None = None,
) -> tuple[Value, ...]:
    """A quantised LSTM gives `_project(direction)`: the product of `x` and the input weights."""
    op, directions = _OPS[b.op_type], _REVERSED[direction]
    if b.dim(own_weights, 0) != len(directions) and own_weights.is_static:
        raise ShapeError(f"its weights are not those of a {direction} layer")
    if layout:
        x, hidden, cell = (v and b.transpose(v, (1, 0, 2)) for v in (x, hidden, cell))  # type: ignore[assignment]
    functions = list(_activations(activations, activation_alpha, activation_beta))
    each = len(OPS[op].defaults["activations"])

    def part(value: Value | None, index: int, absent: Any = 0) -> Value:
        return b.pick(value, index) if value else b.array(absent, x.dtype)

    runs = []
    for index, reverse in enumerate(directions):
        attrs: dict[str, Any] = {"reverse": reverse, "clip": clip}
        attrs["activations"] = functions[index * each : (index + 1) * each] or None
        if _project:
            gates = _project(index)
        else:
            gates = b("matmul", x, part(input_weights, index), transpose_y=True)
        if biases:
            outer, inner = b.node("split", [part(biases, index)], {"parts": 2}, 2).outputs
            gates = b("add", gates, outer if op == "gru" else b("add", outer, inner))
        operands = [part(hidden, index)]
        if op == "gru":
            attrs["linear_before_reset"] = bool(linear_before_reset)
            if not biases:
                inner = b("full", shape=b.vector(b.dim(own_weights, 1)), dtype=x.dtype.name)
            operands = [inner, *operands]
        elif op == "lstm":
            attrs["coupled"] = bool(input_forget)
            attrs["rounds_hidden"] = True if _project else None
            operands = [part(peepholes, index, np.zeros(3)), *operands, part(cell, index)]
        inputs = [gates, part(own_weights, index), *operands, lengths]
        runs.append(b.node(op, inputs, attrs, 3 if op == "lstm" else 2).outputs)
    results = []
    for position, parts in enumerate(zip(*runs, strict=True)):
        axis = layout + (position == 0)
        if layout and position == 0:
            parts = tuple(b.transpose(steps, (1, 0, 2)) for steps in parts)
        stacked = [b.unsqueeze(value, axis) for value in parts]
        results.append(b("concat", *stacked, axis=axis) if len(stacked) > 1 else stacked[0])
    return tuple(results)


@translates("com.microsoft.DynamicQuantizeLSTM")
def quantized_lstm(
    b: Emitter,
    x: Value,
    input_weights: Value,
    own_weights: Value,
    *operands: Any,
    direction: str = "forward",
    hidden_size: int = 0,
    activations: tuple[str, ...] = (),
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    clip: float | None = None,
    input_forget: int = 0,
) -> tuple[Value, ...]:
    """The input is rounded to bytes, and so is the hidden state at each step."""
    *optional, input_scale, input_zero, own_scale, own_zero = operands

    def project(index: int) -> Value:
        factors = (b.pick(value, index) for value in (input_weights, input_scale, input_zero))
        return dynamic_matmul(b, x, *factors)

    scale, zero = (b.reshape(v, b.dim(own_weights, 0), 1, -1) for v in (own_scale, own_zero))
    b.op_type = "LSTM"
    return recurrent(
        b,
        x,
        input_weights,
        b.transpose(b("dequantize", own_weights, scale, zero), (0, 2, 1)),
        *optional,
        direction=direction,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        clip=clip,
        input_forget=input_forget,
        _project=project,
    )
