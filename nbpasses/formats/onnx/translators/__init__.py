"""One function for each ONNX op. Importing a family registers it."""

from nbpasses.formats.onnx.translators import (  # noqa: F401
    arithmetic,
    columns,
    fused,
    fused_attention,
    indexing,
    microsoft,
    narrow,
    norms,
    products,
    quantized,
    randomness,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    spectral,
    windows,
)
