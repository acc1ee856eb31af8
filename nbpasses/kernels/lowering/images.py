"""Convolutions, pools and resizes: channels last, in windows along the height."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbpasses.ir import Node
from nbpasses.kernels.lowering import filters
from nbpasses.kernels.lowering.pointwise import reduce_axes
from nbpasses.kernels.lowering.state import Lowering, Rule
from nbpasses.kernels.lowering.winograd import WINOGRAD, choose_patches
from nbpasses.ops import OPS, attrs_of, reach
from nbpasses.ops.assembly import pad_sources
from nbpasses.ops.resize import sources
from nbpasses.ops.volumes import volume_windows
from nbpasses.ops.windows import windows
from nbpasses.plan.steps import Kernel, Link, Step
from nbpasses.plan.tensors import Buffer, Home, Tensor, innermost

CHANNELS, HEIGHT = 1, 2
# A convolution's kernel keeps one address for each tap of each pixel of a tile on its stack.
MAX_TAPS = 160


def channels_last(rank: int) -> tuple[int, ...]:
    return innermost(range(rank), [CHANNELS])


def _image_step(
    state: Lowering, node: Node, kernel: Kernel, others: Sequence[Tensor], attrs: Mapping[str, Any]
) -> Step:
    order = channels_last(len(node.output.dims))
    inner = order if attrs.get("dense") else [CHANNELS]
    x = state.with_inner(node, state.tensor(node.inputs[0]), inner)
    result = state.result(node, order, [CHANNELS])
    reaches = list(reach(node, HEIGHT) or ())[:1]
    return Step(node, kernel, [x, *others], [result], HEIGHT, reaches, attrs=attrs)


def _add_convolution(state: Lowering, step: Step) -> bool:
    biases = [state.tensor(value) for value in step.node.operands[2:]]
    links = [(Link("add", {}), bias.reshaped((bias.size, 1, 1))) for bias in biases]
    state.add_with_chain(step, CHANNELS, links)
    return True


def _kernel_for(weight: Tensor, groups: int) -> Kernel:
    return Kernel.DEPTHWISE if weight.shape[:2] == (groups, 1) and groups > 1 else Kernel.CONV


def lower_conv(state: Lowering, node: Node) -> bool:
    attrs, weight = attrs_of(node), state.tensor(node.inputs[1])
    rows, columns = windows(node.inputs[0].dims, weight.shape[2:], **attrs)
    attrs = {"rows": rows, "columns": columns, "groups": attrs["groups"]}
    kernel, tall = _kernel_for(weight, attrs["groups"]), rows.taps > MAX_TAPS
    if kernel is Kernel.CONV and rows.taps * columns.taps > MAX_TAPS:
        # Patches or frames: the taps of a row lie side by side in memory, and count as one.
        joined = (rows, columns) if tall else (columns,)
        plain = all((own.before, own.after, own.dilation) == (0, 0, 1) for own in joined)
        if not plain or attrs["groups"] > 1 or (tall and columns.size > 1):
            return False
        attrs["dense"] = True
    if not weight.is_constant:
        weight, attrs["dense_weight"] = state.laid_out(node, weight, (2, 3, 1, 0)), True
    step = _image_step(state, node, kernel, [weight], attrs)
    if tall and kernel is Kernel.CONV:
        step.reaches = []  # A frame cannot wrap round a ring.
    may_transform = node.hints.get(WINOGRAD) and weight.is_constant
    if may_transform and (patches := choose_patches(node, state.scratch_limit, state.threads)):
        step.kernel, step.granule = Kernel.WINOGRAD, patches.size
        step.attrs = attrs | {"block": patches.block}
        step.scratch = Buffer(
            f"patches of {node.name}", Home.ARENA, patches.scratch_bytes * state.threads
        )
    return _add_convolution(state, step)


def lower_conv_volume(state: Lowering, node: Node) -> bool:
    attrs, weight = attrs_of(node), state.tensor(node.inputs[1])
    kernel = _kernel_for(weight, attrs["groups"])
    fits = kernel is Kernel.DEPTHWISE or math.prod(weight.shape[2:]) <= MAX_TAPS
    if len(weight.shape) != 5 or not weight.is_constant or not fits:
        return False
    own = volume_windows(node.inputs[0].dims, weight.shape[2:], **attrs)
    attrs = {
        **dict(zip(("rows", "layers", "columns"), own, strict=True)),
        "groups": attrs["groups"],
    }
    return _add_convolution(state, _image_step(state, node, kernel, [weight], attrs))


def lower_conv_transpose(state: Lowering, node: Node) -> bool:
    attrs, weight = {"padding": (0,) * 6, **attrs_of(node)}, state.tensor(node.inputs[1])
    axes = zip(weight.shape[2:], attrs["stride"], attrs["dilation"], strict=True)
    phase_taps = math.prod(-(-taps * math.gcd(step, gap) // step) for taps, step, gap in axes)
    if len(weight.shape) not in (4, 5) or not weight.is_constant or phase_taps > MAX_TAPS:
        return False
    return _add_convolution(state, _image_step(state, node, Kernel.CONV_TRANSPOSE, [weight], attrs))


def _fills_lanes(state: Lowering, node: Node) -> bool:
    """Whether channels are the axis to vectorise: there are enough, and no copy is made for it."""
    x = state.tensor(node.inputs[0])
    planar = not x.is_contiguous_along(CHANNELS) and x.shape[x.order[-1]] >= 2 * filters.FEW
    return x.shape[CHANNELS] >= filters.FEW and not (planar and not state.wanted_order(node.output))


def _pool(state: Lowering, node: Node, attrs: Mapping[str, Any]) -> bool:
    shape = node.inputs[0].dims
    rows, columns = windows(shape, **attrs)
    if all((w.taps, w.count, w.before, w.after) == (w.size, 1, 0, 0) for w in (rows, columns)):
        return reduce_axes(state, node, (2, 3), "max" if attrs["mode"] == "max" else "mean")
    # One axis at a time reads fewer taps, but stores what lies between.
    wide = rows.taps * columns.taps > rows.taps * columns.stride + columns.taps + 10
    separable = wide or not _fills_lanes(state, node)
    if separable and filters.filter_windows(state, node, (rows, columns), attrs):
        return True
    step = _image_step(state, node, Kernel.POOL, [], {**attrs, "rows": rows, "columns": columns})
    step.reaches = [rows.reach(HEIGHT)]
    state.add(step)
    return True


def lower_pool(state: Lowering, node: Node) -> bool:
    return _pool(state, node, attrs_of(node))


def lower_adaptive_pool(state: Lowering, node: Node) -> bool:
    sizes = list(zip(node.inputs[0].dims[2:], node.output.dims[2:], strict=True))
    if any(old % new for old, new in sizes):
        return filters.filter_bins(state, node)
    kernel = tuple(old // new for old, new in sizes)
    attrs = {"kernel": kernel, "stride": kernel, "mode": attrs_of(node)["mode"]}
    return _pool(state, node, {**OPS["pool2d"].defaults, **attrs})


def lower_resize(state: Lowering, node: Node) -> bool:
    attrs, old = attrs_of(node), node.inputs[0].dims
    if len(old) != 4 or node.output.dims[3] == 1 or not _fills_lanes(state, node):
        return filters.filter_interpolation(state, node)
    for axis in (0, CHANNELS):
        own = (reach(node, axis) or [None])[0]
        if own is None or own.first is not None:
            return filters.filter_interpolation(state, node)
    tables = [sources(old, axis, **attrs) for axis in (2, 3)]
    step = _image_step(state, node, Kernel.RESIZE, [], {"sources": tables, "mode": attrs["mode"]})
    state.add_with_chain(step, CHANNELS)
    return True


def lower_repeating_pad(state: Lowering, node: Node) -> bool:
    """Reflecting the image, or repeating its edge, is a nearest resize with its own tables."""
    attrs, old = attrs_of(node), node.inputs[0].dims
    pads = attrs["pads"]
    if attrs["mode"] == "constant":
        return False
    sides = zip(old, pads, pads[len(old) :], strict=False)
    taken = [pad_sources(*own, attrs["mode"]) for own in sides]
    is_image = len(old) == 4 and not any(pads[:2] + pads[4:6])
    if not is_image or node.output.dims[3] == 1 or not _fills_lanes(state, node):
        return filters.filter_sources(state, node, dict(enumerate(taken)))
    tables = [(own, own, np.zeros(len(own))) for own in taken[2:]]
    state.add(_image_step(state, node, Kernel.RESIZE, [], {"sources": tables, "mode": "nearest"}))
    return True


RULES: dict[str, Rule] = {
    "conv2d": lower_conv,
    "conv2d_transpose": lower_conv_transpose,
    "conv_nd": lower_conv_volume,
    "conv_nd_transpose": lower_conv_transpose,
    "pool2d": lower_pool,
    "adaptive_pool2d": lower_adaptive_pool,
    "interpolate": lower_resize,
    "pad": lower_repeating_pad,
}
