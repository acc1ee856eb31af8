"""The kinds of reduction, and the kernel that reduces over rows as they go by."""

import math
from enum import IntEnum, auto
from typing import NamedTuple

from nbpasses.kernels.common.lines import ACCUMULATORS, Combine
from nbpasses.kernels.emit.access import Lanes, load, load_raw, store
from nbpasses.kernels.emit.control import Variable, loop, when
from nbpasses.kernels.emit.elements import as_floats
from nbpasses.kernels.emit.functions import maximum, minimum
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import F32, F64, Int, Vector, vector


class Reduction(IntEnum):
    SUM = auto()
    MEAN = auto()
    MAX = auto()
    MIN = auto()
    PROD = auto()
    # Only `rowwise` has these.
    LOGSUMEXP = auto()
    ARGMAX = auto()
    ARGMIN = auto()
    SOFTMAX = auto()
    LOG_SOFTMAX = auto()
    LAYER_NORM = auto()
    RMS_NORM = auto()
    CUMSUM = auto()


MONOIDS: dict[int, tuple[Combine, float]] = {
    Reduction.SUM: (Vector.__add__, 0),
    Reduction.MEAN: (Vector.__add__, 0),
    Reduction.MAX: (maximum, -math.inf),
    Reduction.MIN: (minimum, math.inf),
    Reduction.PROD: (Vector.__mul__, 1),
}


class AccumulateArgs(NamedTuple):
    x: Operand
    y: Operand
    running: Operand  # the total so far, from band to band: `y`, or for a long sum one in float64
    items: Word
    rows: Word
    columns: Word
    channels: Word


def accumulate(args_address: Int, box_address: Int, mode: int, is_long: int) -> None:
    """Reduce over rows and columns."""
    args, box = read(AccumulateArgs, args_address), read(Box, box_address)
    combine, neutral = MONOIDS[mode]
    bulk = args.columns // ACCUMULATORS * ACCUMULATORS
    kind, size = (F64, 8) if is_long else (F32, 4)
    for item in loop(0, args.items):
        target, running = (operand.start(box.bases, item) for operand in (args.y, args.running))
        for row in loop(box.top, box.bottom):
            source = args.x.at(box.bases, item, row)
            for channel in loop(box.front * TARGET.lanes, box.back * TARGET.lanes, TARGET.lanes):
                lanes, start = Lanes(args.channels - channel), source + channel * 4
                totals = [Variable(as_floats(vector(neutral), kind)) for _ in range(ACCUMULATORS)]
                for stop, first, accumulators in ((bulk, 0, ACCUMULATORS), (args.columns, bulk, 1)):
                    for column in loop(first, stop, accumulators):
                        for accumulator, total in enumerate(totals[:accumulators]):
                            value = load(start, (column + accumulator) * args.x.column, lanes)
                            total.value = combine(total.value, as_floats(value, kind))
                a, b, c, d = (total.value for total in totals)
                result = Variable(combine(combine(a, b), combine(c, d)))
                with when(row > 0):
                    before = Vector(load_raw(kind, running, channel * size, lanes))
                    result.value = combine(result.value, before)
                store(result.value, running, channel * size, lanes)
                with when(row.equals(args.rows - 1)):
                    if mode == Reduction.MEAN:
                        result.value /= as_floats((args.rows * args.columns).to_vector(), kind)
                    store(as_floats(result.value), target, channel * 4, lanes)
