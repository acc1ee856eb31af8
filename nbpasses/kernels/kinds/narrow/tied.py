"""Read whole filters out of packed panels, so that a tied embedding is in memory once."""

from typing import NamedTuple

from llvmlite import ir

from nbpasses.kernels.emit.access import load_int, load_splat, repeated, store
from nbpasses.kernels.emit.control import loop, when
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Int, Vector
from nbpasses.kernels.kinds.narrow.code import NarrowArgs, widened_halves
from nbpasses.kernels.kinds.narrow.form import HEADER_ROWS, STORAGES, Form


class TiedArgs(NamedTuple):
    """`x` has the number of a filter for each line of `y`. Other panels' filters are skipped."""

    x: Operand
    y: Operand
    weight: Operand
    narrow: NarrowArgs
    items: Word
    depth: Word
    first_filter: Word
    panels: Word


def take_filters(args_address: Int, box_address: Int, vectors: int, *form: int) -> None:
    args, box, width = read(TiedArgs, args_address), read(Box, box_address), vectors * TARGET.lanes
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            for column in loop(box.left, box.right):
                x, y = (operand.at(box.bases, item, row, column) for operand in args[:2])
                number = load_int(x, nbytes=4) - args.first_filter
                with when(number.within(args.panels * width)):
                    panel = (
                        args.weight.start(box.bases, 0) + number // width * args.narrow.panel_bytes
                    )
                    _widen_filter(args, Form(*form), vectors, panel, number % width, y)


def _byte(address: Int) -> Int:
    return load_int(address, nbytes=1).apply("and_", 255)


def _half(storage: str, address: Int) -> Vector:
    return widened_halves(storage, repeated(ir.IntType(16), address))


def _code(form: Form, row: Int, place: Int, channel: Int) -> Int:
    """An unsigned code of up to a byte, out of a row of codes."""
    together = form.channels_in_lane
    if form.bits == 8:
        return _byte(row + place * together + channel)
    column, size = place // TARGET.lanes, together * TARGET.lanes
    pair = row + column // 2 * form.code_bytes(2) * TARGET.lanes
    at = place % TARGET.lanes * together + channel
    code = _byte(pair + at).apply("lshr", column % 2 * 4) % 16
    if form.bits == 6:
        high = _byte(pair + size + at % (size // 2))
        code += high.apply("lshr", at // (size // 2) * 4 + column % 2 * 2) % 4 * 16
    return code


def _widen_filter(args: TiedArgs, form: Form, vectors: int, panel: Int, place: Int, y: Int) -> None:
    """One number at a time, as neighbouring lanes belong to other filters."""
    narrow, width, together = args.narrow, vectors * TARGET.lanes, form.channels_in_lane
    zeros_at, _, codes_at = form.segment_starts(width)
    for first in loop(0, args.depth, narrow.length):
        segment = panel + HEADER_ROWS * 4 * width + first // narrow.length * narrow.segment_bytes
        if form.scale_bytes == 2:
            scale = _half("float16", segment + place * 2)
        else:
            scale = load_splat(segment if form.scale_bytes else panel + 4 * width, place * 4)
        zero = _byte(segment + zeros_at + place) if form.has_zeros else narrow.zero
        for channel in loop(0, (args.depth - first).at_most(narrow.length)):
            row = segment + codes_at + channel // together * form.code_bytes(vectors) * TARGET.lanes
            if form.bits == 16:
                code = _half(
                    STORAGES[form.storage], row + (place * together + channel % together) * 2
                )
            else:
                code = (_code(form, row, place, channel % together) - zero).to_vector()
            store((code * scale).first(), y, (first + channel) * 4)
