"""Faults that lowering could make. The planner then builds a plan that agrees with the fault."""

import random
from dataclasses import replace
from unittest.mock import patch

import numpy as np

import nbpasses as nbp
from nbpasses.kernels.lowering import lower
from nbpasses.memory import check_plan, search_space
from nbpasses.ops import Reach
from tests.memory.plans import banded_plan


def plan_with_fault(graph, spoil, band, threads=1, passes=None):
    """`spoil` is given the steps of each block, before any loop or offset is chosen."""

    def spoilt(*arguments):
        state = lower(*arguments)
        spoil(state.steps)
        return state

    with patch.object(search_space, "lower", spoilt):
        return banded_plan(graph, band, threads, passes)


def _some(chooser, entries):
    return chooser.randrange(len(entries))


def another_operand(steps, step, chooser):
    index, earlier = _some(chooser, step.inputs), steps[: steps.index(step) + 1]
    old = step.inputs[index]
    tensors = [tensor for own in earlier for tensor in own.inputs + own.outputs]
    alike = [t for t in tensors if (t.shape, t.dtype) == (old.shape, old.dtype) and t is not old]
    step.inputs[index] = replace(chooser.choice(alike), name=old.name)


def swapped_operands(steps, step, chooser):
    i, j = chooser.sample(range(len(step.inputs)), 2)
    for own in (step.inputs, step.reaches):
        own[i], own[j] = own[j], own[i]


def _skewed(tensor, chooser):
    axis = chooser.choice([axis for axis, size in enumerate(tensor.shape) if size > 1])
    strides, shape = list(tensor.strides), tensor.shape
    match chooser.choice(["shifted", "reversed", "repeated", "shorter", "turned"]):
        case "shifted":
            return tensor.view(shape, strides, chooser.choice([1, -1]) * strides[axis])
        case "reversed":
            return tensor.sliced(axis, slice(None, None, -1))
        case "repeated":
            return tensor.sliced(axis, slice(1)).broadcast(shape)
        case "shorter":
            return tensor.sliced(axis, slice(-1))
    other = chooser.choice([a for a, size in enumerate(shape) if a != axis and size == shape[axis]])
    strides[axis], strides[other] = strides[other], strides[axis]
    return tensor.view(shape, strides)


def other_elements_read(steps, step, chooser):
    index = _some(chooser, step.inputs)
    step.inputs[index] = _skewed(step.inputs[index], chooser)


def other_elements_written(steps, step, chooser):
    index = _some(chooser, step.outputs)
    step.outputs[index] = _skewed(step.outputs[index], chooser)


def a_step_left_out(steps, step, chooser):
    steps.remove(step)
    for tensor in (tensor for own in steps for tensor in own.inputs):
        if step in tensor.writers:
            others = tuple(own for own in tensor.writers if own is not step)
            tensor.writers = others or step.inputs[0].writers


def a_writer_forgotten(steps, step, chooser):
    index = _some(chooser, step.inputs)
    writers = list(step.inputs[index].writers)
    writers[_some(chooser, writers) :] = chooser.choice([[], steps[: steps.index(step)][:1]])
    step.inputs[index] = replace(step.inputs[index], writers=tuple(writers))


def a_step_moved(steps, step, chooser):
    steps.remove(step)
    steps.insert(_some(chooser, steps), step)


def other_rows(steps, step, chooser):
    index = _some(chooser, step.inputs)
    old, shape, rows = step.reaches[index], step.inputs[index].shape, np.arange(step.rows)
    if old is None or chooser.random() < 0.2:
        step.reaches[index] = Reach(_some(chooser, shape))
        return
    first, stop = (rows, rows + 1) if old.first is None else map(np.array, (old.first, old.stop))
    tables = chooser.choice([(first + 1, stop), (first, stop - 1), (first // 2, stop // 2), ()])
    step.reaches[index] = Reach(old.axis, *(own.clip(0, shape[old.axis]) for own in tables))


def another_axis(steps, step, chooser):
    step.axis = chooser.choice([axis for axis, size in enumerate(step.output.shape) if size > 1])
    if chooser.random() < 0.7:
        rank = len(step.output.shape)
        step.reaches = [Reach(step.axis) if len(t.shape) == rank else None for t in step.inputs]


def another_epilogue(steps, step, chooser):
    epilogue, index = list(step.epilogue), _some(chooser, step.epilogue)
    changes = [{"swapped": not epilogue[index].swapped}, {"operand": _some(chooser, step.inputs)}]
    epilogue[index : index + 1] = chooser.choice(
        [[], *([replace(epilogue[index], **c)] for c in changes)]
    )
    step.epilogue = tuple(epilogue)


def another_window(steps, step, chooser):
    name = chooser.choice(
        [name for name in ("rows", "columns", "taps") if hasattr(step.kind, name)]
    )
    old = getattr(step.kind, name)
    if name == "taps":
        new = old._replace(indices=np.maximum(old.indices - 1, 0))
    else:
        field = chooser.choice(["stride", "dilation", "before"])
        new = replace(old, **{field: getattr(old, field) + 1})
    step.kind = replace(step.kind, **{name: new})


def in_place(steps, step, chooser):
    old, result = chooser.choice([t for t in step.inputs if t.writers]).buffer, step.output.buffer
    for tensor in (tensor for own in steps for tensor in own.inputs + own.outputs):
        tensor.buffer = old if tensor.buffer is result else tensor.buffer


MUTATIONS = [
    another_operand,
    swapped_operands,
    other_elements_read,
    other_elements_written,
    a_step_left_out,
    a_writer_forgotten,
    a_step_moved,
    other_rows,
    another_axis,
    another_epilogue,
    another_window,
    in_place,
]


def mutant(graph, mutate, seed):
    """None if the fault does not apply to the step that is drawn, or stops the planner itself."""
    chooser = random.Random(seed)

    def spoil(steps):
        mutate(steps, chooser.choice(steps), chooser)

    try:
        return plan_with_fault(graph, spoil, chooser.choice([0, 1, 1, 2]), passes=[])
    except (IndexError, ValueError, KeyError, AssertionError, TypeError):
        return None


def is_refused(plan):
    try:
        check_plan(plan)
    except nbp.PlanError:
        return True
    return False


def check_accepted(plan, graph, feeds):
    """It must give what a plan with no fault gives."""
    actual, expected = (
        nbp.Model.from_plan(own).run(feeds, poison=True)
        for own in (plan, banded_plan(graph, 0, passes=[]))
    )
    for name, wanted in expected.items():
        scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=1)
        np.testing.assert_allclose(actual[name], wanted, rtol=0, atol=1e-3 * scale, err_msg=name)
