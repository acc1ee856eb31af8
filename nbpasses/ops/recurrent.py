"""Recurrent layers, one direction each.

`x` is [steps, batch, gates * width] and already holds the input's product and bias, which `matmul`
computes for all steps at once. `weight` is [gates * width, width]. States broadcast to
[batch, width]. Past an item's entry in `lengths`, its result is zero and its state is kept.
The results are every step's hidden state, then the last states.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, Node, Shape, Value
from nbpasses.ops.dims import product, same, shape_of
from nbpasses.ops.quantization import choose_quantization, dequantize, quantize
from nbpasses.ops.registry import OPS, register_op

# The name of an element-wise op, or that name followed by (attribute, value) pairs.
Activation = str | tuple[Any, ...]


def _activation(given: Activation, clip: float | None = None) -> Callable[[Array], Array]:
    name, *attrs = (given,) if isinstance(given, str) else given
    if name not in OPS or not OPS[name].elementwise:
        raise ShapeError(f"the activation `{name}` is not an element-wise op")
    function = partial(OPS[name].reference, **dict(attrs))
    return function if clip is None else lambda x: function(x.clip(-clip, clip))


def _declare(gates: int, states: int) -> Callable[[Any], Any]:
    def shapes(x: Value, weight: Value, *others: Value, **attrs: Any) -> list[Shape]:
        (steps, batch, depth), (rows, width) = shape_of(x, 3), shape_of(weight, 2)
        same(same(depth, rows, "the gates"), product([gates, width]), "the gates")
        return [(steps, batch, width), *[(batch, width)] * states]

    def flops(node: Node) -> int:
        return 2 * node.inputs[0].size * node.inputs[1].dims[1]

    return register_op(
        shape=shapes, dtype=lambda x, *o, **a: [x.dtype] * (1 + states), flops=flops, scans=True
    )


def _scan(
    step: Callable[..., Sequence[Array]],
    x: Array,
    weight: Array,
    initial: Sequence[Array],
    lengths: Array | None,
    reverse: bool,
) -> list[Array]:
    result = np.zeros((*x.shape[:2], weight.shape[1]), x.dtype)
    state = [np.broadcast_to(array, result.shape[1:]) for array in initial]
    shortest = len(x) if lengths is None else int(lengths.min(initial=len(x)))
    for time in range(len(x))[:: -1 if reverse else 1]:
        new = step(x[time], *state)
        if lengths is None or time < shortest:
            result[time], state = new[0], list(new)
            continue
        running = (time < lengths)[:, None]
        result[time] = np.where(running, new[0], 0)
        state = [np.where(running, a, b) for a, b in zip(new, state, strict=True)]
    return [result, *state]


@_declare(gates=1, states=1)
def simple_rnn(
    x: Array,
    weight: Array,
    hidden: Array,
    lengths: Array | None = None,
    *,
    reverse: bool = False,
    activations: tuple[Activation, ...] = ("tanh",),
    clip: float | None = None,
) -> list[Array]:
    activate = _activation(activations[0], clip)
    return _scan(lambda t, h: [activate(t + h @ weight.T)], x, weight, [hidden], lengths, reverse)


@_declare(gates=3, states=1)
def gru(
    x: Array,
    weight: Array,
    bias: Array,
    hidden: Array,
    lengths: Array | None = None,
    *,
    reverse: bool = False,
    linear_before_reset: bool = True,
    activations: tuple[Activation, ...] = ("sigmoid", "tanh"),
    clip: float | None = None,
) -> list[Array]:
    """The gates are update, reset, candidate. `bias` is added to the product with `weight`."""
    gate, activate = (_activation(given, clip) for given in activations)
    width, matrix = weight.shape[1], np.ascontiguousarray(weight.T)
    gated = 2 * width

    def step(given: Array, h: Array) -> list[Array]:
        own = h @ matrix + bias
        gates = gate(given[:, :gated] + own[:, :gated])
        update, reset = gates[:, :width], gates[:, width:]
        if linear_before_reset:
            recalled = reset * own[:, gated:]
        else:
            recalled = (reset * h) @ weight[gated:].T + bias[gated:]
        return [(1 - update) * activate(given[:, gated:] + recalled) + update * h]

    return _scan(step, x, weight, [hidden], lengths, reverse)


@_declare(gates=4, states=2)
def lstm(
    x: Array,
    weight: Array,
    peepholes: Array,
    hidden: Array,
    cell: Array,
    lengths: Array | None = None,
    *,
    reverse: bool = False,
    coupled: bool = False,
    rounds_hidden: bool = False,
    activations: tuple[Activation, ...] = ("sigmoid", "tanh", "tanh"),
    clip: float | None = None,
) -> list[Array]:
    """The gates are input, output, forget, cell; `peepholes` has the first three, or three zeros.

    If `coupled`, the forget gate is one minus the input gate. If it `rounds_hidden`, each step
    multiplies the hidden state as rounded to bytes, with one scale for the whole batch.
    """
    gate, activate = (_activation(given, clip) for given in activations[:2])
    squash = _activation(activations[2])
    width, matrix = weight.shape[1], np.ascontiguousarray(weight.T)
    peep = peepholes.reshape(3, 1, -1) if peepholes.any() else None

    def step(given: Array, h: Array, c: Array) -> list[Array]:
        if rounds_hidden:
            parameters = choose_quantization(h)
            h = dequantize(quantize(h, *parameters), *parameters)
        sums = (given + h @ matrix).reshape(-1, 4, width).swapaxes(0, 1)
        enter, leave, forget = gate(sums[:3] if peep is None else sums[:3] + peep * c)
        c = (1 - enter if coupled else forget) * c + enter * activate(sums[3])
        if peep is not None:  # The output gate looks at the new cell.
            leave = gate(sums[1] + peep[1] * c)
        return [leave * squash(c), c]

    return _scan(step, x, weight, [hidden, cell], lengths, reverse)
