"""Convolutions of bytes whose groups are narrower than a vector, such as depthwise ones.

The float32 kernel walks the image. Each lane holds one integer, less its zero point.
"""

from nbpasses.kernels.common.strips import Slab
from nbpasses.kernels.emit.access import Lanes, load_raw
from nbpasses.kernels.emit.dots import bits_as_floats, bits_of, multiply_shorts
from nbpasses.kernels.emit.records import Box, read, word_count
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import I32, Int, Vector, builder, vector_of
from nbpasses.kernels.kinds.conv.sliding_code import Arithmetic, Form, SlidingArgs, slide_windows
from nbpasses.kernels.kinds.integer.code import (
    BYTE,
    IntegerArgs,
    as_result,
    for_filters,
    stored_as,
    zero_and_padding,
)


def integer_sliding(args_address: Int, box_address: Int, results: int, *constants: int) -> None:
    args, box = read(SlidingArgs, args_address), read(Box, box_address)
    integers = _Integers(
        args, read(IntegerArgs, args_address + 8 * word_count(SlidingArgs)), box, results
    )
    slide_windows(args._replace(padding=integers.padding), box, Form(*constants), integers)


class _Integers(Arithmetic):
    """Until the bias is added, the bits of integers pass as floats."""

    size = 1

    def __init__(self, args: SlidingArgs, own: IntegerArgs, box: Box, results: int) -> None:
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
