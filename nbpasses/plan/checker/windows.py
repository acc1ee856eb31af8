"""Show that kernels' parameters, windows and tables are those of their ops."""

from collections.abc import Sequence

import numpy as np

from nbpasses.errors import PlanError
from nbpasses.ir import Array, Node
from nbpasses.ir.sizes import typical_sizes
from nbpasses.ops import attrs_of
from nbpasses.ops.assembly import pad_sources
from nbpasses.ops.resize import sources
from nbpasses.ops.sampling import resample_taps
from nbpasses.ops.volumes import volume_windows
from nbpasses.ops.windows import Window, windows
from nbpasses.plan.plan import Plan


def check_windows(plan: Plan) -> None:
    for step in plan.steps:
        if not step.kind.follows_op(step):
            raise other_elements(step.node)


def other_elements(node: Node) -> PlanError:
    return PlanError(f"`{node.name}` takes other elements, or parameters, than its op does")


def windows_of(node: Node) -> Sequence[Window]:
    """Those of a convolution or a pool; none for an adaptive pool whose bins differ in size."""
    attrs, shape = attrs_of(node), node.inputs[0].dims
    if node.op == "adaptive_pool2d":
        sizes = list(zip(shape[2:], node.output.dims[2:], strict=True))
        if any(old % new for old, new in sizes):
            return []
        return [Window(old, old // new, old // new, 1, 0, 0, new) for old, new in sizes]
    taps = attrs.pop("kernel") if "kernel" in attrs else node.inputs[1].dims[2:]
    return (volume_windows if node.op.endswith("_nd") else windows)(shape, taps, **attrs)


@typical_sizes()
def taken_rows(node: Node, axis: int, rows: Array) -> tuple[Array, Array]:
    """The first and the last position of the input that each of these rows of the result takes."""
    attrs, shape = attrs_of(node), node.inputs[0].dims
    size, count = shape[axis], node.output.dims[axis]
    if node.op == "interpolate":
        low, high, _ = sources(shape, axis, **attrs)
        return low[rows], high[rows]
    if node.op == "pad":
        before, after = attrs["pads"][axis :: len(shape)]
        taken = pad_sources(size, before, after, attrs["mode"])[rows]
        return taken, taken
    if node.op == "adaptive_pool2d":
        return rows * size // count, -(-(rows + 1) * size // count) - 1
    if node.op == "resample":
        tables = {
            resampled: (met, shares != 0)
            for resampled, met, shares, _ in resample_taps(shape, **attrs)
        }
        if axis not in tables:
            return rows, rows
        met, is_real = (table[rows] for table in tables[axis])
    else:
        window = windows_of(node)[axis - 2]
        met = np.add.outer(
            rows * window.stride - window.before, np.arange(window.taps) * window.dilation
        )
        is_real = (met >= 0) & (met < size)
    return met.min(1, where=is_real, initial=size), met.max(1, where=is_real, initial=-1)


def changed_axes(node: Node) -> Sequence[int]:
    """The axes along which the op may move elements."""
    attrs, rank = attrs_of(node), len(node.output.dims)
    if node.op == "interpolate":
        return range(rank - len(attrs["size"] or attrs["scale"]), rank)
    if node.op == "pad":
        return [axis for axis in range(rank) if any(attrs["pads"][axis::rank])]
    if node.op == "resample":
        return [axis % rank for axis in attrs["axes"]]
    return range(2, rank)
