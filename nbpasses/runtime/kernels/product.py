"""The register tile of a matrix product, for any vector width."""

from collections.abc import Callable, Sequence

from nbpasses.runtime.kernels.access import Lanes, load, load_splat
from nbpasses.runtime.kernels.chain import Tile
from nbpasses.runtime.kernels.control import Variable, loop
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import Index, Int


def multiply_into(
    tile: Tile,
    rows: Sequence[Int],
    offsets: tuple[Index, Index, Index],
    right: Variable[Int],
    right_stride: Index,
    lanes: Lanes | None = None,
    each_step: Callable[[], None] = lambda: None,
) -> None:
    """Add `left @ right` to the tile, and leave `right` after the rows that were used.

    Row i of `left` is the floats at `rows[i]` plus each offset in `range(*offsets)`.
    `lanes` are those of the last vector in a row of `right`.
    """
    last = len(tile[0]) - 1
    for offset in loop(*offsets):
        vectors = [
            load(right.value, column * TARGET.vector_bytes, lanes if column == last else None)
            for column in range(last + 1)
        ]
        each_step()
        for start, line in zip(rows, tile, strict=False):
            factor = load_splat(start, offset)
            for cell, other in zip(line, vectors, strict=True):
                cell.value = factor.fma(other, cell.value)
        right.value += right_stride
