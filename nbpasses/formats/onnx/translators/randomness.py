"""Random tensors. The standard fixes their distributions, not their numbers."""

from typing import Any

import numpy as np

from nbpasses.formats.onnx.emitter import Emitter, dtype_named, translates
from nbpasses.ir import Value


def _draw(
    b: Emitter, op: str, like: Value | None, shape: Any, dtype: int, seed: float | None, **law: Any
) -> Value:
    kind = like.dtype.name if like and not dtype else dtype_named(dtype)
    # ONNX gives a seed as a float.
    bits = None if seed is None else int(np.float32(seed).view(np.uint32))
    return b(op, shape=b("shape", like) if like else shape, dtype=kind, seed=bits, **law)


@translates("RandomNormal", "RandomNormalLike")
def normal(
    b: Emitter,
    like: Value | None = None,
    *,
    mean: float,
    scale: float,
    shape: tuple[int, ...] = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Value:
    return _draw(b, "gaussian", like, shape, dtype, seed, mean=mean, std=scale)


@translates("RandomUniform", "RandomUniformLike")
def uniform(
    b: Emitter,
    like: Value | None = None,
    *,
    low: float,
    high: float,
    shape: tuple[int, ...] = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Value:
    return _draw(b, "uniform", like, shape, dtype, seed, min=low, max=high)


@translates("Bernoulli")
def bernoulli(b: Emitter, chance: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    """The standard's definition in other ops gives 1 with the chance of 0, against its own text."""
    ones = b("less_than", _draw(b, "uniform", chance, (), 0, seed), chance)
    return b.cast(ones, dtype_named(dtype) if dtype else chance.dtype)
