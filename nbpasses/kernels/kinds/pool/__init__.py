"""Pools of images with enough channels to fill vectors. Others go to `filter` or `reduce`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from nbpasses.ir import Node
from nbpasses.ir.sizes import is_open, typical_sizes
from nbpasses.kernels.common.images import HEIGHT, ImageKind, fills_lanes, image_step
from nbpasses.kernels.kinds.filter import filter_bins, filter_windows
from nbpasses.kernels.kinds.reduce import reduce_axes
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.registry import Reaches
from nbpasses.ops.windows import Window, windows
from nbpasses.plan.checker.windows import windows_of
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.steps import Step
from nbpasses.tuning.kernels import SEPARABLE_POOL_TAPS

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Pool(ImageKind):
    name = "pool"
    extends_reach = True  # An adaptive pool has windows if its bins are all of one size.

    rows: Window
    columns: Window
    mode: str
    count_padding: bool

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return [windows_of(step.node)[0].reach(HEIGHT)] if axis == HEIGHT else None

    def follows_op(self, step: Step) -> bool:
        windows = [self.rows, self.columns]
        return windows == list(windows_of(step.node)) and self.has_attributes_of(step.node, "mode")

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.pool.launch import launch

        return launch(self, binder, step)


def _pool(state: Lowering, node: Node, attrs: Mapping[str, Any]) -> bool:
    shape = node.inputs[0].dims
    rows, columns = windows(shape, **attrs)
    if all((w.taps, w.count, w.before, w.after) == (w.size, 1, 0, 0) for w in (rows, columns)):
        return reduce_axes(state, node, (2, 3), "max" if attrs["mode"] == "max" else "mean")
    # One axis at a time reads fewer taps, but stores what lies between.
    with typical_sizes():
        saved_taps = rows.taps * (columns.taps - columns.stride) - columns.taps
    separable = saved_taps > SEPARABLE_POOL_TAPS or not fills_lanes(state, node)
    # A filter's tables are for one size only.
    if (
        separable
        and not is_open(*shape[2:])
        and filter_windows(state, node, (rows, columns), attrs)
    ):
        return True
    step = image_step(state, node, Pool(rows, columns, attrs["mode"], attrs["count_padding"]))
    step.reaches = [rows.reach(HEIGHT)]
    state.add(step)
    return True


@lowers("pool2d", channels_last=True)
def lower_pool(state: Lowering, node: Node) -> bool:
    return _pool(state, node, attrs_of(node))


@lowers("adaptive_pool2d")
def lower_adaptive_pool(state: Lowering, node: Node) -> bool:
    sizes = list(zip(node.inputs[0].dims[2:], node.output.dims[2:], strict=True))
    if any(old % new or (new != 1 and is_open(old)) for old, new in sizes):
        return filter_bins(state, node)
    kernel = tuple(old // new for old, new in sizes)
    attrs = {"kernel": kernel, "stride": kernel, "mode": attrs_of(node)["mode"]}
    return _pool(state, node, {**OPS["pool2d"].defaults, **attrs})
