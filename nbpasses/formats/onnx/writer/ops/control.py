"""Branches, loops, and the ops that planning makes."""

from typing import Any

import numpy as np

from nbpasses.formats.onnx.writer.lowering import Lowering, writes
from nbpasses.ir import Value
from nbpasses.ops.batch import batch_items, batch_slices
from nbpasses.ops.control import FOR_EACH
from nbpasses.ops.misfit import MISFIT


def _flag(out: Lowering, condition: Value) -> Value:
    return out.tensor(condition, bool)


def _results(out: Lowering) -> list[Value]:
    return [out.like(value) for value in out.node.outputs]


@writes("if")
def if_(out: Lowering, condition: Value, *arguments: Value) -> list[Value]:
    branches = {}
    for name, region in zip(("then_branch", "else_branch"), out.node.regions, strict=True):
        with out.subgraph() as branches[name]:
            branches[name].outputs = out.inline(region, arguments)[: len(out.node.outputs)]
    # If takes one element at any rank. `carry` knows a merged decoder by its flag, as it is fed.
    return out.put_several("If", [out.cast(condition, bool)], _results(out), **branches)


@writes("while")
def while_(out: Lowering, condition: Value, *arguments: Value) -> list[Value]:
    (region,) = out.node.regions
    count = len(region.outputs) - 1
    carried = [out.like(value) for value in region.inputs[:count]]
    with out.subgraph(out.fresh(np.int64, ()), out.fresh(bool, ()), *carried) as body:
        again, *following = out.inline(region, [*carried, *arguments[count:]])
        body.outputs = [_flag(out, again), *following]
    inputs = [None, _flag(out, condition), *arguments[:count]]
    return out.put_several("Loop", inputs, [out.like(value) for value in carried], body=body)


@writes("append")
def append(out: Lowering, stack: Value, item: Value) -> Value:
    """An empty stack takes the item's shape first."""
    shape = out.ints(out.dims(stack, 0, 1), out.dims(item))
    stack = out("reshape", stack, shape=shape, allow_zero=True)
    return out.put("Concat", stack, out("unsqueeze", item, axes=(0,)), axis=0)


@writes(MISFIT)
def misfit(out: Lowering, *operands: Value, cause: str, **attrs: Any) -> list[Value]:
    """An index out of range, which is random so that a runtime meets it only in this branch."""
    draw = out.put(
        "RandomUniform", result=out.fresh(np.float32, (1,)), shape=[1], low=1.0, high=2.0
    )
    failure = out("gather", out.constant([0]), out.cast(draw, np.int64))
    results = []
    for value in out.node.outputs:
        dims = out.constant([dim if isinstance(dim, int) else 1 for dim in value.shape or ()])
        # With sizes that follow from it, inference takes those of the other branch.
        zero = out.put("Squeeze", failure, result=out.fresh(np.int64, ()))
        results.append(
            out.put(
                "Expand",
                out.cast(zero, value.dtype),
                out("add", dims, zero),
                result=out.like(value),
            )
        )
    return results


@writes(FOR_EACH)
def for_each(
    out: Lowering, *arguments: Value, slices: int, sizes: tuple[int, ...], cut: tuple[bool, ...]
) -> list[Value]:
    items, regions, results = batch_items(slices, sizes), out.node.regions, []
    for region, taken in batch_slices(slices, sizes):
        parts = list(arguments)
        for index in np.flatnonzero(cut):
            x = parts[index]
            rows = out(
                "slice", out.reshape(x, items, -1), starts=(taken.start,), ends=(taken.stop,)
            )
            parts[index] = out.reshape(rows, -1, *x.dims[1:])
        results.append(out.inline(regions[region], parts))
    return [out("concat", *parts) for parts in zip(*results, strict=True)]


@writes("stage")
def stage(out: Lowering, *arguments: Value, rest: Any, shapes: Any) -> list[Value]:
    return out.inline(rest.compiler.graph, arguments)
