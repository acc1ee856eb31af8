"""Which sizes of a table a model can take.

Where the guards of one shape inference hold, it would go the same way. Elsewhere it mostly fails,
but it may only go another way, as for a size of 1. So some of those sizes are tried too.
"""

from collections.abc import Callable

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array
from nbpasses.ir.sizes import typical
from nbpasses.ops.opening import Opened
from nbpasses.runtime.export.size_table import AtSizes, largest_column
from nbpasses.tuning.export import MOST_EXPORTED_PLANS, SIZES_PROBED


class Validity:
    """Sizes that leave an output empty do not count."""

    def __init__(self, table: Array, root: Opened, infer: Callable[[list[int]], Opened]) -> None:
        self._table, self._infer = table, infer
        self._is_valid = np.zeros(table.shape[1], bool)
        self._is_unknown = np.ones(table.shape[1], bool)
        outputs = root.graph.outputs.items()
        self._filled = [name for name, v in outputs if v.is_static and all(map(typical, v.dims))]
        #: How many ways inference has gone.
        self._ways = 0
        self._take(root)

    def _take(self, each: Opened) -> None:
        sizes = AtSizes(each.trace, self._table)
        holds = self._is_unknown & sizes.holds(each.trace.guards)
        self._is_unknown[holds] = False
        for value in (each.graph.outputs[name] for name in self._filled):
            holds &= (sizes.rows(value.dims if value.is_static else ()) > 0).all(0)
        self._is_valid[holds] = True
        self._ways += bool(holds.any())

    def _probe(self, column: int) -> None:
        if self._is_unknown[column]:
            try:
                self._take(self._infer(self._table[:, column].tolist()))
            except ShapeError:
                self._is_unknown[column] = False

    def valid_sizes(self) -> Array:
        """If it goes more ways than there may be plans, the search ends, as the export will."""
        table, random = self._table, np.random.default_rng(0)
        kinds = np.unique(np.minimum(table, 2), axis=1, return_inverse=True)[1].ravel()
        for kind in np.unique(kinds):
            if (columns := np.flatnonzero(self._is_unknown & (kinds == kind))).size:
                self._probe(columns[largest_column(table[:, columns])])
        # Models are likeliest to take multiples of a large power of two.
        varying = table[np.ptp(table, axis=1) > 0]
        by_roundness = np.argsort(-(varying & -varying).min(0, initial=table.max()), kind="stable")
        earlier = 0
        while earlier < self._ways <= MOST_EXPORTED_PLANS:
            earlier, unknown = self._ways, by_roundness[self._is_unknown[by_roundness]]
            for column in (*unknown[:SIZES_PROBED], *random.permutation(unknown)[:SIZES_PROBED]):
                self._probe(column)
        return table[:, self._is_valid]
