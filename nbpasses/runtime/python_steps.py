"""The steps that run in Python."""

import operator
from collections.abc import Iterator

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, Node, format_shape
from nbpasses.ops import OPS, evaluate
from nbpasses.ops.boxes import SURVIVORS
from nbpasses.ops.registry import is_builtin
from nbpasses.plan.plan import STAGE
from nbpasses.program.commands import ARENA
from nbpasses.program.program import Bands, NumpyStep, View
from nbpasses.runtime.frame import Frame
from nbpasses.runtime.suppression import survivors


def run_in_python(step: NumpyStep, frame: Frame) -> None:
    if step.bands is None:
        _run_whole(step, frame)
    else:
        for target, *inputs in _pieces(step, step.bands, frame):
            _store(step.op, target, _evaluate(step.op, inputs)[0])


def _evaluate(op: Node, inputs: list[Array]) -> list[Array]:
    for array in inputs:
        array.flags.writeable = False
    token = SURVIVORS.set(survivors)
    try:
        return evaluate(op, inputs)
    finally:
        SURVIVORS.reset(token)


def _store(op: Node, target: Array, result: Array) -> None:
    if result.shape != target.shape:
        raise ShapeError(
            f"`{op.name}` ({op.op}) gave shape {format_shape(result.shape)}, "
            f"but its rules say {format_shape(target.shape)}"
        )
    target[...] = result


def _run_whole(step: NumpyStep, frame: Frame) -> None:
    inputs = [frame.array(place).view() for place in step.inputs]
    if step.op.op == STAGE and frame.later:
        results = _run_stage(step, frame, inputs)
    else:
        results = _evaluate(step.op, inputs)
    for place, result in zip(step.outputs, results, strict=True):
        if isinstance(place, View):
            _store(step.op, frame.array(place), result)
        elif np.may_share_memory(result, frame.arena) or not is_builtin(OPS[step.op.op]):
            frame.heap[place] = result.copy()  # Its bytes may be used again.
        else:
            frame.heap[place] = result


def _run_stage(step: NumpyStep, frame: Frame, inputs: list[Array]) -> list[Array]:
    """The stage may overwrite the whole arena, so what is still needed moves out of it first."""
    assert frame.later is not None
    saved = [frame.arena[part].copy() for part in step.live]
    handed = [
        array.copy()
        if isinstance(place, View) and place.owner == ARENA
        else np.require(array, None, ("C", "A"))
        for place, array in zip(step.inputs, inputs, strict=True)
    ]
    results = frame.later(step.op.attrs["rest"], handed)
    for part, contents in zip(step.live, saved, strict=True):
        frame.arena[part] = contents
    return results


def _pieces(step: NumpyStep, bands: Bands, frame: Frame) -> Iterator[list[Array]]:
    """The result and the inputs for this iteration's rows, in pieces that wrap round no ring."""
    iteration, axes = frame.slot(bands.counter), bands.axes
    begin, end = bands.bounds[iteration : iteration + 2].clip(max=bands.rows).tolist()
    views = [place for place in (step.outputs[0], *step.inputs) if isinstance(place, View)]
    arrays = list(map(frame.array, views))
    slots = [
        1 << 62 if axis is None else a.shape[axis] for a, axis in zip(arrays, axes, strict=True)
    ]
    while begin < end:
        starts = [(view.first_slot + begin) % n for view, n in zip(views, slots, strict=True)]
        count = min(end - begin, *map(operator.sub, slots, starts))
        yield [
            array if axis is None else array[(slice(None),) * axis + (slice(start, start + count),)]
            for array, axis, start in zip(arrays, axes, starts, strict=True)
        ]
        begin += count
