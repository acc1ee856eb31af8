"""The walk that channel-wise kernels share: strips of a few pixels by one vector of channels."""

from collections.abc import Iterator
from dataclasses import dataclass

from nbpasses.runtime.kernels.access import Lanes, load_int, store
from nbpasses.runtime.kernels.chain import MAX_LINKS, Chain, LinkArgs, apply_chain, new_tile
from nbpasses.runtime.kernels.control import Variable, either, loop, stack, when
from nbpasses.runtime.kernels.records import Box, Operand
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import Flag, Index, Int, Vector, integer

STRIP = 8


@dataclass(frozen=True)
class Strip:
    """The columns of a few pixels. Those past the end of the box stand for its last one."""

    columns: list[Int]
    is_full: Flag


@dataclass(frozen=True)
class Slab:
    """One vector of a strip's channels. The caller fills `cells`, one for each pixel."""

    channel: Int
    lanes: Lanes
    cells: list[Variable[Vector]]


class Strips:
    """Channels of the box count vectors."""

    def __init__(
        self, box: Box, y: Operand, chain: Chain, channels: Int, length: int = STRIP
    ) -> None:
        self.box, self.y, self.chain, self.channels, self.length = box, y, chain, channels, length
        self._operand_rows = stack(8 * MAX_LINKS)

    def rows(self, items: Int) -> Iterator[tuple[Int, Int]]:
        for item in loop(0, items):
            for row in loop(self.box.top, self.box.bottom):
                self._target = self.y.at(self.box.bases, item, row)
                for index, link in self.chain.links():
                    with when(link.has_operand > 0):
                        start = link.operand.at(self.box.bases, item, row)
                        store(start, self._operand_rows, index * 8)
                yield item, row

    def along_row(self) -> Iterator[Strip]:
        box = self.box
        for first in loop(box.left, box.right, self.length):
            columns = [(first + index).at_most(box.right - 1) for index in range(self.length)]
            yield Strip(columns, first + self.length <= box.right)

    def slabs(self, strip: Strip) -> Iterator[Slab]:
        """Once the caller has filled a slab, the chain is applied to it and it is stored."""
        box, targets = self.box, [self._target + column * self.y.column for column in strip.columns]

        def locate(index: Int, link: LinkArgs, pixel: Index) -> Int:
            if isinstance(pixel, int):
                column = strip.columns[pixel]
            else:
                column = (strip.columns[0] + pixel).at_most(strip.columns[-1])
            return load_int(self._operand_rows, index * 8) + column * integer(link.operand.column)

        for channel in loop(box.front * TARGET.lanes, box.back * TARGET.lanes, TARGET.lanes):
            tile, left = new_tile(self.length), self.channels - channel
            slab = Slab(channel, Lanes(left), [line[0] for line in tile])
            yield slab
            apply_chain(self.chain, tile, locate, channel, left)
            for full in either(slab.lanes.full):
                pairs = list(zip(slab.cells, targets, strict=True))
                # Backwards at the end of a row, so that a real pixel is stored after its stand-ins.
                for whole in either(strip.is_full) if full else [False]:
                    for cell, target in pairs if whole else reversed(pairs):
                        store(cell.value, target, channel * 4, None if full else slab.lanes)
