"""Show that the windows and tables from which kernels take addresses are those of their ops."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nbpasses.errors import PlanError
from nbpasses.ir import Array, Node
from nbpasses.kernels.lowering.filters import BLOCK
from nbpasses.ops import attrs_of
from nbpasses.ops.assembly import pad_sources
from nbpasses.ops.resize import sources
from nbpasses.ops.sampling import resample_taps
from nbpasses.ops.volumes import volume_windows
from nbpasses.ops.windows import Window, windows
from nbpasses.plan.checker.operands import FILTERED, POOLS
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Kernel, Step

SLIDING = (Kernel.CONV, Kernel.INTEGER_CONV, Kernel.WINOGRAD, Kernel.DEPTHWISE, Kernel.POOL)
_GEOMETRY = ("stride", "dilation", "padding", "pads", "starts", "ends", "steps", "axes")


def check_windows(plan: Plan) -> None:
    filters: dict[Node, list[Step]] = defaultdict(list)
    for step in plan.steps:
        if step.node.op in FILTERED and step.kernel in (Kernel.FILTER, Kernel.ELEMENTWISE):
            filters[step.node] += [step] * (step.kernel is Kernel.FILTER)
        elif not _has_own_windows(step):
            raise _refusal(step.node)
    for node, steps in filters.items():
        _check_filters(node, steps)


def _refusal(node: Node) -> PlanError:
    return PlanError(f"`{node.name}` takes other elements of its input than its op does")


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


def _has_own_windows(step: Step) -> bool:
    node, kernel, attrs = step.node, step.kernel, step.attrs
    if kernel in SLIDING:
        own = [attrs[name] for name in ("rows", "layers", "columns") if name in attrs]
        return own == list(windows_of(node)) and attrs.get("groups", 1) == attrs_of(node).get(
            "groups", 1
        )
    if kernel in (Kernel.CONV_TRANSPOSE, Kernel.PAD, Kernel.GATHER, Kernel.SCATTER):
        wanted = attrs_of(node)
        axis = wanted.get("axis", wanted.get("batch_dims", 0))
        if "axis" in attrs and attrs["axis"] != axis % len(step.inputs[0].shape):
            return False
        return all(attrs[name] == wanted[name] for name in _GEOMETRY if name in wanted)
    if kernel is Kernel.RESIZE:
        taken = (_taken(node, axis, np.arange(node.output.dims[axis])) for axis in (2, 3))
        pairs = zip(attrs["sources"], taken, strict=True)
        return all(np.array_equal(own[:2], wanted) for own, wanted in pairs)
    if kernel is Kernel.JOIN:
        return bool(step.axis == attrs_of(node)["axis"] % len(node.output.dims))
    if kernel in (Kernel.ROWWISE, Kernel.ACCUMULATE) and node.op in POOLS:
        return all(w.taps == w.span == w.size and not w.before for w in windows_of(node))
    return True


def _taken(node: Node, axis: int, rows: Array) -> tuple[Array, Array]:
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
        tables = {own: (met, shares != 0) for own, met, shares, _ in resample_taps(shape, **attrs)}
        if axis not in tables:
            return rows, rows
        met, is_real = (table[rows] for table in tables[axis])
    else:
        own = windows_of(node)[axis - 2]
        met = np.add.outer(rows * own.stride - own.before, np.arange(own.taps) * own.dilation)
        is_real = (met >= 0) & (met < size)
    return met.min(1, where=is_real, initial=size), met.max(1, where=is_real, initial=-1)


def _changed_axes(node: Node) -> Sequence[int]:
    """The axes along which the op may move elements."""
    attrs, rank = attrs_of(node), len(node.output.dims)
    if node.op == "interpolate":
        return range(rank - len(attrs["size"] or attrs["scale"]), rank)
    if node.op == "pad":
        return [axis for axis in range(rank) if any(attrs["pads"][axis::rank])]
    if node.op == "resample":
        return [axis % rank for axis in attrs["axes"]]
    return range(2, rank)


def _check_filters(node: Node, steps: Sequence[Step]) -> None:
    tables, axes = {step.attrs["axis"]: step.attrs["taps"] for step in steps}, _changed_axes(node)
    if len(tables) < len(steps) or not tables.keys() <= set(axes):
        raise _refusal(node)
    for axis in axes:
        count = node.output.dims[axis]
        if axis in tables:
            indices, _, repeats, period = tables[axis]
            rows, ends = np.arange(len(indices)), np.array([indices.min(1), indices.max(1)])
            fits = len(rows) + repeats * BLOCK == count
            if repeats:  # The second block of the table comes first and last, then its tail.
                rows = np.append(rows[: 2 * BLOCK], rows[BLOCK:] + repeats * BLOCK)
                ends = np.hstack([ends[:, : 2 * BLOCK], ends[:, BLOCK:] + repeats * period])
        else:
            rows, fits = np.arange(count), count == node.inputs[0].dims[axis]
            ends = np.array([rows, rows])
        if not fits or not np.array_equal(ends, _taken(node, axis, rows)):
            raise _refusal(node)
