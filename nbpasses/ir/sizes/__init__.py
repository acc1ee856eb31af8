"""Open sizes: integers that stay expressions while a graph is planned, so one plan serves many.

"Sizes that change" in docs/architecture.md has the design.
"""

from nbpasses.ir.sizes.modes import Mode, size_mode, typical_sizes
from nbpasses.ir.sizes.size import Size, is_open, typical
from nbpasses.ir.sizes.trace import SizeTrace, larger, smaller

__all__ = [
    "Mode",
    "Size",
    "SizeTrace",
    "is_open",
    "larger",
    "size_mode",
    "smaller",
    "typical",
    "typical_sizes",
]
