"""Choose how the lines fill the lanes, and launch the kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from nbpasses.ir.sizes import is_open, typical
from nbpasses.kernels.common.folding import folded
from nbpasses.kernels.common.lines import ACCUMULATORS
from nbpasses.kernels.emit.records import Operand, float_word
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.reduce.code import Reduction
from nbpasses.kernels.kinds.rowwise import Rowwise
from nbpasses.kernels.kinds.rowwise.code import RowwiseArgs, Walk, rowwise
from nbpasses.kernels.launch import Call, Split
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor
from nbpasses.tuning.kernels import LONG_SUM, TURNED_VECTORS

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _walk(x: Tensor, y: Tensor, parameters: Sequence[Tensor]) -> Walk:
    if not x.is_contiguous_along(3):
        return Walk.ACROSS
    columns, channels = x.shape[2:]
    # What passes over a line several times pays each time for its part of a vector.
    if is_open(channels):  # A turned line must fit in the registers.
        return Walk.ALONG
    vectors = TURNED_VECTORS if y.shape[3] > 1 and channels % TARGET.lanes else TURNED_VECTORS - 1
    short = channels <= vectors * TARGET.lanes and 2 * typical(columns) >= TARGET.lanes
    shared = not any(parameter.strides[2] for parameter in parameters)
    return Walk.TURNED if short and shared and (y.shape[3] > 1 or y.strides[2] == 1) else Walk.ALONG


def launch(kind: Rowwise, binder: Binder, step: Step) -> Iterator[Call]:
    x, *parameters = step.inputs
    neutral = [Operand(offset=binder.filled(value, TARGET.lanes)) for value in (1, 0)]
    options = float_word(kind.epsilon), kind.last
    axis = binder.sharing.window_axis(step)
    for views in folded([x, step.output, *parameters], axis, keep_last_axis=True):
        items, rows, columns, channels = views[0].shape
        operands = [*map(binder.operand, views), *neutral[len(parameters) :]]
        args = RowwiseArgs._make((*operands, items, channels, *options))
        walk = _walk(views[0], views[1], views[2:])
        if kind.mode == "cumsum" and walk is Walk.ACROSS and typical(columns) > 2 * TARGET.lanes:
            walk = Walk.DOWN
        unit = 1 if walk is Walk.ALONG else TARGET.lanes
        split = binder.sharing.split(step, rows, -(-columns // unit), 1)
        terms = channels // (ACCUMULATORS * TARGET.lanes) if walk is Walk.ALONG else channels
        variant = (rowwise, Reduction[kind.mode.upper()], walk, is_open(terms) or terms > LONG_SUM)
        yield Call(variant, args, rows, columns, 1, split, unit if split is Split.COLUMNS else 1)
