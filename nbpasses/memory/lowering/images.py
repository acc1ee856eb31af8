"""Convolutions, pools and resizes: channels last, in windows along the height."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbpasses.ir import Node
from nbpasses.memory.lowering.pointwise import reduce_axes
from nbpasses.memory.lowering.state import Lowering, Rule
from nbpasses.memory.lowering.winograd import WINOGRAD, choose_patches
from nbpasses.memory.steps import Kernel, Link, Step
from nbpasses.memory.tensors import CHANNELS_LAST, Buffer, Home, Tensor
from nbpasses.ops import OPS, attrs_of, reach
from nbpasses.ops.assembly import pad_sources
from nbpasses.ops.resize import sources
from nbpasses.ops.windows import windows

CHANNELS, HEIGHT = 1, 2
# A convolution's kernel keeps one address for each tap of each pixel of a tile on its stack.
MAX_TAPS = 128


def _image_step(
    state: Lowering, node: Node, kernel: Kernel, others: Sequence[Tensor], attrs: Mapping[str, Any]
) -> Step:
    inner = CHANNELS_LAST if attrs.get("dense") else [CHANNELS]
    x = state.with_inner(node, state.tensor(node.inputs[0]), inner)
    result = state.result(node, CHANNELS_LAST, [CHANNELS])
    reaches = list(reach(node, HEIGHT) or ())[:1]
    return Step(node, kernel, [x, *others], [result], HEIGHT, reaches, attrs=attrs)


def _add_convolution(state: Lowering, step: Step) -> bool:
    biases = [state.tensor(value) for value in step.node.operands[2:]]
    links = [(Link("add", {}), bias.reshaped((bias.size, 1, 1))) for bias in biases]
    state.add_with_chain(step, CHANNELS, links)
    return True


def lower_conv(state: Lowering, node: Node) -> bool:
    attrs, weight = attrs_of(node), state.tensor(node.inputs[1])
    if not weight.is_constant:
        return False
    rows, columns = windows(node.inputs[0].dims, weight.shape[2:], **attrs)
    attrs = {"rows": rows, "columns": columns, "groups": attrs["groups"]}
    if weight.shape[:2] == (attrs["groups"], 1) and attrs["groups"] > 1:
        return _add_convolution(state, _image_step(state, node, Kernel.DEPTHWISE, [weight], attrs))
    if rows.taps * columns.taps > MAX_TAPS:
        # Patches: the taps of a row lie side by side in memory, and count as one.
        unpadded = columns.before == columns.after == 0 and columns.dilation == 1
        if not unpadded or attrs["groups"] > 1 or rows.taps > MAX_TAPS:
            return False
        attrs["dense"] = True
    step = _image_step(state, node, Kernel.CONV, [weight], attrs)
    if node.hints.get(WINOGRAD) and (
        patches := choose_patches(node, state.scratch_limit, state.threads)
    ):
        step.kernel, step.granule = Kernel.WINOGRAD, patches.size
        step.attrs = attrs | {"block": patches.block}
        step.scratch = Buffer(
            f"patches of {node.name}", Home.ARENA, patches.scratch_bytes * state.threads
        )
    return _add_convolution(state, step)


def lower_conv_transpose(state: Lowering, node: Node) -> bool:
    weight = state.tensor(node.inputs[1])
    if not weight.is_constant or weight.shape[2] * weight.shape[3] > MAX_TAPS:
        return False
    step = _image_step(state, node, Kernel.CONV_TRANSPOSE, [weight], attrs_of(node))
    return _add_convolution(state, step)


def _pool(state: Lowering, node: Node, attrs: Mapping[str, Any]) -> bool:
    shape = node.inputs[0].dims
    rows, columns = windows(shape, **attrs)
    if all((w.taps, w.count, w.before, w.after) == (w.size, 1, 0, 0) for w in (rows, columns)):
        return reduce_axes(state, node, (2, 3), "max" if attrs["mode"] == "max" else "mean")
    step = _image_step(state, node, Kernel.POOL, [], {**attrs, "rows": rows, "columns": columns})
    step.reaches = [rows.reach(HEIGHT)]
    state.add(step)
    return True


def lower_pool(state: Lowering, node: Node) -> bool:
    return _pool(state, node, attrs_of(node))


def lower_adaptive_pool(state: Lowering, node: Node) -> bool:
    sizes = list(zip(node.inputs[0].dims[2:], node.output.dims[2:], strict=True))
    if any(old % new for old, new in sizes):
        return False
    kernel = tuple(old // new for old, new in sizes)
    attrs = {"kernel": kernel, "stride": kernel, "mode": attrs_of(node)["mode"]}
    return _pool(state, node, {**OPS["pool2d"].defaults, **attrs})


def lower_resize(state: Lowering, node: Node) -> bool:
    attrs, old = attrs_of(node), node.inputs[0].dims
    if len(old) != 4 or attrs["mode"] not in ("nearest", "linear"):
        return False
    for axis in (0, CHANNELS):
        own = (reach(node, axis) or [None])[0]
        if own is None or own.first is not None:
            return False
    tables = [sources(old, axis, **attrs) for axis in (2, 3)]
    step = _image_step(state, node, Kernel.RESIZE, [], {"sources": tables, "mode": attrs["mode"]})
    state.add_with_chain(step, CHANNELS)
    return True


def lower_repeating_pad(state: Lowering, node: Node) -> bool:
    """Reflecting the image, or repeating its edge, is a nearest resize with its own tables."""
    attrs, old = attrs_of(node), node.inputs[0].dims
    pads = attrs["pads"]
    if len(old) != 4 or attrs["mode"] == "constant" or any(pads[:2] + pads[4:6]):
        return False
    taken = [pad_sources(old[axis], pads[axis], pads[axis + 4], attrs["mode"]) for axis in (2, 3)]
    tables = [(own, own, np.zeros(len(own))) for own in taken]
    state.add(_image_step(state, node, Kernel.RESIZE, [], {"sources": tables, "mode": "nearest"}))
    return True


RULES: dict[str, Rule] = {
    "conv2d": lower_conv,
    "conv2d_transpose": lower_conv_transpose,
    "pool2d": lower_pool,
    "adaptive_pool2d": lower_adaptive_pool,
    "interpolate": lower_resize,
    "pad": lower_repeating_pad,
}
