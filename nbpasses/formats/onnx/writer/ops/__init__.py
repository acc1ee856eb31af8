"""A lowering for each of our ops. Importing a family declares it."""

from nbpasses.formats.onnx.writer.ops import (  # noqa: F401
    control,
    elementwise,
    indexing,
    layers,
    layout,
    quantized,
    recurrent,
    reductions,
    resizing,
    windows,
)
