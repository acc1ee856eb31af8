"""The weights of an export's Programs, in one file that the library maps."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nbpasses.ir import Array
from nbpasses.plan.placement import ALIGNMENT
from nbpasses.plan.steps import OVERREAD_BYTES
from nbpasses.program.export.records import MAGIC, PAGE_BYTES, STAMP_BYTES
from nbpasses.program.program import Program, Role
from nbpasses.tuning.export import WEIGHTS_WRITE_BYTES
from nbpasses.tuning.runtime import PAGED_WRITE_BYTES


def rounded_up(nbytes: int, unit: int = ALIGNMENT) -> int:
    return -(-nbytes // unit) * unit


class WeightsFile:
    """Weights lie in the order of their first use. Tables that are read by rows come last."""

    def __init__(self, programs: Sequence[Program]) -> None:
        self._places: dict[int, tuple[int, Array]] = {}
        self._end = STAMP_BYTES
        self._place(programs, Role.WEIGHT)
        self.paged_offset = self._end = rounded_up(self._end + OVERREAD_BYTES, PAGE_BYTES)
        self._place(programs, Role.PAGED)
        self.nbytes = self._end + OVERREAD_BYTES + STAMP_BYTES

    def _place(self, programs: Sequence[Program], wanted: Role) -> None:
        for array, role in (section for program in programs for section in program.sections):
            if role is wanted and id(array) not in self._places:
                self._places[id(array)] = (offset := rounded_up(self._end)), array
                self._end = offset + array.nbytes

    def offset_of(self, array: Array) -> int:
        return self._places[id(array)][0]

    def write(self, path: Path, rest: bytes) -> bytes:
        """Gives the stamp, which covers the `rest` of the export too."""
        digest = hashlib.sha256(rest)
        with path.open("xb", buffering=PAGE_BYTES) as file:
            for block in self._blocks():
                digest.update(block)
                file.write(block)
                file.flush()
            stamp = MAGIC + digest.digest()
            for offset in (0, self.nbytes - STAMP_BYTES):
                file.seek(offset)
                file.write(stamp)
        return stamp

    def _blocks(self) -> Iterator[bytearray]:
        """The file's contents, cut as Linux should cache them."""
        starts = [
            *range(0, self.paged_offset, WEIGHTS_WRITE_BYTES),
            *range(self.paged_offset, self.nbytes, PAGED_WRITE_BYTES),
        ]
        waiting = list(self._places.values())[::-1]
        for start, stop in zip(starts, [*starts[1:], self.nbytes], strict=True):
            block = bytearray(stop - start)
            while waiting and waiting[-1][0] < stop:
                offset, array = waiting[-1]
                part = array.reshape(-1).view(np.uint8)[max(0, start - offset) : stop - offset]
                place = max(0, offset - start)
                block[place : place + len(part)] = part.data
                if offset + array.nbytes > stop:
                    break
                waiting.pop()
            yield block
