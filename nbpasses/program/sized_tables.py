"""Tables that NumPy makes anew for each size, in room among a Program's words.

They are the last resort for a kernel whose tables no formula gives, such as those of a resize by a
fraction. A Program that has one cannot be exported.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.sizes import Size
from nbpasses.ir.sizes.filling import filled


class SizedTables(NamedTuple):
    """`make(*arguments)` gives arrays, which go to these bytes of the words."""

    #: The op that needs them.
    name: str
    make: Callable[..., Sequence[Array]]
    arguments: tuple[Any, ...]
    offsets: tuple[int, ...]

    def write(self, words: Array, number_of: Callable[[Size], int]) -> None:
        tables = self.make(*filled(self.arguments, number_of))
        for offset, table in zip(self.offsets, tables, strict=True):
            words.view(np.uint8)[offset : offset + table.nbytes] = table.view(np.uint8)
