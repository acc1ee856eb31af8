"""Launch an accumulation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from nbpasses.kernels.common.arguments import vector_count
from nbpasses.kernels.kinds.reduce import Accumulate
from nbpasses.kernels.kinds.reduce.code import AccumulateArgs, Reduction, accumulate
from nbpasses.kernels.launch import Call, Split
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def launch(kind: Accumulate, binder: Binder, step: Step) -> Iterator[Call]:
    x = step.inputs[0]
    args = AccumulateArgs._make(
        (*map(binder.operand, (x, step.output, step.outputs[-1])), *x.shape)
    )
    variant = (accumulate, Reduction[kind.mode.upper()], len(step.outputs) > 1)
    yield Call(variant, args, x.shape[1], 1, vector_count(x.shape[3]), Split.CHANNELS)
