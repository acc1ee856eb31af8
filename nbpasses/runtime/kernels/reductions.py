"""The kinds of reduction, and the kernel that reduces over rows as they go by."""

import math
from enum import IntEnum, auto
from typing import NamedTuple

from nbpasses.runtime.kernels.access import Lanes, load, store
from nbpasses.runtime.kernels.control import Variable, loop, when
from nbpasses.runtime.kernels.functions import maximum, minimum
from nbpasses.runtime.kernels.lines import CHAINS, Combine
from nbpasses.runtime.kernels.records import Box, Operand, Word, read
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import Int, Vector, vector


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
    items: Word
    rows: Word
    columns: Word
    channels: Word


def accumulate(args_address: Int, box_address: Int, mode: int) -> None:
    """Reduce over rows and columns. The result holds the running total from band to band."""
    args, box = read(AccumulateArgs, args_address), read(Box, box_address)
    combine, neutral = MONOIDS[mode]
    bulk = args.columns // CHAINS * CHAINS
    for item in loop(0, args.items):
        target = args.y.start(box.bases, item)
        for row in loop(box.top, box.bottom):
            source = args.x.at(box.bases, item, row)
            for channel in loop(box.front * TARGET.lanes, box.back * TARGET.lanes, TARGET.lanes):
                lanes, start = Lanes(args.channels - channel), source + channel * 4
                totals = [Variable(vector(neutral)) for _ in range(CHAINS)]
                for stop, first, chains in ((bulk, 0, CHAINS), (args.columns, bulk, 1)):
                    for column in loop(first, stop, chains):
                        for chain, total in enumerate(totals[:chains]):
                            value = load(start, (column + chain) * args.x.column, lanes)
                            total.value = combine(total.value, value)
                a, b, c, d = (total.value for total in totals)
                result = Variable(combine(combine(a, b), combine(c, d)))
                with when(row > 0):
                    result.value = combine(result.value, load(target, channel * 4, lanes))
                if mode == Reduction.MEAN:
                    with when(row.equals(args.rows - 1)):
                        result.value /= (args.rows * args.columns).to_vector()
                store(result.value, target, channel * 4, lanes)
