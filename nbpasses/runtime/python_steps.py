"""The steps that run in Python."""

import operator
from collections.abc import Callable, Iterator

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, format_shape
from nbpasses.ops import OPS, evaluate
from nbpasses.ops.boxes import SURVIVORS
from nbpasses.ops.registry import is_builtin
from nbpasses.plan.plan import STAGE
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Home
from nbpasses.runtime.frame import Frame
from nbpasses.runtime.stages import Rest
from nbpasses.runtime.suppression import survivors

Later = Callable[[Rest, list[Array]], list[Array]]


class StagedFrame(Frame):
    """`later` runs a later stage, perhaps in this same arena. Without it, NumPy does."""

    later: Later | None = None


def run_in_python(step: Step, frame: Frame, rows: tuple[int, int] | None = None) -> None:
    if rows is None:
        _run_whole(step, frame)
    else:
        for target, *inputs in _pieces(step, frame, *rows):
            _store(step, target, _evaluate(step, inputs)[0])


def _evaluate(step: Step, inputs: list[Array]) -> list[Array]:
    for array in inputs:
        array.flags.writeable = False
    token = SURVIVORS.set(survivors)
    try:
        return evaluate(step.node, inputs)
    finally:
        SURVIVORS.reset(token)


def _store(step: Step, target: Array, result: Array) -> None:
    if result.shape != target.shape:
        raise ShapeError(
            f"`{step.node.name}` ({step.node.op}) gave shape {format_shape(result.shape)}, "
            f"but its rules say {format_shape(target.shape)}"
        )
    target[...] = result


def _run_whole(step: Step, frame: Frame) -> None:
    inputs = [frame.array(tensor).view() for tensor in step.inputs]
    if step.node.op == STAGE and isinstance(frame, StagedFrame) and frame.later:
        results = _run_stage(step, frame, frame.later, inputs)
    else:
        results = _evaluate(step, inputs)
    for tensor, result in zip(step.outputs, results, strict=True):
        if tensor.buffer.home is not Home.HEAP:
            _store(step, frame.array(tensor), result)
        elif np.may_share_memory(result, frame.arena) or not is_builtin(OPS[step.node.op]):
            frame.heap[tensor.buffer] = result.copy()  # Its bytes may be used again.
        else:
            frame.heap[tensor.buffer] = result


def _run_stage(step: Step, frame: Frame, later: Later, inputs: list[Array]) -> list[Array]:
    """The stage may overwrite the whole arena, so what is still needed moves out of it first."""
    plan = frame.binder.plan
    index = plan.steps.index(step)
    needed = [
        frame.arena[place.offset : place.offset + place.size]
        for place in plan.placements.values()
        if place.first < index < place.last
    ]
    saved = [part.copy() for part in needed]
    handed = [
        array.copy() if tensor.buffer.home is Home.ARENA else np.require(array, None, ("C", "A"))
        for tensor, array in zip(step.inputs, inputs, strict=True)
    ]
    results = later(step.node.attrs["rest"], handed)
    for part, contents in zip(needed, saved, strict=True):
        part[:] = contents
    return results


def _pieces(step: Step, frame: Frame, begin: int, end: int) -> Iterator[list[Array]]:
    """The result and the inputs for some rows, in pieces that wrap round no ring."""
    tensors = (step.output, *step.inputs)
    arrays, firsts = list(map(frame.array, tensors)), list(map(frame.first_slot, tensors))
    axes = [step.axis, *(own.axis if own else None for own in step.reaches)]
    slots = [
        1 << 62 if axis is None else a.shape[axis] for a, axis in zip(arrays, axes, strict=True)
    ]
    while begin < end:
        starts = [(first + begin) % own for first, own in zip(firsts, slots, strict=True)]
        count = min(end - begin, *map(operator.sub, slots, starts))
        yield [
            array if axis is None else array[(slice(None),) * axis + (slice(start, start + count),)]
            for array, axis, start in zip(arrays, axes, starts, strict=True)
        ]
        begin += count
