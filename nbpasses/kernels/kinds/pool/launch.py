"""Launch a pool on the sliding kernel of depthwise convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.kernels.common.arguments import image, slide
from nbpasses.kernels.common.epilogue import Epilogue
from nbpasses.kernels.kinds.conv.sliding import Sliding
from nbpasses.kernels.kinds.conv.sliding_code import Counts, Mode
from nbpasses.kernels.kinds.pool import Pool
from nbpasses.kernels.launch import Call
from nbpasses.ops.pooling import tap_counts
from nbpasses.ops.windows import Window
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import CHANNELS_LAST

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _counts(binder: Binder, window: Window, count_padding: bool) -> Counts:
    if not (window.before or window.after or window.overhang):
        return Counts(binder.filled(int(window.taps), 1), 0, window.count - 1)
    inner = -(-window.before // window.stride)
    last_inner = min(window.count - 1, (window.size + window.before - window.span) // window.stride)
    skipped = max(0, last_inner - inner)
    size, count = int(window.size - skipped * window.stride), int(window.count - skipped)
    table = tap_counts(replace(window, size=size, count=count), count_padding)
    return Counts(binder.hold(table.astype(np.float32)), inner, skipped)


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
