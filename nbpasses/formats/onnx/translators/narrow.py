"""Weights in blocks or of under a byte, which stay as narrow as the file has them."""

from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.formats.onnx.emitter import Emitter, Untranslatable, given, translates
from nbpasses.formats.onnx.tensors import ForeignWeight, unpacked
from nbpasses.ir import Array, ArrayWeight, DerivedWeight, Value, Weight
from nbpasses.ir.narrow import NarrowWeight, reshaped

# A node's metadata holds what ONNX cannot say of the narrow weight that the node widens.
ARITHMETIC_KEY, ROW_BLOCK_KEY = "nbpasses.arithmetic", "nbpasses.row_block"
CODES_KEY, SCALES_KEY = "nbpasses.codes", "nbpasses.scales"
_INT8_ACCURACY = 4


def noted_options(b: Emitter) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if ARITHMETIC_KEY in b.metadata:
        options["arithmetic"] = b.metadata[ARITHMETIC_KEY]
    if ROW_BLOCK_KEY in b.metadata:
        options["row_block"] = int(b.metadata[ROW_BLOCK_KEY])
    if b.metadata.get(CODES_KEY) == "int6":
        options["six_bits"] = True
    return options


def stored(value: Value) -> Weight:
    """The contents of a constant, in the file's own type."""
    if value.weight is None:
        raise Untranslatable(f"`{value.name}` is not a constant")
    if isinstance(value.weight, ForeignWeight) and value.weight.nibbles:
        return value.weight.nibbles
    return value.weight


def _codes_and_zero(
    data: Value, zero: Value | None, bits: int, shape: list[int], scale_shape: list[int]
) -> tuple[Weight, Weight]:
    """From bytes that hold several codes along the last axis. Zero is by default the middle."""
    if bits not in (2, 4, 8) or data.dtype != np.uint8:
        raise Untranslatable(f"it has codes of {bits} bits in {data.dtype}")
    dtype = np.dtype("uint8" if bits == 8 else "uint4")
    codes = unpacked(stored(data), bits, dtype, shape)
    if zero is None:
        return codes, ArrayWeight(np.full([1] * len(shape), 2 ** (bits - 1), dtype))
    return codes, unpacked(stored(zero), bits, dtype, scale_shape)


def _scales(scale: Value, shape: list[int]) -> Weight:
    if scale.size != np.prod(shape):
        raise ShapeError(f"`{scale.name}` does not hold a number for each of {shape} blocks")
    return reshaped(stored(scale), shape)


def _shifted(weight: Array, scale: Array, zero: Array, *, block: int) -> Array:
    shifts = scale.astype(np.float32) * zero
    return np.asarray(weight - shifts.repeat(block, 1)[:, : weight.shape[1]])


@translates("com.microsoft.MatMulNBits")
def matmul_in_blocks(
    b: Emitter,
    x: Value,
    data: Value,
    scale: Value,
    zero: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    if given(groups) or weight_prepacked or not data.size:
        raise Untranslatable("its weight is reordered or left out")
    zero, blocks = given(zero), [n, -(-k // block_size)]
    fractional = zero if zero and zero.dtype.kind == "f" else None
    codes, zeros = _codes_and_zero(data, None if fractional else zero, bits, [n, k], blocks)
    scales = _scales(scale, blocks)
    options = {"arithmetic": "int8" if accuracy_level == _INT8_ACCURACY else "float32"}
    narrow = NarrowWeight(codes, scales, zeros, axis=1, block=block_size)
    weight: Weight = narrow.replace(**options | noted_options(b))
    if fractional:  # No kernel takes these, so the weight is stored wide.
        parts = narrow.replace(zero=None), scales, _scales(fractional, blocks)
        weight = DerivedWeight(narrow.dtype, narrow.shape, _shifted, *parts, block=block_size)
    matrix = b.graph.add_weight(data.name, weight)
    result = b.cast(b("matmul", b.cast(x, np.float32), matrix, transpose_y=True), x.dtype)
    return b("add", result, bias) if bias else result


@translates("com.microsoft.GatherBlockQuantized", nibbles=True)
def gather_in_blocks(
    b: Emitter,
    data: Value,
    indices: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    codes, zeros = stored(data), stored(zero) if zero else None
    if codes is data.weight:
        shape = [*data.dims[:-1], data.dims[-1] * 8 // bits]
        codes, zeros = _codes_and_zero(data, zero, bits, shape, list(scale.dims))
    weight = NarrowWeight(codes, stored(scale), zeros, axis=quantize_axis, block=block_size)
    rows = b("gather", b.graph.add_weight(data.name, weight), indices, axis=gather_axis)
    return b.cast(rows, scale.dtype)


def dequantized_weight(
    b: Emitter, x: Value, scale: Value, zero: Value | None, axis: int, block_size: int
) -> Value:
    def spread(parameter: Value) -> Weight:
        if block_size:
            return stored(parameter)
        along = b.axis(x, axis) if parameter.size > 1 else None
        shape = [parameter.size if index == along else 1 for index in range(len(x.dims))]
        return reshaped(stored(parameter), shape)

    scales = spread(scale)
    if b.metadata.get(SCALES_KEY) == "float16":
        scales = DerivedWeight(np.dtype(np.float16), scales.shape, np.asarray, scales)
    parts = stored(x), scales, spread(zero) if zero else None
    weight = NarrowWeight(*parts, axis=axis, block=block_size or None, **noted_options(b))
    return b.graph.add_weight(x.name, weight)
