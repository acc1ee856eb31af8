"""Convolutions of bytes whose groups are narrower than a vector, such as depthwise ones.

The float32 kernel walks the image, and each lane sums one channel.
"""

from itertools import chain

from nbpasses.kernels.common.strips import Slab
from nbpasses.kernels.emit.access import Lanes, load_raw
from nbpasses.kernels.emit.control import Variable
from nbpasses.kernels.emit.dots import (
    bits_as_floats,
    bits_of,
    dot_bytes,
    four_to_a_lane,
    multiply_shorts,
    words,
)
from nbpasses.kernels.emit.records import Box, read, word_count
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import I32, Int, Vector, builder, vector_of
from nbpasses.kernels.kinds.conv.sliding_code import (
    Arithmetic,
    Form,
    Line,
    Mode,
    SlidingArgs,
    Weights,
    slide_windows,
)
from nbpasses.kernels.kinds.integer.code import (
    BYTE,
    IntegerArgs,
    as_result,
    for_filters,
    stored_as,
    zero_and_padding,
)


def integer_sliding(
    args_address: Int, box_address: Int, results: int, in_fours: int, *constants: int
) -> None:
    args, box = read(SlidingArgs, args_address), read(Box, box_address)
    integers = (_Fours if in_fours else _Integers)(
        args, read(IntegerArgs, args_address + 8 * word_count(SlidingArgs)), box, results
    )
    slide_windows(args._replace(padding=integers.padding), box, Form(*constants), integers)


class _Integers(Arithmetic):
    """Until the bias is added, the bits of integers pass as floats."""

    size = 1

    def __init__(self, args: SlidingArgs, own: IntegerArgs, box: Box, results: int) -> None:
        super().__init__(Mode.WEIGHTED)
        self.args, self.box, self.result_code = own, box, results
        self.results = stored_as(args.epilogue, results)
        self.zero, self.padding = zero_and_padding(own, box, TARGET.lanes)

    def load(self, address: Int, lanes: Lanes | None) -> Vector:
        codes = Int(builder().zext(load_raw(BYTE, address, 0, lanes), vector_of(I32)))
        return bits_as_floats(codes - self.zero)

    def combined(self, total: Vector, value: Vector, factor: Vector) -> Vector:
        return bits_as_floats(multiply_shorts(bits_of(total), bits_of(value), bits_of(factor)))

    def add_bias(self, slab: Slab, bias: Vector) -> None:
        factor, shift = (
            for_filters(operand, self.box, slab.channel, slab.lanes)
            for operand in (self.args.factor, self.args.shift)
        )
        for cell in slab.cells:
            total = bits_of(cell.value) + bits_of(bias)
            cell.value = as_result(total, factor, shift, self.result_code)


class _Fours(_Integers):
    """For depthwise weights with no zero point: one dot product takes four taps of a line.

    A lane holds four pixels of its channel, the latest in the lowest byte. The weight of each tap
    has those of the three taps before it, or zeros, in its other bytes.
    """

    def start(self, slab: Slab) -> None:
        super().start(slab)
        self.of_zeros = Variable(words(0))  # What the sums would be if all pixels were padding.

    def load(self, address: Int, lanes: Lanes | None) -> Vector:
        return Vector(load_raw(BYTE, address, 0, lanes))

    def add_line(self, line: Line, weights: Weights) -> None:
        form, cells, zeros = line.form, line.slab.cells, self.zero * 0x01010101
        factors = {tap: bits_of(weights.load(tap)) for tap in range(form.taps - 1, -1, -4)}
        for factor in factors.values():
            self.of_zeros.value = dot_bytes(self.of_zeros.value, zeros, factor)
        count, padding = form.stride * (len(cells) - 1) + form.taps, self.load(self.padding, None)
        loads = chain([padding] * form.before, line.vectors(0, 1, form.width or count))
        pixels: list[Int] = []  # the latest first
        for position in range(count):
            pixels.insert(0, Int(next(loads, padding).raw))
            for index, cell in enumerate(cells):
                if (tap := position - index * form.stride) in factors:
                    four = four_to_a_lane(pixels[: min(4, tap + 1)])
                    cell.value = bits_as_floats(dot_bytes(bits_of(cell.value), four, factors[tap]))

    def add_bias(self, slab: Slab, bias: Vector) -> None:
        super().add_bias(slab, bits_as_floats(bits_of(bias) - self.of_zeros.value))
