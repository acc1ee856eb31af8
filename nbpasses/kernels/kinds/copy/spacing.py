"""Copies between lines whose elements lie a few apart: colours, pairs, or in reverse."""

from llvmlite import ir

from nbpasses.kernels.common.arguments import PointwiseArgs
from nbpasses.kernels.emit.access import move, of_size, pointer, store, store_masked
from nbpasses.kernels.emit.control import loop
from nbpasses.kernels.emit.records import Box, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Emitted, Int, builder, integer, shuffle
from nbpasses.tuning.kernels import WOVEN_ELEMENTS


def respace(args_address: Int, box_address: Int, itemsize: int, reads: int, writes: int) -> None:
    """Along the channels, the source's stride is `reads` elements and the target's `writes`."""
    args, box = read(PointwiseArgs, args_address), read(Box, box_address)
    x, y, count = args.x, args.y, TARGET.vector_bytes // itemsize
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            lines = x.at(box.bases, item, row), y.at(box.bases, item, row)
            for start in loop(box.front, box.back, WOVEN_ELEMENTS):
                stop = (start + WOVEN_ELEMENTS).at_most(box.back)
                # The gap after the last element may lie outside the buffer.
                safe = stop.at_most(box.back - int(reads > 1))
                bulk = start + (safe - start) // count * count
                for column in loop(box.left, box.right):
                    source, target = lines[0] + column * x.column, lines[1] + column * y.column
                    for first, last, step in ((start, bulk, count), (bulk, stop, 1)):
                        for place in loop(first, last, step):
                            ends = (
                                source + place * (reads * itemsize),
                                target + place * (writes * itemsize),
                            )
                            if step == 1:
                                move(itemsize, *ends)
                            else:
                                _move_vector(*ends, itemsize, reads, writes)


def _move_vector(source: Int, target: Int, itemsize: int, reads: int, writes: int) -> None:
    count, kind = TARGET.vector_bytes // itemsize, of_size(itemsize)
    lowest = min(0, (count - 1) * reads)
    span = ir.VectorType(kind, count * abs(reads))
    loaded = builder().load(pointer(span, source, integer(lowest * itemsize)), align=1)
    dense = shuffle(loaded, loaded, [index * reads - lowest for index in range(count)])
    if writes == 1:
        store(Emitted(dense), target)
        return
    for first in range(0, count * writes, count):
        places = range(first, first + count)
        spaced = shuffle(dense, dense, [place // writes for place in places])
        mask = ir.Constant(ir.VectorType(ir.IntType(1), count), [p % writes == 0 for p in places])
        store_masked(Emitted(spaced), target, first * itemsize, mask)
