"""A narrow weight as the node that widens it, so that the file is as small as the weight."""

from typing import Any

import numpy as np

from nbpasses.formats.onnx.translators.narrow import (
    ARITHMETIC_KEY,
    CODES_KEY,
    ROW_BLOCK_KEY,
    SCALES_KEY,
)
from nbpasses.formats.onnx.writer.lowering import Step
from nbpasses.formats.onnx.writer.tensors import type_number
from nbpasses.ir import Array, ArrayWeight, DerivedWeight, Value, Weight
from nbpasses.ir.narrow import FLOAT_CODES, NarrowWeight


def widening(result: Value, weight: NarrowWeight) -> list[Step]:
    """The steps that make `result`."""

    def constant(role: str, part: Weight) -> Value:
        return Value(f"{result.name}.{role}", part.dtype, part.shape, part)

    codes, scale = constant("codes", weight.codes), weight.scale
    counts, attrs = _scale_layout(weight)
    notes = {ARITHMETIC_KEY: weight.arithmetic}
    if row_block := weight.row_block or (None if "block_size" in attrs else weight.block):
        notes[ROW_BLOCK_KEY] = str(row_block)
    if weight.format in FLOAT_CODES:
        wide = Value(f"{result.name}.wide", result.dtype, result.shape) if scale else result
        steps = [Step("Cast", [codes], [wide], {"to": type_number(result.dtype)}, wide.name, notes)]
        if scale:
            factors = constant("scale", _per_code(weight))
            steps.append(Step("Mul", [wide, factors], [result], name=result.name))
        return steps

    def spread(role: str, part: Weight, dtype: Any) -> Value:
        shape = counts if "block_size" in attrs else [max(counts)] if attrs else []
        return constant(role, DerivedWeight(dtype, shape, _broadcast, part, counts=counts))

    if weight.six_bits:
        notes[CODES_KEY] = "int6"
    # With float16 scales, the products would be rounded to float16.
    if scale and scale.dtype == np.float16:
        notes[SCALES_KEY] = "float16"
    factors = spread("scale", scale or ArrayWeight(np.ones(())), np.float32)
    zero = spread("zero", weight.zero, codes.dtype) if weight.zero else None
    return [Step("DequantizeLinear", [codes, factors, zero], [result], attrs, result.name, notes)]


def _scale_layout(weight: NarrowWeight) -> tuple[tuple[int, ...], dict[str, int]]:
    """How many scales ONNX needs along each axis: one in all, one along an axis, or blocks."""
    shape, counts = weight.shape, [1] * len(weight.shape)
    varying = [axis for axis in range(len(shape)) if weight.varies_along(axis)]
    if not varying:
        return tuple(counts), {}
    if len(varying) == 1 and weight.axis not in varying:
        counts[varying[0]] = shape[varying[0]]
        return tuple(counts), {"axis": varying[0]}
    # Only one axis may have fewer scales than codes. If they do not vary along it, it is one block.
    blocks = [weight.block_along(at) if at in varying else size for at, size in enumerate(shape)]
    axis = blocks.index(max(blocks)) if weight.axis is None else weight.axis
    block, counts = blocks[axis], list(shape)
    counts[axis] = -(-shape[axis] // block)
    return tuple(counts), {"axis": axis, "block_size": block}


def _broadcast(array: Array, counts: tuple[int, ...]) -> Array:
    return np.broadcast_to(array, counts)


def _per_code(weight: NarrowWeight) -> Weight:
    """Float32 scales that broadcast against the codes."""
    shape = [size if weight.varies_along(axis) else 1 for axis, size in enumerate(weight.shape)]
    ones = ArrayWeight(np.broadcast_to(np.ones((), weight.codes.dtype), shape))
    return DerivedWeight(weight.dtype, shape, np.asarray, weight.replace(codes=ones))
