"""Keys and values that are kept narrower than float32, and that `attention` reads as they are.

In float16 they are plain tensors. In int8 they are *packed*: the last axis is bytes, which hold
each block's codes and then its scale.
"""

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, Shape, Value
from nbpasses.ops.blocks import Blocks, rounded_rows
from nbpasses.ops.dims import same, shape_of
from nbpasses.ops.facts import row_reach
from nbpasses.ops.registry import register_op

#: Most heads are one or two such blocks wide, so rows of several heads can still be split.
_BLOCK = 64
CACHE_LEVELS = 127


def cache_blocks(width: int) -> Blocks:
    return Blocks(width, width if width % _BLOCK else _BLOCK, bits=8, trailer=4)


def _packed_shape(x: Value) -> Shape:
    *outer, width = shape_of(x, least=1)
    if x.dtype != np.float32 or not isinstance(width, int) or not width:
        raise ShapeError("it takes rows of float32 whose length is known")
    return (*outer, cache_blocks(width).nbytes)


@register_op(shape=_packed_shape, dtype=lambda x: np.uint8, reach=row_reach)
def pack_rows(x: Array) -> Array:
    """The last axis as int8 with scales. A block that had a NaN or an infinity stands for NaNs."""
    return rounded_rows(x, cache_blocks(x.shape[-1]), CACHE_LEVELS, centred=False)


def unpacked_shape(x: Value, *, width: int) -> Shape:
    *outer, nbytes = shape_of(x, least=1)
    same(nbytes, cache_blocks(width).nbytes, "the bytes of rows")
    return (*outer, width)


@register_op(shape=unpacked_shape, dtype=lambda x, **attrs: np.float32, reach=row_reach)
def unpack_rows(x: Array, *, width: int) -> Array:
    """The rows of `width` floats that the bytes of `pack_rows` stand for."""
    layout = cache_blocks(width)
    codes, scales = layout.read(x)
    return layout.joined(codes.view(np.int8) * scales.view(np.float32))
