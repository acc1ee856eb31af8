"""Non-maximum suppression: each box, best first, meets a vector of the survivors at a time."""

from typing import NamedTuple

from nbpasses.kernels.emit.access import Lanes, any_lane, load, load_splat, store
from nbpasses.kernels.emit.control import Variable, repeat, when
from nbpasses.kernels.emit.records import ENDLESS, Word, read, word_vector
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Flag, Int, Vector, integer, select


class SuppressionArgs(NamedTuple):
    """The boxes are five lines of floats, in which the survivors are moved to the front."""

    boxes: Word
    count: Word
    limit: Word
    overlap: Word
    places: Word  # the address at which to list the survivors


def suppress(args_address: Int, total_address: Int) -> None:
    """Leaves the number of survivors at the second address."""
    args = read(SuppressionArgs, args_address)
    lines = [args.boxes + args.count * (4 * line) for line in range(5)]
    place, total = Variable(integer(0)), Variable(integer(0))
    with repeat(lambda: (place.value < args.count) & (total.value < args.limit)):
        box, met = [load_splat(line, place.value * 4) for line in lines], Variable(integer(0))
        with repeat(lambda: met.value < total.value):
            lanes = Lanes(total.value - met.value)
            others = [load(line, met.value * 4, lanes) for line in lines]
            beaten = any_lane(_overlaps(others, box, word_vector(args.overlap)) & lanes.mask)
            met.value = select(beaten, integer(ENDLESS), met.value + TARGET.lanes)
        with when(met.value < ENDLESS):
            for line, coordinate in zip(lines, box, strict=True):
                store(coordinate.first(), line, total.value * 4)
            store(place.value, args.places, total.value * 8)
            total.value += 1
        place.value += 1
    store(total.value, total_address)


def _overlaps(first: list[Vector], second: list[Vector], overlap: Vector) -> Flag:
    """A NaN in either box reaches its area, and so the two do not overlap."""
    height, width = (
        (first[i + 2].at_most(second[i + 2]) - first[i].at_least(second[i])).at_least(0)
        for i in (0, 1)
    )
    shared = height * width
    return shared / (first[4] + second[4] - shared) > overlap
