"""Random numbers. With a `seed`, every run gives the same ones."""

from typing import Any

import numpy as np

from nbpasses.ir import Array
from nbpasses.ops.registry import register_op

_RANDOM: dict[str, Any] = {
    "shape": lambda shape, **attrs: shape,
    "dtype": lambda dtype, **attrs: dtype,
    "symbolic": ("shape",),
    "random": True,
}


def _precision(dtype: str) -> Any:
    return np.float64 if dtype == "float64" else np.float32


@register_op(**_RANDOM)
def gaussian(
    *,
    shape: tuple[int, ...],
    mean: float = 0.0,
    std: float = 1.0,
    seed: int | None = None,
    dtype: str = "float32",
) -> Array:
    """Without a `seed`, each run draws anew."""
    draws = np.random.default_rng(seed).standard_normal(shape, _precision(dtype))
    return np.asarray(draws * std + mean, dtype)


@register_op(**_RANDOM)
def uniform(
    *,
    shape: tuple[int, ...],
    min: float = 0.0,
    max: float = 1.0,
    seed: int | None = None,
    dtype: str = "float32",
) -> Array:
    """Without a `seed`, each run draws anew."""
    draws = np.random.default_rng(seed).random(shape, _precision(dtype))
    return np.asarray(draws * (max - min) + min, dtype)
