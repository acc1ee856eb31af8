"""Launch products by narrow weights, and conversions of rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from nbpasses.ir import Array
from nbpasses.ir.narrow import NarrowWeight
from nbpasses.kernels.arrays import aligned_copy
from nbpasses.kernels.common.arguments import slide
from nbpasses.kernels.common.epilogue_args import bind_epilogue
from nbpasses.kernels.common.folding import folded
from nbpasses.kernels.common.packing import split_bias
from nbpasses.kernels.emit.records import Operand, Slide
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.conv.code import ConvArgs, block_pixels
from nbpasses.kernels.kinds.conv.panels import Panels
from nbpasses.kernels.kinds.narrow import NarrowConv, NarrowWinograd, channel_axis
from nbpasses.kernels.kinds.narrow.code import NarrowArgs, narrow_conv
from nbpasses.kernels.kinds.narrow.form import Layer, layer_of, storage_of
from nbpasses.kernels.kinds.narrow.panels import narrow_panels, pack
from nbpasses.kernels.kinds.narrow.rows import (
    RowsArgs,
    round_to_bfloat16,
    round_to_integers,
    unpack,
    widen,
)
from nbpasses.kernels.kinds.narrow.tied import TiedArgs, take_filters
from nbpasses.kernels.kinds.narrow.winograd_code import narrow_winograd
from nbpasses.kernels.kinds.winograd.launch import panels_call
from nbpasses.kernels.launch import Call, Variant
from nbpasses.ops import attrs_of
from nbpasses.ops.blocks import is_centred, rounded_blocks, table_blocks, unsigned, unsigned_zero
from nbpasses.ops.caches import CACHE_LEVELS, cache_blocks
from nbpasses.plan.constants import constant_tensor
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import CHANNELS_LAST, Tensor, innermost

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _packed(binder: Binder, layer: Layer, bias: Sequence[Tensor]) -> int:
    weight = layer.weight
    parts = {"codes": weight.codes, "scale": weight.scale, "zero": weight.zero}
    tensors = {role: constant_tensor(role, part) for role, part in parts.items() if part}
    tensors |= {"bias": bias[0]} if bias else {}
    options = tuple(tensors), layer.form, layer.length, weight.block_along(1)
    return binder.packed(pack, list(tensors.values()), *options)


def _common_zero(weight: NarrowWeight) -> int:
    if weight.zero is None:
        return unsigned_zero(weight.packed_format)
    return int(unsigned(weight.zero.array()).item()) if weight.zero.nbytes == 1 else 0


def _groups(layer: Layer, address: int) -> Iterator[tuple[Panels, int, NarrowArgs]]:
    """Each group of like panels, and its address."""
    form = layer.form
    blocks = rounded_blocks(layer.weight.shape[1], layer.arithmetic, layer.block)
    for panels in narrow_panels(layer.weight.shape[0], form):
        narrow = NarrowArgs(
            layer.length,
            blocks.stride,
            blocks.code_bytes,
            TARGET.lanes * form.segment_bytes(panels.vectors, layer.length),
            TARGET.lanes * form.panel_bytes(panels.vectors, layer.segments, layer.length),
            _common_zero(layer.weight),
        )
        yield panels, address, narrow
        address += panels.count * narrow.panel_bytes


def _calls(
    binder: Binder,
    step: Step,
    y: Tensor,
    inputs: Sequence[Tensor],
    axes: Sequence[int],
    slides: tuple[Slide, Slide],
) -> Iterator[Call]:
    """`y` and `inputs` have four axes, of which `axes` are item, row, column and channel."""
    layer, locate = layer_of(step.node), partial(binder.operand, axes=axes)
    form, depth = layer.form, layer.weight.shape[1]
    items, rows, columns, filters = (y.shape[axis] for axis in axes)
    bias, epilogue_ops = split_bias(step, channel_axis(step.node))
    epilogue = bind_epilogue(binder, epilogue_ops, inputs, locate)
    blocks = rounded_blocks(depth, layer.arithmetic, layer.block)
    packed, taps = _packed(binder, layer, bias), slides[0].taps * slides[1].taps
    zeros = binder.filled(0, 1 if slides == (Slide(), Slide()) else blocks.nbytes // 4)
    for panels, address, narrow in _groups(layer, packed):
        block = block_pixels(taps, epilogue, blocks.nbytes, panels.vectors)
        places = locate(inputs[0]), locate(y), Operand(offset=address)
        sizes = items, depth, filters, panels.first, panels.count, block
        args = ConvArgs(*places, *slides, epilogue, *sizes, zeros)
        box = rows, columns, panels.count
        split = binder.sharing.split(step, *box)
        yield Call((narrow_conv, panels.vectors, *form), (*args, *narrow), *box, split)


def launch_conv(kind: NarrowConv, binder: Binder, step: Step) -> Iterator[Call]:
    slides = slide(kind.rows), slide(kind.columns)
    return _calls(binder, step, step.output, step.inputs, CHANNELS_LAST, slides)


def launch_winograd(kind: NarrowWinograd, binder: Binder, step: Step) -> Iterator[Call]:
    layer = layer_of(step.node)
    packed = _packed(binder, layer, split_bias(step, 1)[0])
    for panels, address, narrow in _groups(layer, packed):
        call = panels_call(kind, binder, step, panels, address)
        variant = narrow_winograd, kind.size, panels.vectors, *layer.form
        yield replace(call, variant=variant, args=(*call.args, *narrow))


def launch_matmul(binder: Binder, step: Step) -> Iterator[Call]:
    (x, weight, *fused), last = step.inputs, len(step.output.shape) - 1
    axis = binder.sharing.window_axis(step)
    for y, rows, *others in folded([step.output, x, *fused], axis, True, last - 1):
        yield from _calls(binder, step, y, [rows, weight, *others], range(4), (Slide(), Slide()))


def launch_take_filters(binder: Binder, step: Step) -> Iterator[Call]:
    layer, axis = layer_of(step.node), binder.sharing.window_axis(step)
    for panels, address, narrow in _groups(layer, _packed(binder, layer, [])):
        for y, x in folded([step.output, step.inputs[0]], axis, True):
            items, rows, columns, depth = y.shape
            places = binder.operand(x), binder.operand(y), Operand(offset=address)
            args = TiedArgs(*places, narrow, items, depth, panels.first, panels.count)
            split = binder.sharing.split(step, rows, columns, 1)
            yield Call((take_filters, panels.vectors, *layer.form), args, rows, columns, 1, split)


def _aligned(arrays: list[Array]) -> Array:
    return aligned_copy(arrays[0])


def launch_recode(binder: Binder, step: Step) -> Iterator[Call]:
    attrs, inner = attrs_of(step.node), channel_axis(step.node)
    variant: Variant
    if step.node.op == "widen_rows":
        blocks = table_blocks(**attrs)
        levels = factors = 0
        variant = widen, storage_of(attrs["format"])
    elif step.node.op == "unpack_rows":
        blocks, levels, factors = cache_blocks(attrs["width"]), 0, 0
        variant = unpack, blocks.padded
    elif step.node.op == "pack_rows":
        blocks, levels, factors = cache_blocks(step.inputs[0].shape[inner]), CACHE_LEVELS, 0
        variant = round_to_integers, 0, blocks.bits, 0, blocks.trailer
    else:
        form = attrs["arithmetic"], attrs["block"]
        blocks = rounded_blocks(step.inputs[0].shape[inner], *form)
        levels, has_factors = attrs["levels"], len(step.inputs) - 1
        factors = binder.packed(_aligned, step.inputs[1:]) if has_factors else 0
        as_integers = (
            round_to_integers,
            has_factors,
            blocks.bits,
            int(is_centred(*form)),
            blocks.trailer,
        )
        variant = as_integers if blocks.trailer else (round_to_bfloat16, has_factors)
    order = innermost(range(len(step.output.shape)), [inner])
    axis = binder.sharing.window_axis(step)
    tensors = [tensor.transposed(order) for tensor in (step.output, step.inputs[0])]
    sizes = blocks.depth, blocks.length, blocks.padded, blocks.code_bytes, blocks.stride
    for y, x in folded(tensors, None if axis is None else order.index(axis), True):
        items, rows, columns, _ = y.shape
        args = RowsArgs(binder.operand(x), binder.operand(y), items, *sizes, levels, factors)
        yield Call(variant, args, rows, columns, 1, binder.sharing.split(step, rows, columns, 1))
