"""The walk that channel-wise kernels share: strips of a few pixels by one vector of channels."""

from collections.abc import Iterator
from dataclasses import dataclass

from nbpasses.runtime.kernels.access import Lanes, load_int, store
from nbpasses.runtime.kernels.chain import MAX_LINKS, Chain, LinkArgs, Tile, apply_chain, new_tile
from nbpasses.runtime.kernels.control import Variable, either, loop, stack, when
from nbpasses.runtime.kernels.records import Box, Operand
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import Index, Int, Vector

STRIP = 8


@dataclass(frozen=True)
class Strip:
    """The caller fills `cells`, one for each pixel from `column` on."""

    column: Int
    last_column: Int
    channel: Int
    lanes: Lanes
    cells: list[Variable[Vector]]

    def pixel(self, index: Index) -> Int:
        """Pixels past the end of the box stand for its last one."""
        return (self.column + index).at_most(self.last_column)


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
        """Once the caller has filled a strip, the chain is applied to it and it is stored."""
        box = self.box
        for column in loop(box.left, box.right, self.length):
            for channel in loop(box.front * TARGET.lanes, box.back * TARGET.lanes, TARGET.lanes):
                tile, lanes = new_tile(self.length), Lanes(self.channels - channel)
                strip = Strip(column, box.right - 1, channel, lanes, [line[0] for line in tile])
                yield strip
                self._finish(strip, tile)

    def _finish(self, strip: Strip, tile: Tile) -> None:
        def locate(index: Int, link: LinkArgs, pixel: Index) -> Int:
            return (
                load_int(self._operand_rows, index * 8) + strip.pixel(pixel) * link.operand.column
            )

        apply_chain(self.chain, tile, locate, strip.channel, self.channels - strip.channel)
        start, stride = self._target + strip.channel * 4, self.y.column
        for whole in either((strip.column + self.length <= self.box.right) & strip.lanes.full):
            if whole:
                for index, cell in enumerate(strip.cells):
                    store(cell.value, start + strip.column * stride, stride * index)
            else:  # Backwards, so that the last real pixel is stored after its stand-ins.
                for index in reversed(range(self.length)):
                    store(strip.cells[index].value, start, strip.pixel(index) * stride, strip.lanes)
