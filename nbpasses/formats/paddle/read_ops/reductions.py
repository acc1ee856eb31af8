"""Reductions, searches and running totals."""

import math

from nbpasses.formats.emitter import (
    Number,
    rank_of,
    require,
)
from nbpasses.formats.paddle.call import Call, reads
from nbpasses.ir import Value

REDUCTIONS = ("sum", "mean", "prod", "max", "min")
_OURS = {"any": "max", "all": "min", "amax": "max", "amin": "min"}
_NAMES = [*REDUCTIONS, *_OURS]


@reads(
    " ".join([*_NAMES, "logsumexp"]),
    " ".join([*(f"reduce_{name}" for name in _NAMES), "logsumexp"]),
    axis="dim",
    keepdim="keep_dim",
    ignore="dtype in_dtype out_dtype",
)
def reduce(
    call: Call,
    x: Value,
    axis: tuple[int, ...] = (),
    *,
    keepdim: bool = False,
    reduce_all: bool = False,
) -> Value:
    name = call.type.removeprefix("reduce_")
    axes = None if reduce_all or not axis or not rank_of(x) else axis
    x = call.cast(x, call.result_dtype())
    return call(_OURS.get(name, name), x, axes=axes, keepdim=keepdim)


@reads("mean_all", "mean")
def mean_all(call: Call, x: Value) -> Value:
    return call("mean", x)


@reads("p_norm", ignore="epsilon")
def p_norm(
    call: Call,
    x: Value,
    *,
    porder: float = 2.0,
    axis: int = -1,
    keepdim: bool = False,
    asvector: bool = False,
) -> Value:
    over = {"axes": None if asvector else (axis,), "keepdim": keepdim}
    if porder == 2:
        return call("sqrt", call("sum", call("square", x), **over))
    require(porder in (1, math.inf), f"its order is {porder}")
    return call("sum" if porder == 1 else "max", call("abs", x), **over)


@reads("norm")
def normalize(call: Call, x: Value, *, axis: int, epsilon: float = 1e-10) -> Value:
    squares = call("sum", call("square", x), axes=(axis,), keepdim=True)
    return call("divide", x, call("sqrt", call("scale", squares, bias=epsilon)))


@reads("argmax argmin", "arg_max arg_min", ignore="dtype")
def search(
    call: Call, x: Value, axis: int = -1, *, keepdims: bool = False, flatten: bool = False
) -> Value:
    op = call.type.replace("_", "")
    if flatten:
        found = call(op, call.reshape(x, -1))
        found = call.reshape(found, *[1] * rank_of(x)) if keepdims else found
    else:
        found = call(op, x, axis=axis, keepdim=keepdims)
    return call.cast(found, call.result_dtype())


@reads("topk", "top_k top_k_v2", results="Out Indices", ignore="sorted")
def topk(
    call: Call, x: Value, k: Number = 1, *, axis: int = -1, largest: bool = True
) -> tuple[Value, ...]:
    k = k if isinstance(k, Value) else int(k)
    return tuple(call.several(2, "topk", x, k=k, axis=axis, largest=largest))


@reads("argsort", results="Out Indices", ignore="stable")
def argsort(call: Call, x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, ...]:
    axis %= rank_of(x)
    length = call.dims(x, axis, axis + 1)
    k = length if isinstance(length, Value) else length[0]
    return topk(call, x, k, axis=axis, largest=descending)


@reads("cumsum")
def cumsum(
    call: Call,
    x: Value,
    axis: int = -1,
    *,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    x = call.cast(call.reshape(x, -1) if flatten else x, call.result_dtype())
    return call("cumsum", x, axis=axis, exclusive=exclusive, reverse=reverse)
