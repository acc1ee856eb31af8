"""Weights that are float32 to the graph, and narrower in memory: `(codes - zero) * scale`.

Every op and pass can read one as any other weight. The functions here keep it narrow where they
can, and whatever else is derived from it is plain float32 with the right numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir.types import Array
from nbpasses.ir.weights import DerivedWeight, Weight

FLOAT_CODES = ("float16", "bfloat16")
INTEGER_CODES = ("int8", "uint8", "int4", "uint4")
#: For each arithmetic, the codes that it multiplies.
ARITHMETICS = {
    "float32": (*FLOAT_CODES, *INTEGER_CODES, "int16"),
    "bfloat16": ("bfloat16",),
    "int16": (*INTEGER_CODES, "int6", "int16"),
    "int8": (*INTEGER_CODES, "int6"),
}
_FLOAT32 = np.dtype(np.float32)


class NarrowWeight(Weight):
    """`scale` and `zero` have the rank of `codes`. Along each axis they have one entry, or one for
    each code, or along `axis` one for each `block` of codes, of which the last may be short.

    `arithmetic` is a permission: a layer that multiplies by this weight may first round its other
    operand to that type. Integers get a scale for each pixel or row, or for each `row_block` of
    its channels, which is by default the weight's own block.

    NumPy and ONNX have no 6-bit type, so such codes are int8 that are `six_bits` at most.
    """

    def __init__(
        self,
        codes: Weight,
        scale: Weight | None = None,
        zero: Weight | None = None,
        *,
        axis: int | None = None,
        block: int | None = None,
        arithmetic: str = "float32",
        row_block: int | None = None,
        six_bits: bool = False,
    ) -> None:
        super().__init__(_FLOAT32, codes.shape)
        self.codes, self.scale, self.zero = codes, scale, zero
        self.axis = None if axis is None or block is None else axis % len(self.shape)
        self.block, self.arithmetic, self.row_block = block, arithmetic, row_block
        self.six_bits = six_bits
        self._check()

    def _check(self) -> None:
        if self.format not in ARITHMETICS.get(self.arithmetic, ()):
            raise ShapeError(f"{self.format} weights cannot take {self.arithmetic} arithmetic")
        if self.zero and (self.zero.dtype != self.codes.dtype or self.bits > 8):
            raise ShapeError("zero points must have the type of the codes, and at most 8 bits")
        if self.six_bits and (self.format != "int8" or self.zero):
            raise ShapeError("codes of 6 bits must be int8, with no zero points")
        if self.scale and self.scale.dtype.name not in ("float32", "float16"):
            raise ShapeError(f"scales must be float32 or float16, not {self.scale.dtype}")
        if self.block is not None and (self.axis is None or self.block < 1):
            raise ShapeError("blocks need an axis and a positive length")
        counts = [-(-size // self.block_along(axis)) for axis, size in enumerate(self.shape)]
        for part in self.parts[1:]:
            pairs = zip(part.shape, counts, strict=False)
            if len(part.shape) != len(counts) or any(size not in (1, n) for size, n in pairs):
                raise ShapeError(f"scales or zero points of {part.shape} do not fit {self.shape}")

    @property
    def format(self) -> str:
        return str(self.codes.dtype.name)

    @property
    def packed_format(self) -> str:
        """As a layer's kernel reads it. Only integer arithmetic takes 6-bit codes as they are."""
        return "int6" if self.six_bits and self.arithmetic.startswith("int") else self.format

    @property
    def bits(self) -> int:
        return code_bits(self.packed_format)

    @property
    def parts(self) -> list[Weight]:
        """The codes, then the scales and the zero points that it has."""
        return [part for part in (self.codes, self.scale, self.zero) if part is not None]

    @property
    def stored_bytes(self) -> int:
        others = (math.prod(part.shape) * code_bits(part.dtype.name) for part in self.parts[1:])
        return sum(-(-count // 8) for count in (math.prod(self.shape) * self.bits, *others))

    @cached_property
    def largest_step(self) -> int:
        """A bound on `abs(codes - zero)`, for integers. int16 codes need not use all their bits."""
        if self.bits <= 8:
            return 255
        codes = self.codes.array() if self.available else np.zeros(0)
        return max(255, int(codes.max(initial=0)), -int(codes.min(initial=0)))

    def block_along(self, axis: int) -> int:
        return self.block if self.block and axis == self.axis else 1

    def varies_along(self, axis: int) -> bool:
        """Whether there is more than one scale or zero point along the axis."""
        return any(part.shape[axis] > 1 for part in self.parts[1:])

    def replace(self, **changes: Any) -> NarrowWeight:
        names = ("codes", "scale", "zero", "axis", "block", "arithmetic", "row_block", "six_bits")
        return NarrowWeight(**{name: getattr(self, name) for name in names} | changes)

    def mapped(self, function: Callable[[Weight], Weight], **changes: Any) -> NarrowWeight:
        """With the function applied to each of its parts."""
        parts = {"codes": self.codes, "scale": self.scale, "zero": self.zero}
        return self.replace(
            **{name: part and function(part) for name, part in parts.items()} | changes
        )

    def array(self) -> Array:
        result = self.codes.array().astype(np.float32)
        for part, operation in ((self.zero, np.subtract), (self.scale, np.multiply)):
            if part is not None:
                numbers = part.array().astype(np.float32)
                if self.axis is not None and part.shape[self.axis] > 1:
                    blocks = np.arange(self.shape[self.axis]) // self.block_along(self.axis)
                    numbers = numbers.take(blocks, self.axis)
                operation(result, numbers, out=result)
        return result

    @property
    def available(self) -> bool:
        return all(part.available for part in self.parts)

    @property
    def key(self) -> Hashable:
        keys = (part and part.key for part in (self.codes, self.scale, self.zero))
        form = self.axis, self.block, self.arithmetic, self.row_block, self.six_bits
        return (NarrowWeight, *keys, *form)


def code_bits(dtype: str) -> int:
    """NumPy gives a 4-bit integer a whole byte."""
    return int(dtype.lstrip("bfloatuin"))


def are_equal(first: Weight, second: Weight) -> bool:
    """Whether they hold the same numbers in the same form. It reads them if nothing else tells."""
    if first.key == second.key:
        return True
    if first.shape != second.shape or not (first.available and second.available):
        return False
    if not (isinstance(first, NarrowWeight) and isinstance(second, NarrowWeight)):
        return first.dtype == second.dtype and np.array_equal(first.array(), second.array())
    forms = {(each.axis, each.block, not each.scale, not each.zero) for each in (first, second)}
    return len(forms) == 1 and all(map(are_equal, first.parts[::-1], second.parts[::-1]))


class _Transposed(DerivedWeight):
    def __init__(self, source: Weight, perm: Sequence[int]) -> None:
        shape = [source.shape[axis] for axis in perm]
        super().__init__(source.dtype, shape, np.transpose, source, axes=tuple(perm))
        self.source, self.perm = source, perm


def transposed(weight: Weight, perm: Sequence[int]) -> Weight:
    if isinstance(weight, NarrowWeight):
        axis = None if weight.axis is None else list(perm).index(weight.axis)
        return weight.mapped(lambda part: transposed(part, perm), axis=axis)
    if isinstance(weight, _Transposed) and [weight.perm[axis] for axis in perm] == sorted(perm):
        return weight.source  # With its own key, so that it is known to be the same.
    return _Transposed(weight, perm)


def sliced(weight: Weight, axis: int, start: int, stop: int) -> Weight:
    if not isinstance(weight, NarrowWeight):
        return _cut(weight, axis, start, stop)
    # A cut through a block leaves shorter blocks, which repeat its scale.
    old = weight.block_along(axis)
    new = math.gcd(old, start)

    def cut(part: Weight) -> Weight:
        if part is weight.codes:
            return _cut(part, axis, start, stop)
        if part.shape[axis] == 1:
            return part
        return _cut(part, axis, start // new, -(-stop // new), old // new)

    return weight.mapped(cut, block=new if axis == weight.axis else weight.block)


def _cut(weight: Weight, axis: int, start: int, stop: int, repeats: int = 1) -> Weight:
    shape = (*weight.shape[:axis], stop - start, *weight.shape[axis + 1 :])
    where = {"axis": axis, "start": start, "stop": stop, "repeats": repeats}
    return DerivedWeight(weight.dtype, shape, _range_of, weight, **where)


def _range_of(array: Array, axis: int, start: int, stop: int, repeats: int) -> Array:
    array = array.repeat(repeats, axis) if repeats > 1 else array
    return array[(slice(None),) * axis + (slice(start, stop),)]


def reshaped(weight: Weight, shape: Sequence[int]) -> Weight:
    """It stays narrow unless an axis with several scales is split or merged."""
    if tuple(shape) == weight.shape:
        return weight
    if isinstance(weight, NarrowWeight):
        places = {(math.prod(shape[:axis]), size): axis for axis, size in enumerate(shape)}
        varying = {
            axis: (math.prod(weight.shape[:axis]), size)
            for axis, size in enumerate(weight.shape)
            if weight.varies_along(axis)
        }
        if places.keys() >= set(varying.values()):
            moved = {axis: places[place] for axis, place in varying.items()}

            def part_shape(part: Weight) -> Sequence[int]:
                sizes = {new: part.shape[old] for old, new in moved.items()}
                return (
                    shape if part is weight.codes else [sizes.get(i, 1) for i in range(len(shape))]
                )

            axis = None if weight.axis is None else moved.get(weight.axis)
            block = None if axis is None else weight.block
            return weight.mapped(lambda p: reshaped(p, part_shape(p)), axis=axis, block=block)
    return DerivedWeight(weight.dtype, shape, np.asarray, weight)


def rescaled(weight: NarrowWeight, factor: Weight, axis: int) -> NarrowWeight | None:
    """Times one factor, or one for each position along `axis`. None if blocks lie along that."""
    count = math.prod(factor.shape)
    if count > 1 and axis == weight.axis:
        return None
    factor = reshaped(factor, [count if index == axis else 1 for index in range(len(weight.shape))])
    if weight.scale is None:
        return weight.replace(scale=factor)
    shape = np.broadcast_shapes(weight.scale.shape, factor.shape)
    return weight.replace(scale=DerivedWeight(_FLOAT32, shape, np.multiply, weight.scale, factor))
