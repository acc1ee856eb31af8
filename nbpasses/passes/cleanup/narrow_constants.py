"""The folded constants that stay narrow: widened or dequantised weights, and views of those."""

import numpy as np

from nbpasses.ir import Value, Weight
from nbpasses.ir.narrow import INTEGER_CODES, NarrowWeight, reshaped, sliced, transposed
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.registry import is_builtin
from nbpasses.passes.tiling.tiles import as_tile


def narrow_constant(value: Value, sources: list[Weight]) -> Weight | None:
    """`sources` are the operands of the op that makes the value."""
    node, shape = value.producer, value.dims
    assert node is not None
    if value.dtype != np.float32 or len(shape) < 2 or not sources or not is_builtin(OPS[node.op]):
        return None
    first = sources[0]
    if node.op == "cast" and first.dtype == np.float16:
        return NarrowWeight(first)
    if node.op == "dequantize" and first.shape == shape:
        return _dequantized(*sources)
    if not isinstance(first, NarrowWeight):
        return None
    if node.op == "transpose":
        return transposed(first, [axis % len(shape) for axis in attrs_of(node)["perm"]])
    if OPS[node.op].reshapes or node.op in ("cast", "assign"):
        return reshaped(first, shape)
    return sliced(first, *tile[1:]) if (tile := as_tile(value)) else None


def _dequantized(codes: Weight, *parameters: Weight) -> Weight | None:
    rank = len(codes.shape)
    scale, zero = (reshaped(each, ((1,) * rank + each.shape)[-rank:]) for each in parameters)
    if codes.dtype != zero.dtype or codes.dtype.name not in INTEGER_CODES:
        return None
    return NarrowWeight(codes, scale, None if zero.available and not zero.array().any() else zero)
