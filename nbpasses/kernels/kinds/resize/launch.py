"""Launch a resize."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.kernels.common.arguments import image, strip_call
from nbpasses.kernels.common.epilogue_args import bind_epilogue
from nbpasses.kernels.kinds.resize import Resize
from nbpasses.kernels.kinds.resize.code import ResizeArgs, Sources, resize
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import CHANNELS_LAST

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def launch(kind: Resize, binder: Binder, step: Step) -> Iterator[Call]:
    x, y = step.inputs[0], step.output.transposed(CHANNELS_LAST)
    rows, columns = (
        Sources(
            binder.hold(low), binder.hold(high), binder.hold(share.astype(np.float32)), size - 1
        )
        for (low, high, share), size in zip(kind.sources, x.shape[2:], strict=True)
    )
    epilogue = bind_epilogue(
        binder, step.epilogue, step.inputs, lambda tensor: image(binder, tensor)
    )
    args = ResizeArgs(
        image(binder, x), binder.operand(y), epilogue, rows, columns, y.shape[0], y.shape[3]
    )
    yield strip_call(binder, step, (resize, kind.linear), args, y.shape)
