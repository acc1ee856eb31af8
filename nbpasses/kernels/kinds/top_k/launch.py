"""Launch the selection, along each line or across short ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from nbpasses.ir.sizes import surely_ascending, typical
from nbpasses.kernels.common.folding import folded
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.top_k import TopK
from nbpasses.kernels.kinds.top_k.code import MOST_ACROSS, SelectionArgs, top_k
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import Step
from nbpasses.tuning.kernels import SHORT_TOP_K_LINE

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def launch(kind: TopK, binder: Binder, step: Step) -> Iterator[Call]:
    for views in folded([*step.inputs, *step.outputs], None, keep_last_axis=True):
        items, rows, columns, channels = views[0].shape
        sizes = items, channels, views[1].shape[3], kind.largest
        args = SelectionArgs._make((*map(binder.operand, views), *sizes))
        is_short = typical(channels) <= SHORT_TOP_K_LINE * typical(args.count)
        fills_lanes = typical(columns) >= TARGET.lanes
        across = is_short and fills_lanes and surely_ascending(args.count, MOST_ACROSS)
        split = binder.sharing.split(step, rows, columns, 1)
        yield Call((top_k, across), args, rows, columns, 1, split)
