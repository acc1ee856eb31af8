"""Narrow weights, rounded in the plainest way."""

import ml_dtypes
import numpy as np

from nbpasses.ir import ArrayWeight
from nbpasses.ir.narrow import FLOAT_CODES, NarrowWeight


def narrow_weight(shape, format, depth_axis, block=None, seed=0, scales="float32", **options):
    """Random codes of up to 12 bits, with a scale for each filter or block.

    Unsigned codes get zero points. `depth_axis` is 1 for a convolution's weight.
    """
    if six_bits := format == "int6":
        format, options["six_bits"] = "int8", True
    rng, dtype = np.random.default_rng(seed), np.dtype(getattr(ml_dtypes, format, format))
    filter_axis = 1 - depth_axis
    size = (shape[filter_axis] / np.prod(shape)) ** 0.5
    if format in FLOAT_CODES:
        return NarrowWeight(ArrayWeight((rng.normal(size=shape) * size).astype(dtype)), **options)
    limits, few = ml_dtypes.iinfo(dtype), [1] * len(shape)
    few[filter_axis] = shape[filter_axis]
    few[depth_axis] = -(-shape[depth_axis] // block) if block else 1

    least, most = (-32, 31) if six_bits else (max(limits.min, -2047), min(limits.max, 2047))

    def codes(shape):
        return ArrayWeight(rng.integers(least, most + 1, shape).astype(dtype))

    scale = rng.uniform(1, 4, few) * rng.choice([-1, 1], few) * size / (most - least)
    zero = codes(few) if format.startswith("u") else None
    scale = ArrayWeight(scale.astype(scales))
    return NarrowWeight(codes(shape), scale, zero, axis=depth_axis, block=block, **options)
