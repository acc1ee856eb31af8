"""Recurrent layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbpasses.formats import spelled_out
from nbpasses.formats.emitter import require, size_of
from nbpasses.formats.onnx.translators.recurrent import ACTIVATIONS
from nbpasses.formats.onnx.writer.lowering import HALVES, Lowering, computed_in, writes
from nbpasses.ir import Value
from nbpasses.ops import OPS, constant

_KINDS = {"simple_rnn": "RNN", "gru": "GRU", "lstm": "LSTM"}
_SPELLINGS = {"hardsigmoid": "HardSigmoid", "leakyrelu": "LeakyRelu"}


def _activation_attrs(activations: Sequence[Any]) -> dict[str, Any]:
    known = {op: (name, parameters) for name, (op, parameters) in ACTIVATIONS.items()}
    names, alphas, betas = [], list[float](), list[float]()
    for activation in activations:
        op, *given = (activation,) if isinstance(activation, str) else activation
        require(op in known, f"ONNX's has no activation `{op}`")
        name, parameters = known[op]
        names.append(_SPELLINGS.get(name, name.title()))
        for supply, key in zip((alphas, betas), parameters, strict=False):
            supply.append(float(dict(given).get(key, OPS[op].defaults[key])))
    numbers = {"activation_alpha": alphas or None, "activation_beta": betas or None}
    return {"activations": names, **numbers}


def _unprojected(out: Lowering, x: Value, rows: int) -> tuple[Value, Value, Value]:
    """The input, matrix and bias that `x` was made from, as ONNX's op makes that product itself."""
    zeros = out("full", shape=(rows,), dtype=x.dtype.name)
    candidates: list[Sequence[Value | None]] = [(x, zeros)]
    if total := out.maker(x, "Add"):
        candidates = [total.inputs, total.inputs[::-1]]
    for product, bias in candidates:
        source, matrix = step.inputs if (step := out.maker(product, "MatMul")) else (None, None)
        if not (source and source.shape and matrix and matrix.shape and bias):
            continue
        if (len(source.shape), matrix.shape[1:], bias.shape) == (3, (rows,), (rows,)):
            return source, spelled_out.swapped(out, matrix), bias
    square = out("full", shape=(rows, rows), dtype=x.dtype.name)
    return x, out.put("EyeLike", square, result=out.fresh(x.dtype, square.shape)), zeros


def _rounding_lstm(
    out: Lowering, x: Value, weight: Value, *others: Value, reverse: bool, **attrs: Any
) -> list[Value]:
    """A scan of single steps, as the standard LSTM cannot round between them."""
    peepholes, hidden, cell, *lengths = others
    shape = out.ints(out.dims(x, 1, 2), size_of(weight, 1))
    first = [out("expand", state, shape=shape) for state in (hidden, cell)]
    before = [out.like(state) for state in first]
    gates, time = out.fresh(x.dtype, x.shape and x.shape[1:]), out.fresh(np.int64, ())
    with out.subgraph(*before, gates, time) as body:
        parameters = out.several(2, "choose_quantization", before[0])
        rounded = out("dequantize", out("quantize", before[0], *parameters), *parameters)
        operands = out("unsqueeze", gates, axes=(0,)), weight, peepholes, rounded, before[1]
        _, *after = out.several(3, "lstm", *operands, **attrs)
        result = after[0]
        if lengths:
            runs = out("less_than", time, out.reshape(out.cast(lengths[0], np.int64), -1, 1))
            result = out("where", runs, result, out.constant(0, x.dtype))
            after = [out("where", runs, *pair) for pair in zip(after, before, strict=True)]
        body.outputs = [*after, result]
    times = out("arange", end=out.tensor(out.vector(out.dims(x, 0, 1)), np.int64))
    *last, every = out.put_several(
        "Scan",
        [*first, x, times],
        [*map(out.like, first), out.like(out.node.outputs[0])],
        body=body,
        num_scan_inputs=2,
        scan_input_directions=[int(reverse)] * 2,
        scan_output_directions=[int(reverse)],
    )
    return [every, *last]


@writes("simple_rnn gru lstm")
@computed_in(HALVES)
def recurrent(
    out: Lowering,
    x: Value,
    weight: Value,
    *others: Value,
    reverse: bool,
    activations: Sequence[Any],
    clip: float | None,
    coupled: bool | None = None,
    linear_before_reset: bool | None = None,
    rounds_hidden: bool = False,
) -> list[Value]:
    if rounds_hidden:
        options = {"activations": activations, "clip": clip, "coupled": coupled}
        return _rounding_lstm(out, x, weight, *others, reverse=reverse, **options)
    cell, (rows, width) = out.node.op, (size_of(weight, axis) for axis in (0, 1))
    own, others = others[0], others[cell != "simple_rnn" :]
    count, dtype = 1 + (cell == "lstm"), x.dtype
    shape = out.ints(1, out.dims(x, 1, 2), width)
    first: list[Value | None] = [out("expand", state, shape=shape) for state in others[:count]]
    lengths = out.cast(others[count], np.int32) if others[count:] else None
    source, matrix, bias = _unprojected(out, x, rows)
    inner_bias = out("expand", own if cell == "gru" else out.constant(0, dtype), shape=(rows,))
    parameters = matrix, weight, out("concat", bias, inner_bias)
    if cell == "lstm" and ((known := constant(own)) is None or known.any()):
        first.append(out.reshape(out("expand", out.reshape(own, 3, -1), shape=(3, width)), 1, -1))
    sequence, *last = out.put_several(
        _KINDS[cell],
        [source, *(out("unsqueeze", each, axes=(0,)) for each in parameters), lengths, *first],
        [out.fresh(dtype, None) for _ in range(1 + count)],
        hidden_size=width,
        direction="reverse" if reverse else "forward",
        clip=None if clip is None else float(clip),
        input_forget=coupled,
        linear_before_reset=linear_before_reset,
        **_activation_attrs(activations),
    )
    results = zip((sequence, *last), (1, 0, 0), out.node.outputs, strict=False)
    return [
        out.put("Squeeze", v, out.constant([axis]), result=out.like(own))
        for v, axis, own in results
    ]
