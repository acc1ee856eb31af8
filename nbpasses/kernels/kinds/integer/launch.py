"""Pack weights of bytes, and launch their products."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Array
from nbpasses.kernels.arrays import mapped_floats
from nbpasses.kernels.common.arguments import slide, vector_count
from nbpasses.kernels.common.epilogue_args import bind_epilogue, result_code
from nbpasses.kernels.common.folding import folded
from nbpasses.kernels.emit.records import Operand, Slide
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.conv import shares_vectors
from nbpasses.kernels.kinds.conv.code import BURST, TABLE_WORDS, ConvArgs
from nbpasses.kernels.kinds.conv.launch import arrange_conv
from nbpasses.kernels.kinds.conv.panels import panels_for
from nbpasses.kernels.kinds.conv.sliding import Sliding, pack_vectors
from nbpasses.kernels.kinds.conv.sliding_code import Mode
from nbpasses.kernels.kinds.conv.tiling import is_stem
from nbpasses.kernels.kinds.integer import HEADER_ROWS, IntegerConv
from nbpasses.kernels.kinds.integer.code import IntegerArgs, integer_conv
from nbpasses.kernels.kinds.integer.sliding_code import integer_sliding
from nbpasses.kernels.kinds.quantize.launch import scalar_operand
from nbpasses.kernels.launch import Call, Variant
from nbpasses.ops import OPS
from nbpasses.plan.constants import as_weight
from nbpasses.plan.steps import EpilogueOp, Step
from nbpasses.plan.tensors import CHANNELS_LAST, Tensor
from nbpasses.tuning.kernels import BLOCK_PIXELS

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


_ONE_TAP = Slide(), Slide()


def _signed(array: Array) -> Array:
    """Moving a weight and its zero point by 128 changes nothing."""
    return array if array.dtype == np.int8 else np.asarray(array ^ 128).view(np.int8)


def _panel_words(weight: Array, zero: Array, bias: Array) -> Array:
    """For each filter of a weight [group, filter, height, width, depth]: its header and codes."""
    weight, (*outer, depth) = _signed(weight), weight.shape
    padded = np.zeros((*outer, -(-depth // 4) * 4), np.int8)
    padded[..., :depth] = weight
    codes, zero = padded.reshape(*outer[:2], -1), _signed(zero).astype(np.int32)
    centred = codes.sum(axis=2, dtype=np.int32) - weight[0, 0].size * zero
    return np.dstack([bias, -centred, -zero, codes.view(np.int32)])


def _pack(arrays: list[Array], groups: int, joined: bool) -> Array:
    """A weight is [filters, depth, height, width] or [depth, filters].

    It is packed a panel at a time, so that a large one is not copied on the way.
    """
    weight, zero, *given = arrays
    weight = weight.T[:, None, None] if weight.ndim == 2 else weight.transpose(0, 2, 3, 1)
    if joined:
        weight = weight.reshape(*weight.shape[:2], 1, -1)
    filters, (height, width, depth) = len(weight) // groups, weight.shape[1:]
    weight = weight.reshape(groups, filters, height, width, depth)
    zero, bias = (
        np.resize(x, (groups, filters)) for x in (zero, *(given or [np.zeros(1, np.int32)]))
    )
    rows = HEADER_ROWS + height * width * -(-depth // 4)
    packed = mapped_floats(groups * rows * vector_count(filters) * TARGET.lanes).view(np.int32)
    start = 0
    for panels in panels_for(filters):
        lanes = panels.vectors * TARGET.lanes
        size = groups * panels.count * rows * lanes
        section = packed[start : start + size].reshape(groups, panels.count, rows, lanes)
        for index in range(panels.count):
            taken = slice(panels.first + index * lanes, panels.first + (index + 1) * lanes)
            words = _panel_words(weight[:, taken], zero[:, taken], bias[:, taken])
            section[:, index, :, : words.shape[1]] = words.swapaxes(1, 2)
        start += size
    return packed


def _pack_groups(arrays: list[Array], groups: int, tall: bool, in_fours: bool) -> Array:
    weight, zero, *bias = arrays
    centred = weight.astype(np.int32) - zero.reshape(-1, 1, 1, 1)
    if in_fours:  # With the three taps before it along its line.
        lines = (centred & 255).swapaxes(3, 2 if tall else 3)
        padded = np.pad(lines, [(0, 0)] * 3 + [(3, 0)])
        words = sum(padded[..., 3 - back :][..., : lines.shape[3]] << 8 * back for back in range(4))
        centred = np.swapaxes(words, 3, 2 if tall else 3)
    return pack_vectors(arrange_conv(centred, groups), bias, tall)


def _leading_affine(
    binder: Binder,
    epilogue_ops: Sequence[EpilogueOp],
    inputs: Sequence[Tensor],
    axes: Sequence[int],
) -> tuple[Operand, Operand, Sequence[EpilogueOp]]:
    """A leading product, then a sum, with numbers that every pixel shares: these cost nothing."""
    numbers = {"multiply": 1.0, "add": 0.0}
    if epilogue_ops and epilogue_ops[0].op == "scale":
        attrs = {**OPS["scale"].defaults, **epilogue_ops[0].attrs}
        numbers, epilogue_ops = {"multiply": attrs["scale"], "add": attrs["bias"]}, epilogue_ops[1:]
    operands = []
    for op, neutral in (("multiply", 1), ("add", 0)):
        operand = Operand(offset=binder.filled(numbers[op], 1))
        if epilogue_ops and epilogue_ops[0].op == op and epilogue_ops[0].operand is not None:
            tensor = inputs[epilogue_ops[0].operand]
            shared = not any(tensor.strides[axis] for axis in axes[:3] if tensor.shape[axis] != 1)
            if shared and numbers[op] == neutral and numbers["add"] == 0:
                operand, epilogue_ops = binder.operand(tensor, axes), epilogue_ops[1:]
        operands.append(operand)
    return operands[0], operands[1], epilogue_ops


def _calls(
    binder: Binder,
    step: Step,
    y: Tensor,
    inputs: Sequence[Tensor],
    axes: Sequence[int],
    slides: tuple[Slide, Slide] = _ONE_TAP,
    joined: bool = False,
    groups: int = 1,
) -> Iterator[Call]:
    """`y` and `inputs` have four axes, of which `axes` are item, row, column and channel.

    If `joined`, each row of taps is read as one pixel.
    """
    locate = partial(binder.operand, axes=axes)
    _, weight, x_zero, weight_zero, *bias = step.inputs[: len(step.node.operands)]
    items, rows, columns, filters = (y.shape[axis] for axis in axes)
    channels = inputs[0].shape[axes[3]]
    if joined:
        channels, slides = channels * slides[1].taps, (slides[0], slides[1]._replace(taps=1))
    depth, taps = channels // groups, slides[0].taps * slides[1].taps
    factor, shift, epilogue_ops = _leading_affine(binder, step.epilogue, inputs, axes)
    epilogue = bind_epilogue(binder, epilogue_ops, inputs, locate)
    integer_args = IntegerArgs(
        scalar_operand(binder, x_zero),
        factor,
        shift,
        padding=0 if slides == _ONE_TAP else channels,
        lopsided=bool(_signed(as_weight(weight_zero).array()).any()),
    )
    tensors, results = [weight, weight_zero, *bias], result_code(step)
    if shares_vectors(groups, depth, filters // groups, TARGET.lanes):
        shape = items, rows, columns, filters
        sliding = Sliding(locate(inputs[0]), locate(y), epilogue, shape, *slides)
        in_fours = filters == groups and sliding.is_short(depth) and not integer_args.lopsided
        address = binder.packed(_pack_groups, tensors, groups, sliding.tall, in_fours)
        call = sliding.call(binder, step, Mode.WEIGHTED, depth, filters // groups, weight=address)
        variant: Variant = integer_sliding, results, in_fours, *call.variant[1:]
        yield replace(call, variant=variant, args=(*call.args, *integer_args))
        return
    address = binder.packed(_pack, tensors, groups, joined)
    block = min(max(BLOCK_PIXELS), TABLE_WORDS // (taps + 1 + epilogue.length) - BURST)
    for panels in panels_for(filters // groups):
        height, count = TARGET.tile_rows[panels.vectors], panels.count * groups
        args = ConvArgs(
            locate(inputs[0]),
            locate(y),
            Operand(offset=address),
            *slides,
            epilogue,
            items,
            depth,
            filters // groups,
            panels.first,
            panels.count,
            block // height * height,
            0,
        )
        split = binder.sharing.split(step, rows, columns, count)
        variant = integer_conv, panels.vectors, results
        yield Call(variant, (*args, *integer_args), rows, columns, count, split)
        panel_rows = taps * -(-depth // 4) + HEADER_ROWS
        address += count * panel_rows * panels.vectors * TARGET.vector_bytes


def launch_conv(kind: IntegerConv, binder: Binder, step: Step) -> Iterator[Call]:
    rows, columns = slide(kind.rows), slide(kind.columns)
    x, count, operand_count = step.inputs[0], step.output.shape[3], len(step.node.operands)
    (first, last), parts = columns.unpadded(count), [(0, count, kind.joins_taps)]
    adjacent = x.strides[3] == x.shape[1] and columns.dilation == kind.groups == 1
    if adjacent and columns.taps > 1 and is_stem(x.shape[1], last - first):
        parts = [(first, last, True), (0, first, False), (last, count, False)]
    for start, stop, joins_taps in (part for part in parts if part[0] != part[1]):
        y, *fused = (
            tensor.sliced(3, slice(start, stop))
            for tensor in (step.output, *step.inputs[operand_count:])
        )
        inputs, slides = (
            [*step.inputs[:operand_count], *fused],
            (rows, columns.from_window(start)),
        )
        yield from _calls(binder, step, y, inputs, CHANNELS_LAST, slides, joins_taps, kind.groups)


def launch_matmul(binder: Binder, step: Step) -> Iterator[Call]:
    operand_count, last = len(step.node.operands), len(step.output.shape) - 1
    tensors = [step.output, step.inputs[0], *step.inputs[operand_count:]]
    axis = binder.sharing.window_axis(step)
    for y, x, *fused in folded(tensors, axis, True, last - 1 if last else None):
        yield from _calls(binder, step, y, [x, *step.inputs[1:operand_count], *fused], range(4))
