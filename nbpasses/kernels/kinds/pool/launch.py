"""Launch a pool on the sliding kernel of depthwise convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.kernels.common.arguments import image, slide
from nbpasses.kernels.common.epilogue import Epilogue
from nbpasses.kernels.kinds.conv.sliding import Sliding
from nbpasses.kernels.kinds.conv.sliding_code import Counts, Mode
from nbpasses.kernels.kinds.pool import Pool
from nbpasses.kernels.launch import Call
from nbpasses.ops.windows import Window
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import CHANNELS_LAST

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _counts(binder: Binder, window: Window, count_padding: bool) -> Counts:
    span, size, before = int(window.span), window.size, window.before
    if count_padding:
        size, before = before + size + window.after, 0
    halves = window.taps / 2 - np.ceil(np.arange(span + 1) / window.dilation)
    return Counts(binder.hold(halves.astype(np.float32)), span, size, window.stride, before)


def launch(kind: Pool, binder: Binder, step: Step) -> Iterator[Call]:
    y, windows = step.output.transposed(CHANNELS_LAST), (kind.rows, kind.columns)
    ends = image(binder, step.inputs[0]), binder.operand(y)
    pool = Sliding(*ends, Epilogue(), y.shape, slide(windows[0]), slide(windows[1]))
    if kind.mode == "max":
        yield pool.call(binder, step, Mode.MAX, 1, 1)
        return
    rows, columns = (
        _counts(binder, window, kind.count_padding) for window in windows[:: -1 if pool.tall else 1]
    )
    yield pool.call(binder, step, Mode.AVERAGE, 1, 1, row_counts=rows, column_counts=columns)
