"""Our ops as ops that Paddle knows. Importing a family declares it."""

from nbpasses.formats.paddle.write_ops import (  # noqa: F401
    arithmetic,
    indexing,
    layers,
    layout,
    quantized,
    resizing,
    spatial,
)
