"""Weights as tensors, and views of them as weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbpasses.ir import DerivedWeight, Weight
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor, dense_strides


def constant_tensor(name: str, weight: Weight) -> Tensor:
    nbytes = int(np.prod(weight.shape)) * weight.dtype.itemsize
    buffer = Buffer(name, MemorySpace.WEIGHT, nbytes, weight=weight)
    return Tensor(name, buffer, weight.dtype, weight.shape, dense_strides(weight.shape))


def as_weight(tensor: Tensor) -> Weight:
    """A constant tensor as a weight of its own shape."""
    whole = tensor.buffer.weight
    assert whole is not None
    if tensor.shape == whole.shape and tensor.is_dense():
        return whole
    where: Mapping[str, Any] = {"layout": (tensor.offset, tensor.shape, tensor.strides)}
    return DerivedWeight(tensor.dtype, tensor.shape, _strided, whole, **where)


def _strided(array: Any, layout: tuple[int, tuple[int, ...], tuple[int, ...]]) -> Any:
    offset, shape, strides = layout
    size, dense = array.itemsize, np.ascontiguousarray(array)
    return np.ndarray(shape, array.dtype, dense, offset * size, [size * s for s in strides])
