"""Fused element-wise ops, applied to a tile of results before it is stored.

The epilogue is data, interpreted once for each tile, so one compiled kernel serves every fusion.
The cheap, common ops work on the tile's registers. For any other, the tile goes to the stack and a
small kernel from `mapping` is called, so a rare op adds nothing to the kernels that host it.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from nbpasses.kernels.emit.access import Lanes, load, store
from nbpasses.kernels.emit.control import Variable, call, cases, either, loop, stack
from nbpasses.kernels.emit.elements import FLOAT, Element, Rounded
from nbpasses.kernels.emit.records import Operand, Word, read, word_count, word_vector
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Index, Int, Vector, integer, select, vector
from nbpasses.plan.steps import CONVERTIBLE, MAX_FUSED

# An op lowers to at most two epilogue ops, and the step's own op to at most two ops.
MAX_EPILOGUE_OPS = 2 * (MAX_FUSED + 2)
# In place of an element's code: the results are rounded to bytes.
ROUNDED = len(CONVERTIBLE)
Tile = Sequence[Sequence[Variable[Vector]]]


class Code(IntEnum):
    AFFINE = auto()
    DIVIDE = auto()
    CLIP = auto()
    RELU = auto()
    HARDSWISH = auto()
    LEAKY_RELU = auto()
    SQUARE = auto()
    ROUND = auto()
    ADD = auto()
    MULTIPLY = auto()
    CALL = auto()


class EpilogueOpArgs(NamedTuple):
    """`a` and `b` are floats. The operand's channels are contiguous, or are all one number."""

    code: Word
    a: Word
    b: Word
    kernel: Word  # the address of what `CALL` calls
    has_operand: Word
    operand: Operand


class Epilogue(NamedTuple):
    address: Word = 0
    length: Word = 0
    zero: Word = 0  # that of a last `to_bytes`, whose rounding is left to the store

    def results(self, code: int) -> Element:
        """What stores the results, for a variant's `result_code`."""
        if code == ROUNDED:
            return Rounded(CONVERTIBLE.index("uint8"), self.zero)
        return Element(code)

    def epilogue_op(self, index: Index) -> EpilogueOpArgs:
        return read(EpilogueOpArgs, self.address + index * (8 * word_count(EpilogueOpArgs)))

    def epilogue_ops(self) -> Iterator[tuple[Int, EpilogueOpArgs]]:
        for index in loop(0, self.length):
            yield index, self.epilogue_op(index)


_WITH_NUMBERS: dict[Code, Callable[[Vector, Vector, Vector], Vector]] = {
    # Not one fused instruction: only the rounded product makes `255 * (1 / 255) - 1` zero.
    Code.AFFINE: lambda x, a, b: x * a + b,
    Code.DIVIDE: lambda x, a, b: x / a,
    Code.CLIP: lambda x, a, b: x.at_least(a).at_most(b),
    Code.RELU: lambda x, a, b: x.at_least(a),
    Code.HARDSWISH: lambda x, a, b: x * x.fma(a, b).at_least(0).at_most(1),
    Code.LEAKY_RELU: lambda x, a, b: select(x < 0, x * a, x),
    Code.SQUARE: lambda x, a, b: x * x,
    Code.ROUND: lambda x, a, b: x.call("rint"),
}
_WITH_OPERAND: dict[Code, Callable[[Vector, Vector, Vector], Vector]] = {
    Code.ADD: lambda x, y, a: y.fma(a, x),
    Code.MULTIPLY: lambda x, y, a: x * y,
}
# The address of an epilogue op's operand, at channel 0 of a row of the tile.
Locate = Callable[[Int, EpilogueOpArgs, int], Int]


def new_tile(rows: int, columns: int = 1) -> Tile:
    return [[Variable(vector(0)) for _ in range(columns)] for _ in range(rows)]


def cells(tile: Tile) -> Iterator[tuple[int, int, Variable[Vector]]]:
    for row, line in enumerate(tile):
        for column, cell in enumerate(line):
            yield row, column, cell


def apply_epilogue(
    epilogue: Epilogue,
    tile: Tile,
    locate: Locate,
    channel: Int,
    left: Int,
    element: Element = FLOAT,
) -> None:
    """The tile starts at `channel`, and `left` channels exist from there on.

    The epilogue ops' operands hold `element`s.
    """
    flat, last = [cell for line in tile for cell in line], len(tile[0]) - 1
    size = TARGET.vector_bytes
    total = len(flat) * size
    copies = stack(3 * total)

    def operands(index: Int, epilogue_op: EpilogueOpArgs) -> Iterator[tuple[int, Vector]]:
        lanes = Lanes(left - last * TARGET.lanes)
        for same in either(epilogue_op.operand.channel.equals(0)):
            for row in range(len(tile)):
                pixel = locate(index, epilogue_op, row)
                for column in range(last + 1):
                    first, used_lanes = (
                        channel + column * TARGET.lanes,
                        lanes if column == last else None,
                    )
                    other = element.splat(pixel) if same else element.load(pixel, first, used_lanes)
                    yield row * (last + 1) + column, other

    for index, epilogue_op in epilogue.epilogue_ops():
        for code in cases(epilogue_op.code, Code):
            a, b = word_vector(epilogue_op.a), word_vector(epilogue_op.b)
            if code in _WITH_NUMBERS:
                for cell in flat:
                    cell.value = _WITH_NUMBERS[code](cell.value, a, b)
            elif code in _WITH_OPERAND:
                for place, other in operands(index, epilogue_op):
                    flat[place].value = _WITH_OPERAND[code](flat[place].value, other, a)
            else:
                for place, cell in enumerate(flat):
                    store(cell.value, copies, place * size)
                for binary in either(epilogue_op.has_operand > 0):
                    for place, other in operands(index, epilogue_op) if binary else [(0, a)]:
                        store(other, copies, total + place * size)
                call(epilogue_op.kernel, copies, integer(total))
                for place, cell in enumerate(flat):
                    cell.value = load(copies, place * size)
