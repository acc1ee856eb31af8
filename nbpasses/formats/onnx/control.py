"""If, Loop and Scan, as `if` and `while` with closed regions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto

from nbpasses.errors import FormatError, ShapeError
from nbpasses.formats.onnx.block import GraphScope, Item, MisfitError, UntypedResults
from nbpasses.formats.onnx.emitter import Emitter, Untranslatable, translates
from nbpasses.formats.onnx.tensors import text
from nbpasses.ir import UNKNOWN, Graph, Shape, Value
from nbpasses.ops import emit, scalar
from nbpasses.ops.misfit import MISFIT, misfit_attrs
from nbpasses.ops.origin import unknown_ops

# Given the body's emitter, the step number and the carried values: those for the next step, and
# the step's own results.
Step = Callable[[Emitter, Value, list[Value]], tuple[list[Value], list[Value]]]


def _run(block: GraphScope, proto: GraphProto, arguments: Sequence[Value] = ()) -> list[Item]:
    if len(proto.input) != len(arguments):
        raise FormatError(f"its subgraph takes {len(proto.input)} inputs, not {len(arguments)}")
    for declared, value in zip(proto.input, arguments, strict=True):
        block.define(declared.name, value)
    return block.run(proto)


def _tensors(block: GraphScope, items: Sequence[Item]) -> list[Value]:
    tensors = [item for item in items if isinstance(item, Value)]
    if len(tensors) < len(items) or any(value in block.model.foreign for value in tensors):
        raise Untranslatable("its subgraph gives a sequence or another unsupported type")
    if not block.model.guessed.isdisjoint(tensors):
        raise UntypedResults(tuple(unknown_ops(block.graph)))
    return tensors


def _close(region: Graph, results: Sequence[Value]) -> None:
    for index, value in enumerate(results):
        taken = value.name in region.outputs
        region.set_output(f"{value.name}.{index}" if taken else value.name, value)


def _misfit(block: GraphScope, error: MisfitError, like: Sequence[Value]) -> list[Value]:
    """End a subgraph that cannot take the shapes that the file declares."""
    attrs = misfit_attrs(str(error.__cause__), like)
    return list(emit(block.graph, MISFIT, (), attrs).outputs)


def _run_body(
    block: GraphScope, body: GraphProto, arguments: Sequence[Value], carried: Sequence[Value]
) -> list[Value]:
    """The next `carried` values, then the step's own results."""
    try:
        return _tensors(block, _run(block, body, arguments))
    except MisfitError as error:  # The loop may never start.
        kinds = [block.declared(value.name) for value in body.output[len(carried) :]]
        own = [Value("", kind.dtype, kind.shape) for kind in kinds if kind]
        if len(own) < len(kinds):
            raise
        return _misfit(block, error, [*carried, *own])


@translates("If")
def if_(
    b: Emitter, condition: Value, *, then_branch: GraphProto, else_branch: GraphProto
) -> tuple[Item, ...]:
    if (taken := scalar(condition)) is not None:
        return tuple(_run(b.block.nested(b.graph), then_branch if taken else else_branch))
    blocks = [b.block.nested(Graph(name)) for name in ("then", "else")]
    outcomes: list[list[Value] | MisfitError] = []
    for block, proto in zip(blocks, (then_branch, else_branch), strict=True):
        try:
            outcomes.append(_tensors(block, _run(block, proto)))
        except MisfitError as error:
            outcomes.append(error)
    fitting = next((outcome for outcome in outcomes if isinstance(outcome, list)), None)
    if fitting is None:
        raise ShapeError("; and ".join(map(str, outcomes)))
    for block, own in zip(blocks, outcomes, strict=True):
        _close(block.graph, own if isinstance(own, list) else _misfit(block, own, fitting))
    arguments = list(blocks[0].captured | blocks[1].captured)
    for block in blocks:
        block.graph.inputs = [block.capture(value) for value in arguments]
    regions = [block.graph for block in blocks]
    return b.node("if", [condition, *arguments], {}, len(b.outputs), regions).outputs


def _loop(
    b: Emitter, name: str, limit: Value | None, condition: Value, initial: list[Value], step: Step
) -> tuple[list[Value], list[Value]]:
    """The last carried values and the stacked results. The first carried value is the condition."""
    start, initial = b.array(0, np.int64), [condition, *initial]
    # The body may change the sizes of what it carries, so its translation must not rely on them.
    shapes: list[Shape | None] = [v.shape and (UNKNOWN,) * len(v.shape) for v in initial]
    while True:
        block = b.block.nested(Graph(name))
        body, inner = block.graph, Emitter(block, b.source, b.scope, b.version, NodeProto())
        count = body.add_input("step", np.int64, ())
        carried = [body.add_input(v.name, v.dtype, s) for v, s in zip(initial, shapes, strict=True)]
        following, results = step(inner, count, carried)
        settled = [
            shape if shape is not None and len(value.shape or ()) == len(shape) else None
            for shape, value in zip(shapes, following, strict=True)
        ]
        if settled == shapes:
            break
        shapes = settled
    empty = [
        np.zeros([0, *(d if isinstance(d, int) else 0 for d in value.shape or ())], value.dtype)
        for value in results
    ]
    stacks = [body.add_input("stack", array.dtype, None) for array in empty]
    grown = [inner("append", stack, value) for stack, value in zip(stacks, results, strict=True)]
    next_count, again = inner("add", count, 1), following[0]
    if limit is not None:
        condition = b("logical_and", condition, b("less_than", start, limit))
        again = inner("logical_and", again, inner("less_than", next_count, block.capture(limit)))
    _close(body, [again, next_count, *following, *grown])
    body.inputs = [count, *carried, *stacks, *block.captured.values()]
    state = [start, *initial, *map(b.array, empty)]
    outputs = b.node("while", [condition, *state, *block.captured], {}, len(state), [body]).outputs
    return list(outputs[2 : 1 + len(initial)]), list(outputs[1 + len(initial) :])


@translates("Loop")
def loop(
    b: Emitter,
    limit: Value | None = None,
    condition: Value | None = None,
    *initial: Value,
    body: GraphProto,
) -> tuple[Value, ...]:
    if limit is None and condition is None:
        raise Untranslatable("it never ends")

    def step(inner: Emitter, count: Value, carried: list[Value]) -> Any:
        again, *results = _run_body(inner.block, body, [count, *carried], carried)
        # With no condition given, the body's is ignored.
        again = inner.reshape(again) if condition else carried[0]
        return [again, *results[: len(initial)]], results[len(initial) :]

    first = b.reshape(condition) if condition else b.array(True)
    last, stacks = _loop(b, text(body.name) or "body", limit, first, list(initial), step)
    return (*last, *stacks)


def _flipped(b: Emitter, x: Value, backwards: int) -> Value:
    lowest = np.iinfo(np.int64).min
    return b("slice", x, starts=[-1], ends=[lowest], steps=[-1]) if backwards else x


@translates("Scan")
def scan(
    b: Emitter,
    *inputs: Value,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: tuple[int, ...] = (),
    scan_input_directions: tuple[int, ...] = (),
    scan_output_axes: tuple[int, ...] = (),
    scan_output_directions: tuple[int, ...] = (),
) -> tuple[Value, ...]:
    if b.version < 9:
        raise Untranslatable("before opset 9 it has a batch axis")
    initial, scanned = list(inputs[:-num_scan_inputs]), list(inputs[-num_scan_inputs:])
    for index, axis in enumerate(scan_input_axes):
        x, axis = scanned[index], b.axis(scanned[index], axis)
        scanned[index] = b.transpose(x, [axis, *(a for a in range(b.rank(x)) if a != axis)])
    for index, backwards in enumerate(scan_input_directions):
        scanned[index] = _flipped(b, scanned[index], backwards)

    def step(inner: Emitter, count: Value, carried: list[Value]) -> Any:
        rows = [inner("gather", inner.block.capture(x), count) for x in scanned]
        results = _run_body(inner.block, body, [*carried[1:], *rows], carried[1:])
        return [carried[0], *results[: len(initial)]], results[len(initial) :]

    limit = b("gather", b("shape", scanned[0]), b.array(0))
    last, stacks = _loop(b, text(body.name) or "body", limit, b.array(True), initial, step)
    for index, backwards in enumerate(scan_output_directions):
        stacks[index] = _flipped(b, stacks[index], backwards)
    for index, axis in enumerate(scan_output_axes):
        if axis:
            x, axis = stacks[index], b.axis(stacks[index], axis)
            stacks[index] = b.transpose(x, [*range(1, axis + 1), 0, *range(axis + 1, b.rank(x))])
    return (*last, *stacks)
