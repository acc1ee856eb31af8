"""The translations of Paddle's ops. Importing a family declares it."""

from nbpasses.formats.paddle.read_ops import (  # noqa: F401
    arithmetic,
    creation,
    indexing,
    layers,
    layout,
    quantized,
    reductions,
    spatial,
)
