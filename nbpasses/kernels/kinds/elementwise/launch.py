"""Launch element-wise steps on long runs of memory, or on strips of pixels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir.sizes import typical
from nbpasses.kernels.common.arguments import PointwiseArgs, strip_call
from nbpasses.kernels.common.epilogue import Epilogue
from nbpasses.kernels.common.epilogue_args import bind_epilogue, bind_operands, result_code
from nbpasses.kernels.common.folding import folded, with_long_pixels
from nbpasses.kernels.common.runs import RunArgs, runs, widest_tile
from nbpasses.kernels.emit.elements import element_code
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.elementwise.code import elementwise
from nbpasses.kernels.kinds.elementwise.lone_code import lone_for
from nbpasses.kernels.kinds.elementwise.table_code import look_up
from nbpasses.kernels.launch import Call, Variant
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor
from nbpasses.tuning.runtime import LINES_PER_THREAD

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _joined(views: Sequence[Tensor]) -> list[Tensor] | None:
    """The views, if in each of them the rows are one run of memory, or are all one number."""
    _, rows, columns, channels = views[0].shape
    steps = [view.strides[1 if channels == 1 else 3] for view in views]
    pairs = list(zip(views, steps, strict=True))
    if rows == 1 or columns != 1 or not all(step in (0, 1) for step in steps):
        return None
    if any(view.strides[1] != step * channels for view, step in pairs):
        return None
    return [view.view(view.shape, (*view.strides[:3], step)) for view, step in pairs]


def launch_chain(binder: Binder, step: Step) -> Iterator[Call]:
    return _launch(binder, step, is_lone=False)


def launch_lone(binder: Binder, step: Step) -> Iterator[Call]:
    return _launch(binder, step, is_lone=True)


def _launch(binder: Binder, step: Step, is_lone: bool) -> Iterator[Call]:
    source, operands = (element_code(step.inputs[end].dtype) for end in (0, -1))
    results = result_code(step)
    boxes = folded([step.output, *step.inputs], binder.sharing.window_axis(step))
    for views in itertools.chain.from_iterable(map(with_long_pixels, boxes)):
        joined = _joined(views)
        y, *inputs = joined or views
        items, rows, columns, channels = y.shape
        variant: Variant
        if step.node.op == "look_up":
            table = np.array(step.node.attrs["table"], np.uint8)
            epilogue, variant = Epilogue(binder.hold(table)), (look_up,)
        elif is_lone:
            epilogue = bind_operands(binder, inputs[1:])
            variant = lone_for(step.node.op, *(view.dtype for view in views))
        else:
            epilogue = bind_epilogue(binder, step.epilogue, inputs, binder.operand)
            variant = (runs, source, operands, results)
        args = PointwiseArgs(
            binder.operand(inputs[0]), binder.operand(y), epilogue, items, channels
        )
        if joined and typical(binder.sharing.band(step)) > LINES_PER_THREAD * binder.sharing.parts(
            step
        ):
            yield Call(variant, RunArgs(*args, joined=True), rows, 1, 1)
        elif is_lone or typical(channels) >= widest_tile() * TARGET.lanes or rows * columns == 1:
            yield strip_call(binder, step, variant, RunArgs(*args, joined=False), y.shape)
        else:
            variant = (elementwise, columns == 1, source, operands, results)
            yield strip_call(binder, step, variant, args, y.shape)
