"""Reductions, searches and running totals."""

from typing import Any

from nbpasses.formats.onnx.emitter import Emitter, given, translates
from nbpasses.ir import Value

# The op before the reduction, the reduction, and the op after it.
_REDUCTIONS = {
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceLogSum": (None, "sum", "log"),
    "ReduceLogSumExp": (None, "logsumexp", None),
    "ReduceMax": (None, "max", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMin": (None, "min", None),
    "ReduceProd": (None, "prod", None),
    "ReduceSum": (None, "sum", None),
    "ReduceSumSquare": ("square", "sum", None),
}


@translates(*_REDUCTIONS)
def reduction(
    b: Emitter, x: Value, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Value:
    before, op, after = _REDUCTIONS[b.op_type]
    axes = given(axes) if isinstance(axes, Value) else axes or None
    if isinstance(axes, Value) and not axes.is_static and not noop_with_empty_axes:
        axes = b.if_empty(axes, b("arange", end=b("shape", b("shape", x))))
    x = b(before, x) if before else x
    if axes is not None or not noop_with_empty_axes:
        x = b(op, x, axes=axes, keepdim=bool(keepdims))
    return b(after, x) if after else x


@translates("ArgMax", "ArgMin")
def search(b: Emitter, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
    return b(b.op_type.lower(), x, axis=axis, keepdim=bool(keepdims), last=bool(select_last_index))


@translates("CumSum", "CumProd", "LogCumSumExp")
def running(b: Emitter, x: Value, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return b(b.op_type.lower(), x, axis=axis, exclusive=bool(exclusive), reverse=bool(reverse))
