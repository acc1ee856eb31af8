"""Launch a resize."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from nbpasses.ir import Array
from nbpasses.kernels.common.arguments import image, strip_call
from nbpasses.kernels.common.epilogue_args import bind_epilogue
from nbpasses.kernels.emit.elements import element_code
from nbpasses.kernels.kinds.resize import Resize
from nbpasses.kernels.kinds.resize.code import ResizeArgs, Sources, resize
from nbpasses.kernels.launch import Call
from nbpasses.ops import attrs_of
from nbpasses.ops.resize import serves_shorter_axes, sources
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import CHANNELS_LAST

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _as_read(low: Array, high: Array, share: Array) -> list[Array]:
    return [low, high, share.astype(np.float32)]


def _tables(shape: tuple[int, ...], axis: int, attrs: dict[str, Any]) -> list[Array]:
    return _as_read(*sources(shape, axis, **attrs))


def _sources(kind: Resize, binder: Binder, step: Step, axis: int) -> Sources:
    node, shape = step.node, step.inputs[0].shape
    if node.op == "pad" or serves_shorter_axes(node, axis):
        tables = list(map(binder.hold, _as_read(*kind.sources[axis - 2])))
    else:
        tables = binder.sized_tables(step, _tables, shape, axis, attrs_of(node))
    return Sources._make((*tables, shape[axis] - 1, kind.mirrors))


def launch(kind: Resize, binder: Binder, step: Step) -> Iterator[Call]:
    x, y = step.inputs[0], step.output.transposed(CHANNELS_LAST)
    rows, columns = (_sources(kind, binder, step, axis) for axis in (2, 3))
    epilogue = bind_epilogue(
        binder, step.epilogue, step.inputs, lambda tensor: image(binder, tensor)
    )
    args = ResizeArgs(
        image(binder, x), binder.operand(y), epilogue, rows, columns, y.shape[0], y.shape[3]
    )
    yield strip_call(binder, step, (resize, kind.linear, element_code(y.dtype)), args, y.shape)
