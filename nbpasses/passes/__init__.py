"""The built-in passes, one to a file. Importing a file registers its pass."""

from nbpasses.passes import (  # noqa: F401
    dead_code,
    mkldnn_inplace,
    mkldnn_placement,
    views,
)
from nbpasses.rewrite.registry import DEFAULTS

DEFAULT_PIPELINE = (
    # Clean-up.
    "dead_code_pass",
    # Recognising what exporters took apart.
    # Folding.
    # Fusion and order.
    # Storage.
    "view_pass",
    "mkldnn_placement_pass",
    "mkldnn_inplace_pass",
)
DEFAULTS[:] = DEFAULT_PIPELINE

__all__ = ["DEFAULT_PIPELINE"]
