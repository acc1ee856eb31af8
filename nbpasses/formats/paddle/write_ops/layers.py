"""Norms, softmax, attention and recurrent layers."""

from functools import partial
from typing import Any

import numpy as np

from nbpasses.formats import spelled_out
from nbpasses.formats.emitter import rank_of, require, size_of
from nbpasses.formats.lowering import BaseLowering
from nbpasses.formats.paddle.lowering import Lowering, writes
from nbpasses.formats.paddle.read_ops.layers import CELLS, GATE_ORDER
from nbpasses.ir import Value
from nbpasses.ops import OPS, constant

_LARGEST_EPSILON = float(np.float32(0.001))


def _lost_rows(out: BaseLowering, scores: Value, shares: Value) -> Value:
    """oneDNN's maximum of minus infinities is finite, so they are counted as booleans."""
    row = {"axes": (-1,), "keepdim": True}
    is_hidden = out("min", out("equal", scores, out.constant(-np.inf, scores.dtype)), **row)
    is_sound = out("min", out("less_than", scores, out.constant(np.inf, scores.dtype)), **row)
    return out("logical_or", is_hidden, out("logical_not", is_sound))


writes("attention", dynamic_attrs="scale")(partial(spelled_out.attention, find_lost=_lost_rows))


@writes("batch_norm")
def batch_norm(
    out: Lowering, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> Value:
    if not 0 <= epsilon <= _LARGEST_EPSILON:  # Paddle refuses a larger one.
        variance, epsilon = out("scale", variance, bias=epsilon), 0
    outputs = {"Y": out.like(out.node.output)}
    for name, value in (("Mean", mean), ("Variance", variance)):
        outputs[f"{name}Out"] = value
        outputs[f"Saved{name}"] = out.like(value)
    attrs = {"epsilon": float(epsilon), "momentum": 0.9, "data_layout": "NCHW", "is_test": True}
    attrs |= {"use_global_stats": True, "trainable_statistics": False}
    operands = {"Scale": scale, "Bias": out.private(bias), "Mean": mean, "Variance": variance}
    return out.put("batch_norm", attrs, outputs, X=x, **operands)


@writes("layer_norm")
def layer_norm(out: Lowering, x: Value, *affine: Value, axis: int, epsilon: float) -> Value:
    axis %= rank_of(x)
    if axis == 0 or not 0 <= epsilon <= _LARGEST_EPSILON:  # Paddle's op takes neither.
        over = {"axes": tuple(range(axis, rank_of(x))), "keepdim": True}
        centred = out("subtract", x, out("mean", x, **over))
        variance = out("mean", out("square", centred), **over)
        result = out("divide", centred, out("sqrt", out("scale", variance, bias=epsilon)))
    else:
        flat = {}
        if len(affine) == 2 and all(
            v.is_static and v.dims == (x.shape or ())[axis:] for v in affine
        ):
            flat, affine = (
                {"Scale": out.reshape(affine[0], -1), "Bias": out.reshape(affine[1], -1)},
                (),
            )
        attrs = {"begin_norm_axis": axis, "epsilon": float(epsilon)}
        result = out.put("layer_norm", attrs, "Y Mean Variance", X=x, **flat)
    for op, operand in zip(("multiply", "add"), affine, strict=False):
        result = out(op, result, operand)
    return result


@writes("log_softmax")
def log_softmax(out: Lowering, x: Value, *, axis: int) -> Value:
    """Paddle's own op raises whatever lies more than 64 below the largest."""
    over = {"axes": (axis,), "keepdim": True}
    shifted = out("subtract", x, out("max", x, **over))
    return out("subtract", shifted, out("log", out("sum", out("exp", shifted), **over)))


@writes("softmax")
def softmax(out: Lowering, x: Value, *, axis: int) -> Value:
    return out.put(out.node.op, {"axis": axis}, X=x)


@writes("lstm gru simple_rnn")
def recurrent(
    out: Lowering, x: Value, weight: Value, *others: Value, reverse: bool, **attrs: Any
) -> list[Value]:
    """`x` is already multiplied, so Paddle's input matrix only puts the gates in its order."""
    cell, width = out.node.op, size_of(weight, 1)
    mode = next(name for name, ours in CELLS.items() if ours == cell)
    changed = {name: given for name, given in attrs.items() if given != OPS[cell].defaults[name]}
    if changed == {"activations": ("relu",)}:
        mode, changed = "RNN_RELU", {}
    require(not changed, f"Paddle's has no `{next(iter(changed), '')}`")
    order = np.argsort(GATE_ORDER[cell])
    rows = np.add.outer(order * width, range(width)).ravel()
    bias = zeros = out.constant(np.zeros(len(rows)), x.dtype)
    if cell == "lstm":
        peepholes = constant(others[0])
        require(peepholes is not None and not peepholes.any(), "Paddle's has no peepholes")
    elif cell == "gru":
        bias = out("gather", others[0], out.constant(rows))
    count, others = 1 + (cell == "lstm"), others[cell != "simple_rnn" :]
    lengths = out.cast(others[count], np.int32) if others[count:] else None
    require(not (reverse and lengths), "it runs backwards over sequences of several lengths")
    shape = out.ints(1, out.dims(x, 1, 2), width)
    first = [out("expand", state, shape=shape) for state in others[:count]]
    matrices = [
        out.constant(np.eye(len(rows))[rows], x.dtype),
        out("gather", weight, out.constant(rows)),
    ]
    last = [out.like(state) for state in first]
    outputs: dict[str, Any] = {"Out": out.like(out.node.output), "State": last}
    outputs |= {slot: out.fresh(np.uint8, None) for slot in ("Reserve", "DropoutState")}
    sizes = {"input_size": len(rows), "hidden_size": width, "num_layers": 1, "is_bidirec": False}
    sequence = out.put(
        "rnn",
        sizes | {"mode": mode, "dropout_prob": 0.0, "is_test": True, "seed": 0},
        outputs,
        Input=_reversed(out, x) if reverse else x,
        PreState=first,
        WeightList=[*matrices, zeros, bias],
        SequenceLength=lengths,
    )
    states = [out("squeeze", state, axes=(0,)) for state in last]
    return [_reversed(out, sequence) if reverse else sequence, *states]


def _reversed(out: Lowering, x: Value) -> Value:
    return out.put("flip", {"axis": (0,)}, {"Out": out.fresh(x.dtype, x.shape)}, X=x)
