"""The walk that channel-wise kernels share: strips of a few pixels by one vector of channels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nbpasses.kernels.common.epilogue import (
    MAX_EPILOGUE_OPS,
    Epilogue,
    EpilogueOpArgs,
    apply_epilogue,
    new_tile,
)
from nbpasses.kernels.emit.access import Lanes, load_int, store
from nbpasses.kernels.emit.control import Variable, either, loop, stack, when
from nbpasses.kernels.emit.elements import FLOAT, Element
from nbpasses.kernels.emit.records import Box, Operand
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Flag, Int, Vector, integer, select

# The pixels whose results stay in registers together, on any processor.
STRIP = 8


@dataclass(frozen=True)
class Strip:
    """The places of a few pixels. Those past the end of the box stand for its last one."""

    places: list[Int]
    is_full: Flag


@dataclass(frozen=True)
class Slab:
    """One vector of a strip's channels. The caller fills `cells`, one for each pixel."""

    channel: Int
    lanes: Lanes
    cells: list[Variable[Vector]]


@dataclass
class Strips:
    """Channels of the box count vectors. A `tall` box has one column, and strips run down it."""

    box: Box
    y: Operand
    epilogue: Epilogue
    channels: Int
    length: int = STRIP
    tall: bool = False
    operands: Element = FLOAT
    results: Element = FLOAT

    def rows(self, items: Int) -> Iterator[tuple[Int, Int]]:
        box = self.box
        self._listed = stack(8 * MAX_EPILOGUE_OPS * (self.length if self.tall else 1))
        for item in loop(0, items):
            for row in [box.top] if self.tall else loop(box.top, box.bottom):
                self._item, self._row = item, row
                self._targets = self.follow(self.y)
                if not self.tall:
                    self._list_operands(
                        lambda operand: [operand.at(box.bases, self._item, self._row)]
                    )
                yield item, row

    def _list_operands(self, addresses: Callable[[Operand], list[Int]]) -> None:
        for index, epilogue_op in self.epilogue.epilogue_ops():
            with when(epilogue_op.has_operand > 0):
                operand_addresses = addresses(epilogue_op.operand)
                for number, address in enumerate(operand_addresses):
                    store(address, self._listed, (index * len(operand_addresses) + number) * 8)

    def follow(self, operand: Operand) -> Callable[[Strip], list[Int]]:
        """What gives the addresses of a strip's pixels in the operand, within the current row."""
        if not self.tall:
            line = operand.at(self.box.bases, self._item, self._row)
            return lambda strip: [line + place * operand.column for place in strip.places]
        start = operand.start(self.box.bases, self._item)

        def down(strip: Strip) -> list[Int]:
            first = operand.slot(strip.places[0])
            slots = [first + (place - strip.places[0]) * operand.row_step for place in strip.places]
            wrapped = (select(slot < operand.ring, slot, slot - operand.ring) for slot in slots)
            return [start + slot * operand.row for slot in wrapped]

        return down

    def along_row(self) -> Iterator[Strip]:
        box = self.box
        start, stop = (box.top, box.bottom) if self.tall else (box.left, box.right)
        for first in loop(start, stop, self.length):
            places = [(first + index).at_most(stop - 1) for index in range(self.length)]
            yield Strip(places, first + self.length <= stop)

    def slabs(self, strip: Strip) -> Iterator[Slab]:
        """Once the caller has filled a slab, the epilogue is applied to it and it is stored."""
        box, targets = self.box, self._targets(strip)
        if self.tall:
            self._list_operands(lambda operand: self.follow(operand)(strip))

        def locate(index: Int, epilogue_op: EpilogueOpArgs, pixel: int) -> Int:
            if self.tall:
                return load_int(self._listed, (index * self.length + pixel) * 8)
            line = load_int(self._listed, index * 8)
            return line + strip.places[pixel] * integer(epilogue_op.operand.column)

        for channel in loop(box.front * TARGET.lanes, box.back * TARGET.lanes, TARGET.lanes):
            tile, left = new_tile(self.length), self.channels - channel
            slab = Slab(channel, Lanes(left), [line[0] for line in tile])
            yield slab
            apply_epilogue(self.epilogue, tile, locate, channel, left, self.operands)
            for full in either(slab.lanes.full):
                pairs, lanes = (
                    list(zip(slab.cells, targets, strict=True)),
                    None if full else slab.lanes,
                )
                # Backwards at the end of a row, so that a real pixel is stored after its stand-ins.
                for whole in either(strip.is_full) if full else [False]:
                    for cell, target in pairs if whole else reversed(pairs):
                        self.results.store(cell.value, target, channel, lanes)
