"""Many short rows times one tiny matrix, as for points or colours.

A tile would spend longer on each row's addresses than on its product. Here a vector's worth of
dense rows is read at once, and its numbers are shuffled to the lanes of the results that need them.
"""

from nbpasses.kernels.common.epilogue import apply_epilogue, new_tile
from nbpasses.kernels.common.runs import RunArgs, each_run
from nbpasses.kernels.emit.access import Lanes, load, load_int, store
from nbpasses.kernels.emit.control import loop
from nbpasses.kernels.emit.records import Box, read, word_count
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Int, integer, picked


def thin(args_address: Int, box_address: Int, depth: int, filters: int) -> None:
    """The runs count rows, and the epilogue has no operands. After the `RunArgs` comes the address
    of the bias and then each row of the matrix, each repeated to fill `filters` vectors.
    """
    args, lanes, size = read(RunArgs, args_address), TARGET.lanes, TARGET.vector_bytes
    weights = load_int(args_address, 8 * word_count(RunArgs))
    for run in each_run(args, read(Box, box_address)):
        for first in loop(run.start, run.stop, lanes):
            x, y, left = (
                run.x + first * (4 * depth),
                run.y + first * (4 * filters),
                run.stop - first,
            )
            rows = [load(x, i * size, Lanes(left * depth - i * lanes)) for i in range(depth)]
            (line,) = tile = new_tile(1, filters)
            for index, cell in enumerate(line):
                starts = [(index * lanes + lane) // filters * depth for lane in range(lanes)]
                for term in range(depth):
                    weight = load(weights, ((term + 1) * filters + index) * size)
                    factors = picked(rows, [start + term for start in starts])
                    cell.value = factors.fma(weight, cell.value)
                cell.value += load(weights, index * size)
            apply_epilogue(args.epilogue, tile, run.locate, integer(0), integer(filters * lanes))
            for index, cell in enumerate(line):
                store(cell.value, y, index * size, Lanes(left * filters - index * lanes))
