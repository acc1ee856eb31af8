"""Open sizes: integers that stay expressions while a graph is planned, so one plan serves many.

"Sizes that change" in docs/architecture.md has the design.
"""

from nbpasses.ir.sizes.modes import Mode, size_mode, typical_sizes
from nbpasses.ir.sizes.size import Size, at_most_typical, is_open, pin, surely_ascending, typical
from nbpasses.ir.sizes.trace import SizeTrace, larger, largest, smaller

__all__ = [
    "Mode",
    "Size",
    "SizeTrace",
    "at_most_typical",
    "is_open",
    "larger",
    "largest",
    "pin",
    "size_mode",
    "smaller",
    "surely_ascending",
    "typical",
    "typical_sizes",
]
