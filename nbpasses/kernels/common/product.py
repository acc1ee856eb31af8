"""The register tile of a matrix product, for any vector width."""

from collections.abc import Callable, Iterator, Sequence

from nbpasses.kernels.common.epilogue import Tile
from nbpasses.kernels.emit.access import Lanes, load, load_splat, prefetch
from nbpasses.kernels.emit.control import Variable, loop
from nbpasses.kernels.emit.target import CACHE_LINE, TARGET
from nbpasses.kernels.emit.values import Index, Int, Vector, integer, select


class Prefetcher:
    """Fetches the next panel of weights bit by bit, while `tiles` tiles work on this one.

    A lone tile waits for its own weights already, and a second stream would only slow that.
    """

    def __init__(self, start: Int, row_bytes: int, tiles: Int) -> None:
        self._address = Variable(start)
        self._pace = select(tiles > 1, integer(row_bytes).divided_up(tiles).at_most(CACHE_LINE), 0)

    def advance(self) -> None:
        prefetch(self._address.value)
        self._address.value += self._pace


def even_tiles(rows: Int, tallest: int) -> Iterator[tuple[Int, Int]]:
    """The first row and the height of each tile: none wastes a row, or is too short to be fast."""
    tiles = rows.divided_up(tallest)
    shortest, taller = rows // tiles, rows % tiles
    for number in loop(0, tiles):
        yield (
            number * shortest + number.at_most(taller),
            shortest + select(number < taller, integer(1), 0),
        )


def multiply_into(
    tile: Tile,
    rows: Sequence[Int],
    offsets: tuple[Index, Index, Index],
    right: Variable[Int],
    right_stride: Index,
    lanes: Lanes | None = None,
    ahead: Prefetcher | None = None,
    spacing: Index = 1,
    splat: Callable[[Int, Int], Vector] = load_splat,
    fma: Callable[[Vector, Vector, Vector], Vector] = Vector.fma,
    load_right: Callable[[Int, int, Lanes | None], Vector] = load,
) -> None:
    """Add `left @ right` to the tile, and leave `right` after the rows that were used.

    Row i of `left` is the floats at `rows[i]` plus `spacing` times each of `range(*offsets)`.
    `lanes` are those of the last vector in a row of `right`.
    """
    last = len(tile[0]) - 1
    for offset in loop(*offsets):
        vectors = [
            load_right(right.value, column * TARGET.vector_bytes, lanes if column == last else None)
            for column in range(last + 1)
        ]
        if ahead is not None and last:  # A tile one vector wide has no load to spare.
            ahead.advance()
        for start, line in zip(rows, tile, strict=False):
            factor = splat(start, offset * spacing)
            for cell, other in zip(line, vectors, strict=True):
                cell.value = fma(factor, other, cell.value)
        right.value += right_stride
