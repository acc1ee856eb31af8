"""Pools and resizes of any rank, in the layout that they are given: one step for each axis."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbpasses.ir import Array, Node, Value
from nbpasses.ir.sizes import is_open, pin, typical, typical_sizes
from nbpasses.kernels.common.packing import in_vectors
from nbpasses.kernels.kinds.elementwise import Elementwise, lower_chain
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.exactness import AS_WRITTEN
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, following, row_axis
from nbpasses.ops import Reach, attrs_of
from nbpasses.ops.pooling import tap_counts
from nbpasses.ops.registry import Reaches
from nbpasses.ops.resize import sources
from nbpasses.ops.sampling import resample_taps
from nbpasses.ops.volumes import volume_windows
from nbpasses.ops.windows import Window
from nbpasses.plan.checker.access import Access
from nbpasses.plan.checker.operands import stored_value
from nbpasses.plan.checker.windows import changed_axes, other_elements, taken_rows
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Held, Kind, Layouts
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor, dense_inside, dense_strides
from nbpasses.tuning.kernels import FEW_LANES, SMALL_TABLE_ENTRIES, TABLE_PIXELS
from nbpasses.tuning.planner import NEGLIGIBLE_SHARE

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Taps(NamedTuple):
    """The inputs that each position reads, as [position, tap]. No weights means the largest."""

    indices: Array
    weights: Array | None
    #: For a long signal: its second block of positions comes this many more times,
    repeats: int = 0
    period: int = 0  # each time this much further along the input.


class Filter(Kind):
    """Each position along `axis` is a weighted sum, or the largest, of some of the input's."""

    name = "filter"
    overreads = False

    axis: int
    taps: Taps
    #: The axis and those inside it, if they are so short that together they fill the lanes.
    merged: tuple[int, ...]

    @property
    def needs_dense(self) -> bool:
        return len(self.merged) > 1

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def flops(self, step: Step) -> int:
        return 2 * step.output.size * int(self.taps.indices.shape[1])

    def packed_weights(self, step: Step) -> Held:
        # An entry is a position and a weight: 32 bits each for every lane, or else 64 bits each.
        positions, taps = self.taps.indices.shape
        inside = math.prod(step.output.shape[axis] for axis in self.merged[1:])
        nbytes = 8 * in_vectors(positions * inside) if self.merged else 16 * positions
        return {step: nbytes * taps} | super().packed_weights(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        if axis in self._in_lanes(step):
            return None
        taps = self.taps.indices
        return [Reach(axis, taps.min(1), taps.max(1) + 1) if axis == self.axis else Reach(axis)]

    def layouts(self, step: Step) -> Layouts:
        return (
            (end, dense_inside(end, self._in_lanes(step))) for end in (*step.inputs, step.output)
        )

    def _in_lanes(self, step: Step) -> tuple[int, ...]:
        return self.merged or step.inputs[0].order[-1:]

    def match(self, access: Access) -> None:
        _match_filters(access, access.node.output)

    def follows_op(self, step: Step) -> bool:
        """Each row of the table starts and ends where the op's does."""
        node, (indices, _, repeats, period) = step.node, self.taps
        if self.axis not in changed_axes(node):
            return False
        rows, ends = np.arange(len(indices)), np.array([indices.min(1), indices.max(1)])
        fits = len(rows) + repeats * TABLE_PIXELS == node.output.dims[self.axis]
        if repeats:  # The second block of the table comes first and last, then its tail.
            rows = np.append(rows[: 2 * TABLE_PIXELS], rows[TABLE_PIXELS:] + repeats * TABLE_PIXELS)
            ends = np.hstack(
                [ends[:, : 2 * TABLE_PIXELS], ends[:, TABLE_PIXELS:] + repeats * period]
            )
        return fits and np.array_equal(ends, taken_rows(node, self.axis, rows))

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.filter.launch import launch

        return launch(self, binder, step)


class AfterFilters(Elementwise):
    """Applies the fused ops of a filtered op, or copies an input that no axis changes."""

    def match(self, access: Access) -> None:
        _match_filters(access, stored_value(access))


def _match_filters(last: Access, result: Value) -> None:
    """Each filter takes what the one before made, and the op changes no axis that has none."""
    node, earlier = last.node, last.earlier_steps()
    x, dims = last.places[node.inputs[0]], node.output.dims
    axes = [last.step.kind.axis] if isinstance(last.step.kind, Filter) else []
    for access in earlier:
        if not isinstance(kind := access.step.kind, Filter):
            raise last.refusal("is computed twice")
        axes.append(axis := kind.axis)
        access.reads(x)
        x = access.intermediate((*x.shape[:axis], dims[axis], *x.shape[axis + 1 :]), x.dtype)
        access.check_nothing_left()
    last.reads(x)
    last.writes(result)
    if len(set(axes)) < len(axes):
        raise other_elements(node)
    for axis in set(changed_axes(node)).difference(axes):
        rows = np.arange(dims[axis])
        same_size = dims[axis] == node.inputs[0].dims[axis]
        if not same_size or not np.array_equal([rows, rows], taken_rows(node, axis, rows)):
            raise other_elements(node)


def _taps(indices: Array, weights: Array, largest: bool = False) -> Taps:
    """An unused tap shares the heaviest one's input and weight, as 0 * inf would be NaN."""
    heaviest = np.abs(weights).argmax(axis=1)[:, None]
    sharing = weights == 0
    np.put_along_axis(sharing, heaviest, True, 1)
    share = np.take_along_axis(weights, heaviest, 1) / sharing.sum(axis=1, keepdims=True)
    indices = np.where(sharing, np.take_along_axis(indices, heaviest, 1), indices)
    if sharing.all():
        return Taps(indices[:, :1], None if largest else weights.sum(axis=1, keepdims=True))
    return Taps(indices, None if largest else np.where(sharing, share, weights))


@typical_sizes()
def _is_worth(node: Node, entries: int) -> bool:
    """Tables lie outside the arena. For one long signal, they would outweigh the signal."""
    return entries <= max(
        SMALL_TABLE_ENTRIES, NEGLIGIBLE_SHARE * (node.inputs[0].size + node.output.size)
    )


def _changes_nothing(taps: Taps, size: int) -> bool:
    same = np.array_equal(taps.indices, np.arange(size)[:, None])
    return same and not taps.repeats and (taps.weights is None or bool((taps.weights == 1).all()))


def axes_inside(x: Tensor, axis: int) -> list[int]:
    return [inner for inner in x.order[x.order.index(axis) + 1 :] if x.shape[inner] > 1]


def _add_step(state: Lowering, node: Node, x: Tensor, axis: int, taps: Taps, last: bool) -> Tensor:
    order, inside = x.order, axes_inside(x, axis)
    within = math.prod(x.shape[inner] for inner in inside)
    merged = [axis, *inside] if not is_open(within) and within < FEW_LANES else []
    x = state.with_inner(node, x, merged or inside[-1:])
    shape = (*x.shape[:axis], len(taps.indices) + taps.repeats * TABLE_PIXELS, *x.shape[axis + 1 :])
    if last:
        y = state.allocate(node.output, order)
    else:
        buffer = Buffer(f"axis {axis} of {node.name}", MemorySpace.ARENA, 4 * math.prod(shape))
        y = Tensor(buffer.name, buffer, x.dtype, shape, dense_strides(shape, order))
    rows = row_axis(y)
    if len(shape) > 3 and typical(shape[1]) < FEW_LANES and y.strides[2] > 1:
        rows = 2  # A few planes go by image rows.
    if rows in merged or (rows is not None and y.strides[rows] == 1):
        rows = None
    reach = following(x, rows)
    if rows == axis:
        reach = Reach(axis, taps.indices.min(axis=1), taps.indices.max(axis=1) + 1)
    state.add(Step(node, Filter(axis, taps, tuple(merged)), [x], [y], rows, [reach]))
    return y


def _lower_taps(state: Lowering, node: Node, tables: Mapping[int, Taps]) -> bool:
    x = state.tensor(node.inputs[0])
    pin(*(dims[axis] for dims in (x.shape, node.output.dims) for axis in tables))
    if any(stride <= 0 for _, stride in x.extents):
        x = state.laid_out(node, x)
    axes = [a for a in x.order if a in tables and not _changes_nothing(tables[a], x.shape[a])]
    # The innermost axis costs most, so its turn is when the tensor is smallest.
    growing = [axis for axis in axes if len(tables[axis].indices) > x.shape[axis]]
    for axis in (ordered := [*(a for a in axes if a not in growing), *growing[::-1]]):
        x = _add_step(state, node, x, axis, tables[axis], axis == ordered[-1] and not node.epilogue)
    return lower_chain(state, node, x, [], kind=AfterFilters) if node.epilogue or not axes else True


def _repeats(x: Tensor, window: Window) -> int:
    """Away from its padded ends, a thin signal is pooled alike in every block."""
    thin = (
        math.prod(x.shape[3:]) == 1
        and math.prod(x.shape[inner] for inner in axes_inside(x, 2)) < FEW_LANES
    )
    forward = all(stride > 0 for _, stride in x.extents)
    alike = max(window.before, window.after) < TABLE_PIXELS * window.stride // 2
    return max(0, window.count // TABLE_PIXELS - 3) if thin and forward and alike else 0


def filter_windows(
    state: Lowering, node: Node, windows: Sequence[Window], attrs: Mapping[str, Any]
) -> bool:
    if node.hints.get(AS_WRITTEN):  # Weights such as 1/7 do not give whole averages.
        return False
    repeats = 0
    if not _is_worth(node, sum(window.count * window.taps for window in windows)):
        repeats = _repeats(state.tensor(node.inputs[0]), windows[0])
        size, count = windows[0].size, windows[0].count
        size, count = (
            size - repeats * TABLE_PIXELS * windows[0].stride,
            count - repeats * TABLE_PIXELS,
        )
        windows = [replace(windows[0], size=size, count=count), *windows[1:]]
        if not _is_worth(node, sum(window.count * window.taps for window in windows)):
            return False
    tables = {}
    for axis, window in enumerate(windows, 2):
        met = window.positions
        real = (met >= 0) & (met < window.size)
        if not real.any(axis=1).all():
            return False
        counts = (
            tap_counts(window, attrs["count_padding"])[:, None] if attrs["mode"] == "avg" else 1
        )
        tables[axis] = _taps(met, real / counts, attrs["mode"] == "max")
    tables[2] = tables[2]._replace(repeats=repeats, period=TABLE_PIXELS * windows[0].stride)
    return _lower_taps(state, node, tables)


def filter_bins(state: Lowering, node: Node) -> bool:
    """An adaptive pool."""
    if node.hints.get(AS_WRITTEN):
        return False
    tables = {}
    for axis in (2, 3):
        size, count = int(node.inputs[0].dims[axis]), int(node.output.dims[axis])
        bins = np.arange(count)[:, None]
        first, stop = bins * size // count, -(-(bins + 1) * size // count)
        met = first + np.arange((stop - first).max())
        tables[axis] = _taps(met, (met < stop) / (stop - first), attrs_of(node)["mode"] == "max")
    return _lower_taps(state, node, tables)


def filter_interpolation(state: Lowering, node: Node) -> bool:
    tables, shape = {}, node.inputs[0].dims
    attrs = attrs_of(node)
    for axis in range(len(shape) - len(attrs["size"] or attrs["scale"]), len(shape)):
        low, high, share = sources(shape, axis, **attrs)
        tables[axis] = _taps(np.stack([low, high], 1), np.stack([1 - share, share], 1))
    return _lower_taps(state, node, tables)


def filter_sources(state: Lowering, node: Node, taken: Mapping[int, Array]) -> bool:
    """Each position along these axes repeats the input's position that `taken` gives."""
    tables = {
        axis: Taps(positions[:, None], np.ones((len(positions), 1)))
        for axis, positions in taken.items()
    }
    return _is_worth(node, sum(map(len, taken.values()))) and _lower_taps(state, node, tables)


@lowers("resample")
def _lower_resample(state: Lowering, node: Node) -> bool:
    tables = {}
    for axis, indices, weights, inside in resample_taps(node.inputs[0].dims, **attrs_of(node)):
        if not inside.all():
            return False
        tables[axis] = _taps(indices, weights)
    return _lower_taps(state, node, tables)


@lowers("pool_nd")
def _lower_volume_pool(state: Lowering, node: Node) -> bool:
    attrs = attrs_of(node)
    windows = volume_windows(node.inputs[0].dims, attrs["kernel"], **attrs)
    return filter_windows(state, node, windows, attrs)
