"""Tables of rows that follow a line. A long one is kept as its formula, and so takes no memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.sizes import is_open, typical, typical_sizes

# Up to this length, looking an entry up is quicker than working it out.
LONGEST_ARRAY = 4096


@dataclass(frozen=True)
class Ramp:
    """Entry r is `(start + r * step) // divisor`, kept between 0 and `limit`.

    Its methods are those of the array that it stands for.
    """

    count: int
    start: int
    step: int
    limit: int
    divisor: int = 1

    @property
    def is_open(self) -> bool:
        return is_open(self.count, self.start, self.step, self.limit, self.divisor)

    def __len__(self) -> int:
        return self.count

    @typical_sizes()
    def __getitem__(self, rows: Array | int) -> Array:
        line = (self.start + rows * self.step) // self.divisor
        return np.asarray(np.minimum(np.maximum(line, 0), self.limit))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self[np.arange(int(self.count))]

    @typical_sizes()
    def take(self, rows: Array, mode: str = "clip") -> Array:
        return self[np.clip(rows, 0, self.count - 1)]

    def searchsorted(self, entries: Array | int, side: str = "left") -> Array:
        least, count = np.asarray(entries) + (side == "right"), typical(self.count)
        rows = np.clip(-((self.start - least * self.divisor) // self.step), 0, count)
        return np.where(least <= 0, 0, np.where(least > typical(self.limit), count, rows))


Table = Array | Ramp


def ramp(count: int, start: int, step: int, limit: int, divisor: int = 1) -> Table:
    """The table of a `Ramp`, whose `step` must be positive."""
    formula = Ramp(count, start, step, limit, divisor)
    return formula if formula.is_open or count > LONGEST_ARRAY else np.asarray(formula)


def never_falls(table: Table) -> bool:
    return isinstance(table, Ramp) or bool((table[1:] >= table[:-1]).all())


def keeps_its_start(table: Table | None) -> bool:
    """Whether smaller open sizes only cut it short."""
    return not (isinstance(table, Ramp) and is_open(table.start, table.step, table.divisor))


def extreme_rows(table: Table) -> Array:
    """Rows among which the table is furthest above, and furthest below, any straight line."""
    if not isinstance(table, Ramp):
        return np.arange(len(table))
    bends = [0, *table.searchsorted(np.array([1, typical(table.limit)])), typical(table.count)]
    nearby = np.arange(-table.divisor - 1, table.divisor + 1)  # Its stairs repeat within this.
    return np.asarray(np.add.outer(bends, nearby).ravel().clip(0, table.count - 1))
