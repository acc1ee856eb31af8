"""Fused element-wise ops, applied to a tile of results before it is stored.

The chain is data, interpreted once for each tile, so one compiled kernel serves every fusion. The
cheap, common ops work on the tile's registers. The others loop over a copy of it on the stack,
which keeps the code small and costs little beside their own arithmetic.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from nbpasses.memory.steps import MAX_FUSED
from nbpasses.runtime.kernels import functions
from nbpasses.runtime.kernels.access import Lanes, load, load_splat, store
from nbpasses.runtime.kernels.control import Variable, cases, either, loop, stack
from nbpasses.runtime.kernels.records import Operand, Word, read, word_count, word_vector
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import Index, Int, Vector, select, vector

MAX_LINKS = 2 * (MAX_FUSED + 2)  # An op is up to two links, and the step's own op up to two ops.
Tile = Sequence[Sequence[Variable[Vector]]]


class Code(IntEnum):
    AFFINE = auto()
    CLIP = auto()
    RELU = auto()
    HARDSWISH = auto()
    ROUND = auto()
    ADD_VECTOR = auto()
    MULTIPLY_VECTOR = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    PRELU = auto()
    LEAKY_RELU = auto()
    ABS = auto()
    FLOOR = auto()
    CEIL = auto()
    SIGN = auto()
    EXP = auto()
    LOG = auto()
    SOFTPLUS = auto()
    MISH = auto()
    ELU = auto()
    SQRT = auto()
    SQUARE = auto()
    RECIPROCAL = auto()
    TANH = auto()
    SIGMOID = auto()
    SILU = auto()
    ERF = auto()
    GELU = auto()
    GELU_TANH = auto()


class LinkArgs(NamedTuple):
    """`a` and `b` are floats. The `_VECTOR` codes need an operand with contiguous channels."""

    code: Word
    a: Word
    b: Word
    swapped: Word
    has_operand: Word
    operand: Operand


class Chain(NamedTuple):
    address: Word = 0
    length: Word = 0

    def links(self) -> Iterator[tuple[Int, LinkArgs]]:
        for index in loop(0, self.length):
            yield index, read(LinkArgs, self.address + index * (8 * word_count(LinkArgs)))


_IN_REGISTERS: dict[Code, Callable[[Vector, Vector, Vector], Vector]] = {
    Code.AFFINE: lambda x, a, b: x.fma(a, b),
    Code.CLIP: lambda x, a, b: x.at_least(a).at_most(b),
    Code.RELU: lambda x, a, b: x.at_least(a),
    Code.HARDSWISH: lambda x, a, b: x * x.fma(a, b).at_least(0).at_most(1),
}
_WITH_VECTOR = {Code.ADD_VECTOR: Vector.__add__, Code.MULTIPLY_VECTOR: Vector.__mul__}
_BINARY: dict[Code, Callable[[Vector, Vector], Vector]] = {
    Code.ADD: Vector.__add__,
    Code.SUBTRACT: Vector.__sub__,
    Code.MULTIPLY: Vector.__mul__,
    Code.DIVIDE: Vector.__truediv__,
    Code.MAXIMUM: functions.maximum,
    Code.MINIMUM: lambda x, y: x.call("minimum", y),
    Code.PRELU: lambda x, y: select(x < 0, x * y, x),
}
_UNARY: dict[Code, Callable[[Vector, Vector], Vector]] = {
    Code.LEAKY_RELU: _BINARY[Code.PRELU],
    Code.ABS: lambda x, a: abs(x),
    Code.ROUND: lambda x, a: x.call("rint"),
    Code.FLOOR: lambda x, a: x.call("floor"),
    Code.CEIL: lambda x, a: x.call("ceil"),
    Code.SIGN: lambda x, a: select(x > 0, vector(1), select(x < 0, vector(-1), x)),
    Code.EXP: lambda x, a: functions.exp(x),
    Code.LOG: lambda x, a: functions.log(x),
    Code.SOFTPLUS: lambda x, a: functions.softplus(x),
    Code.MISH: lambda x, a: functions.mish(x),
    Code.ELU: functions.elu,
    Code.SQRT: lambda x, a: x.call("sqrt"),
    Code.SQUARE: lambda x, a: x * x,
    Code.RECIPROCAL: lambda x, a: 1 / x,
    Code.TANH: lambda x, a: functions.tanh(x),
    Code.SIGMOID: lambda x, a: functions.sigmoid(x),
    Code.SILU: lambda x, a: functions.silu(x),
    Code.ERF: lambda x, a: functions.erf(x),
    Code.GELU: lambda x, a: functions.gelu(x),
    Code.GELU_TANH: lambda x, a: functions.gelu_tanh(x),
}
# The address of a link's operand, at channel 0 of a row of the tile.
Locate = Callable[[Int, LinkArgs, Index], Int]


def new_tile(rows: int, columns: int = 1) -> Tile:
    return [[Variable(vector(0)) for _ in range(columns)] for _ in range(rows)]


def cells(tile: Tile) -> Iterator[tuple[int, int, Variable[Vector]]]:
    for row, line in enumerate(tile):
        for column, cell in enumerate(line):
            yield row, column, cell


def apply_chain(chain: Chain, tile: Tile, locate: Locate, channel: Int, left: Int) -> None:
    """The tile starts at `channel`, and `left` channels exist from there on."""
    last = len(tile[0]) - 1
    for index, link in chain.links():
        for code in cases(link.code, [*_IN_REGISTERS, *_WITH_VECTOR, Code.ADD]):
            if code in _IN_REGISTERS:
                a, b = word_vector(link.a), word_vector(link.b)
                for _, _, cell in cells(tile):
                    cell.value = _IN_REGISTERS[code](cell.value, a, b)
            elif code in _WITH_VECTOR:
                lanes = Lanes(left - last * TARGET.lanes)
                for row, line in enumerate(tile):
                    start = locate(index, link, row) + channel * 4
                    for column, cell in enumerate(line):
                        other = load(
                            start, column * TARGET.vector_bytes, lanes if column == last else None
                        )
                        cell.value = _WITH_VECTOR[code](cell.value, other)
            else:
                _apply_on_stack(tile, index, link, locate, channel, left)


def _apply_on_stack(
    tile: Tile, index: Int, link: LinkArgs, locate: Locate, channel: Int, left: Int
) -> None:
    size, columns = TARGET.vector_bytes, len(tile[0])
    total = len(tile) * columns * size
    copy = stack(total)
    for row, column, cell in cells(tile):
        store(cell.value, copy, (row * columns + column) * size)
    for binary in either(link.has_operand > 0):
        if not binary:
            for code in cases(link.code, _UNARY):
                for offset in loop(0, total, size):
                    store(_UNARY[code](load(copy, offset), word_vector(link.a)), copy, offset)
            continue
        for own_row in loop(0, len(tile)):
            start = locate(index, link, own_row)
            for own_column in loop(0, columns):
                first = own_column * TARGET.lanes
                other = load_channels(link.operand, start, channel + first, Lanes(left - first))
                offset = (own_row * columns + own_column) * size
                own, swapped = load(copy, offset), link.swapped > 0
                pair = select(swapped, other, own), select(swapped, own, other)
                for code in cases(link.code, _BINARY):
                    store(_BINARY[code](*pair), copy, offset)
    for row, column, cell in cells(tile):
        cell.value = load(copy, (row * columns + column) * size)


def load_channels(operand: Operand, pixel: Int, channel: Int, lanes: Lanes) -> Vector:
    """From an operand whose channels are contiguous, or are all one number."""
    result = Variable(vector(0))
    for same in either(operand.channel.equals(0)):
        result.value = load_splat(pixel) if same else load(pixel, channel * 4, lanes)
    return result.value
