"""The sizes that an export must serve, as a table with a row for each dimension of the inputs."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.sizes import SizeTrace
from nbpasses.ir.sizes.polynomials import Terms
from nbpasses.ir.sizes.trace import Dimension, Largest, Quotient, evaluated, terms_of
from nbpasses.ops.opening import Opened
from nbpasses.tuning.export import SIZES_TRIED


class AtSizes:
    """A trace's sizes, for each column of a table."""

    def __init__(self, trace: SizeTrace, table: Array) -> None:
        self._count = table.shape[1]
        self._values: list[Any] = []
        for variable in trace.variables:
            match variable:
                case Dimension(position, _):
                    row = table[position]
                case Quotient(dividend, divisor):
                    row = self._of(dividend) // np.maximum(1, self._of(divisor))
                case Largest(options):
                    row = reduce(np.maximum, map(self._of, options))
            self._values.append(row)

    def _of(self, terms: Terms) -> Array:
        return np.broadcast_to(evaluated(terms, self._values), self._count)

    def rows(self, sizes: Sequence[int]) -> Array:
        rows = [self._of(terms_of(size)) for size in sizes]
        return np.array(rows, np.int64).reshape(len(sizes), self._count)

    def holds(self, guards: Iterable[Terms]) -> Array:
        result = np.ones(self._count, bool)
        for guard in guards:
            result &= self._of(guard) >= 0
        return result


def largest_column(table: Array) -> int:
    return int(np.log1p(table).sum(0).argmax())


def sizes_within(root: Opened, limits: Sequence[int]) -> Array:
    """Up to the typical sizes of `root`, and tied to each other as they are there."""
    largest = np.array(limits, np.int64)[:, None]

    def tied(positions: list[int], rows: Array) -> Array:
        table = np.repeat(largest, rows.shape[1], 1)
        table[positions] = rows
        return AtSizes(root.trace, table).rows(root.dims)

    # A size is free if emptying it changes anything; the others follow from those.
    emptied = tied(list(range(len(limits))), largest * (1 - np.eye(len(limits), dtype=np.int64)))
    free = np.flatnonzero((emptied != largest).any(0)).tolist()
    ranges = [np.arange(limits[at] + 1) for at in free]
    if (count := math.prod(map(len, ranges))) <= SIZES_TRIED:
        table = tied(free, np.indices(list(map(len, ranges))).reshape(len(free), count))
    else:
        # A model may take only a few of them, such as the multiples of 32.
        lines = (tied([at], sizes[None]) for at, sizes in zip(free, ranges, strict=True))
        taken = [
            np.flatnonzero(AtSizes(root.trace, line).holds(root.trace.guards)) for line in lines
        ]
        drawn = np.hstack([largest[free], _drawn(ranges), _drawn(taken)])
        table = tied(free, np.unique(drawn, axis=1))
    return table[:, ((table >= 0) & (table <= largest)).all(0)]


def _drawn(choices: Sequence[Array]) -> Array:
    """Guards mostly fail at an end of a range, or for small sizes."""
    random, count, rows = np.random.default_rng(0), SIZES_TRIED // 2, []
    for sizes in choices:
        ends = random.choice([0, 1, 2, -1], count) % len(sizes)
        small = np.exp(random.uniform(0, math.log(len(sizes)), count)).astype(np.int64) - 1
        anywhere = random.integers(len(sizes), size=count)
        rows.append(sizes[np.choose(random.integers(3, size=count), [ends, small, anywhere])])
    return np.array(rows)
