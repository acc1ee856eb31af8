"""Resize a strip of pixels at a time, from tables of their sources."""

from collections.abc import Sequence
from typing import NamedTuple

from nbpasses.kernels.common.epilogue import Epilogue
from nbpasses.kernels.common.strips import Strips
from nbpasses.kernels.emit.access import load_int, load_splat
from nbpasses.kernels.emit.elements import Element
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.values import Int, Vector


class Sources(NamedTuple):
    """The addresses of the three tables that `ops.resize.sources` gives for one axis."""

    low: Word
    high: Word
    share: Word
    #: The input's last position. With open sizes, the tables are those of a longer axis.
    last: Word
    mirrors: Word

    def taken(self, table: Int, position: Int) -> Int:
        source = load_int(table, position * 8)
        taken: Int = source - (source - self.last).at_least(0) * (self.mirrors + 1)
        return taken


class ResizeArgs(NamedTuple):
    x: Operand
    y: Operand
    epilogue: Epilogue
    rows: Sources
    columns: Sources
    items: Word
    channels: Word


def resize(args_address: Int, box_address: Int, linear: int, code: int) -> None:
    args, box = read(ResizeArgs, args_address), read(Box, box_address)
    element = Element(code)
    strips = Strips(box, args.y, args.epilogue, args.channels, results=element)

    def blend(ends: Sequence[Vector], sources: Sources, position: Int) -> Vector:
        if not linear:
            return ends[0]
        return (ends[1] - ends[0]).fma(load_splat(sources.share, position * 4), ends[0])

    for item, row in strips.rows(args.items):
        tables = args.rows[: 1 + linear]
        lines = [args.x.at(box.bases, item, args.rows.taken(table, row)) for table in tables]
        for strip in strips.along_row():
            offsets = [
                [
                    args.columns.taken(table, column) * args.x.column
                    for table in args.columns[: 1 + linear]
                ]
                for column in strip.places
            ]
            for slab in strips.slabs(strip):
                starts = [line + slab.channel * element.size for line in lines]
                for cell, column, column_offsets in zip(
                    slab.cells, strip.places, offsets, strict=True
                ):
                    corners = [
                        [element.load(start + offset, 0, slab.lanes) for offset in column_offsets]
                        for start in starts
                    ]
                    across = [blend(ends, args.columns, column) for ends in corners]
                    cell.value = blend(across, args.rows, row)
