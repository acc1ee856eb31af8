"""Reductions, searches and running totals."""

from typing import Any

import numpy as np

from nbpasses.formats.emitter import Ints, Number, rank_of
from nbpasses.formats.onnx.writer.lowering import (
    AS_FLOATS,
    HALVES,
    SHORT_INTEGERS,
    Lowering,
    computed_in,
    writes,
)
from nbpasses.ir import UNKNOWN, Value
from nbpasses.ops.dims import axes_in

_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min"}
_REDUCTIONS |= {"mean": "Mean", "logsumexp": "LogSumExp"}
# Over no elements, the largest int32 is a negative number, which would be true.
_ORDERED = {"bool": "uint8", "int16": "int32", "uint16": "int32", "uint32": "int64"}


def _reduce(out: Lowering, x: Value, *, axes: Ints | None, keepdim: bool) -> Value:
    if axes == ():
        return x
    if isinstance(axes, tuple) and x.shape:  # On an empty tensor, ONNX Runtime needs them positive.
        axes = axes_in(axes, len(x.shape))
    kind, given = f"Reduce{_REDUCTIONS[out.node.op]}", None if axes is None else out.vector(axes)
    return out.put(kind, x, given, keepdims=keepdim, noop_with_empty_axes=isinstance(axes, Value))


writes("sum prod", dynamic_attrs="axes")(computed_in(SHORT_INTEGERS)(_reduce))
writes("max min", dynamic_attrs="axes")(computed_in(_ORDERED)(_reduce))
writes("mean logsumexp", dynamic_attrs="axes")(computed_in(AS_FLOATS)(_reduce))


@writes("argmax argmin")
@computed_in(SHORT_INTEGERS)
def search(out: Lowering, x: Value, *, axis: int, keepdim: bool, last: bool) -> Value:
    kind = f"Arg{out.node.op[3:].title()}"
    return out.put(kind, x, axis=axis, keepdims=keepdim, select_last_index=last)


@writes("topk", dynamic_attrs="k")
@computed_in(SHORT_INTEGERS)
def topk(out: Lowering, x: Value, *, k: int | Value, axis: int, largest: bool) -> list[Value]:
    results = [out.like(out.node.output), out.fresh(np.int64, out.node.output.shape)]
    return out.put_several(
        "TopK", [x, out.vector(out.ints(k))], results, axis=axis, largest=largest
    )


@writes("unique")
@computed_in(HALVES, dict.fromkeys([*SHORT_INTEGERS, "int32"], "int64"))
def unique(out: Lowering, x: Value, *, axis: int, sort: bool) -> list[Value]:
    results = [out.like(value) for value in out.node.outputs]
    return out.put_several("Unique", [x], results, axis=axis, sorted=sort)


@writes("cumsum", dynamic_attrs="axis")
@computed_in(SHORT_INTEGERS)
def cumsum(out: Lowering, x: Value, *, axis: int | Value, exclusive: bool, reverse: bool) -> Value:
    return out.put("CumSum", x, out.tensor(axis, np.int64), exclusive=exclusive, reverse=reverse)


@writes("cumprod logcumsumexp")
@computed_in(HALVES, SHORT_INTEGERS)
def running(out: Lowering, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Value:
    """The opset has neither op, so each is a Scan."""
    is_product, axis = out.node.op == "cumprod", axis % rank_of(x)
    dims = out.ints(out.dims(x, 0, axis), out.dims(x, axis + 1))
    first = out("full", shape=dims, value=1 if is_product else -np.inf, dtype=x.dtype.name)
    before, row = (out.fresh(x.dtype, (UNKNOWN,) * (rank_of(x) - 1)) for _ in range(2))
    with out.subgraph(before, row) as body:
        if is_product:
            after = out("multiply", before, row)
        else:
            pair = out("concat", *(out("unsqueeze", v, axes=(0,)) for v in (before, row)))
            after = out("logsumexp", pair, axes=(0,))
        body.outputs = [after, before if exclusive else after]
    attrs: dict[str, Any] = {"body": body, "num_scan_inputs": 1}
    for side in ("input", "output"):
        attrs |= {f"scan_{side}_axes": [axis], f"scan_{side}_directions": [int(reverse)]}
    # ONNX Runtime crashes on a Scan of no rows, so a neutral row is added and cut off again.
    rows = out("concat", x, out("unsqueeze", first, axes=(axis,)), axis=axis)
    _, totals = out.put_several("Scan", [first, rows], [out.like(before), out.like(rows)], **attrs)
    return out("slice", totals, starts=(0,), ends=(-1,), axes=(axis,))


@writes("fft", dynamic_attrs="axis length")
@computed_in(HALVES)
def fft(out: Lowering, x: Value, *, axis: Number, length: Number | None, **attrs: Any) -> Value:
    count = None if length is None else out.tensor(length, np.int64)
    return out.put("DFT", x, count, out.tensor(axis, np.int64), **attrs)


@writes("nms", dynamic_attrs="limit overlap threshold")
def nms(out: Lowering, *operands: Value, limit: Number, centred: bool, **bounds: Any) -> Value:
    inputs = [out.cast(value, np.float32) for value in operands] + [out.tensor(limit, np.int64)]
    given = (bounds[name] for name in ("overlap", "threshold"))
    inputs += [out.tensor(bound, np.float32) for bound in given if bound is not None]
    return out.put("NonMaxSuppression", *inputs, center_point_box=centred)
