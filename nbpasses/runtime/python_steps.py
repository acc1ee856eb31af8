"""The steps that run in Python."""

import numpy as np

from nbpasses.errors import InputError, ShapeError
from nbpasses.ir import format_shape
from nbpasses.memory.steps import Kernel, Step
from nbpasses.memory.tensors import Home
from nbpasses.ops import evaluate
from nbpasses.runtime.frame import Frame


def run_in_python(step: Step, frame: Frame) -> None:
    if step.kernel is Kernel.GATHER:
        _gather(step, frame)
    else:
        _reference(step, frame)


def _reference(step: Step, frame: Frame) -> None:
    inputs = [frame.array(tensor).view() for tensor in step.inputs]
    for array in inputs:
        array.flags.writeable = False
    for tensor, result in zip(step.outputs, evaluate(step.node, inputs), strict=True):
        if tensor.buffer.home is Home.HEAP:
            frame.heap[tensor.buffer] = np.array(result)  # It may be a view of the arena.
        elif result.shape == tensor.shape:
            frame.array(tensor)[...] = result
        else:
            raise ShapeError(
                f"`{step.node.name}` ({step.node.op}) gave shape {format_shape(result.shape)}, "
                f"but its shape rule says {format_shape(tensor.shape)}"
            )


def _gather(step: Step, frame: Frame) -> None:
    table, indices = map(frame.array, step.inputs)
    axis = step.attrs["axis"]
    for index in (int(indices.min()), int(indices.max())):
        if not -table.shape[axis] <= index < table.shape[axis]:
            raise InputError(
                f"`{step.node.name}` (gather) was given the index {index}, "
                f"but `{step.inputs[0].name}` has {table.shape[axis]} entries"
            )
    # Only the modes that do not check write straight into `out`.
    np.take(table, indices.astype(np.intp, copy=False), axis, frame.array(step.output), "wrap")
