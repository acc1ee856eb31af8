"""Loads and stores that convert between lanes of numbers and the dtype in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from nbpasses.ir import DType
from nbpasses.kernels.emit.access import Lanes, load_raw, repeated, store
from nbpasses.kernels.emit.dots import WHOLE
from nbpasses.kernels.emit.halves import from_half, to_half
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import (
    F32,
    F64,
    I32,
    Emitted,
    Flag,
    Index,
    Int,
    Unsigned,
    Vector,
    builder,
    integer,
    select,
)
from nbpasses.plan.steps import CONVERTIBLE

Numbers = Int | Vector


def element_code(dtype: DType) -> int:
    """What a kernel's variant calls the dtype."""
    return CONVERTIBLE.index(dtype.name)


def _lanes_of(kind: Any) -> Any:
    return ir.VectorType(kind, TARGET.lanes)


def as_floats(numbers: Numbers, kind: Any = F32) -> Vector:
    emit = builder()
    if isinstance(numbers, Vector):
        convert = emit.fptrunc if kind == F32 else emit.fpext
    else:
        convert = emit.uitofp if isinstance(numbers, Unsigned) else emit.sitofp
    return Vector(convert(numbers.raw, _lanes_of(kind)))


def as_integers(numbers: Numbers, dtype: DType) -> Any:
    emit, bits = builder(), 8 * dtype.itemsize
    if isinstance(numbers, Vector):
        # By way of a signed integer that holds the dtype, so that it wraps as NumPy's does.
        through = ir.IntType(32 if np.can_cast(dtype, np.int32) else 64)
        convert = emit.fptoui if dtype == np.uint64 else emit.fptosi
        numbers = Int(convert(numbers.raw, _lanes_of(through)))
    widen = emit.zext if isinstance(numbers, Unsigned) else emit.sext
    convert = widen if numbers.raw.type.element.width < bits else emit.trunc
    return convert(numbers.raw, _lanes_of(ir.IntType(bits)))


@dataclass(frozen=True)
class Element:
    """Positions count elements."""

    code: int

    @property
    def _dtype(self) -> DType:
        return np.dtype(CONVERTIBLE[self.code])

    @property
    def size(self) -> int:
        return self._dtype.itemsize

    @property
    def _kind(self) -> Any:
        if self._dtype.kind == "f" and self.size > 2:
            return F32 if self.size == 4 else F64
        return ir.IntType(8 * self.size)

    def _decoded(self, raw: Any) -> Numbers:
        if self._dtype.kind == "f":
            return from_half(raw) if self.size == 2 else Vector(raw)
        if self._dtype.kind == "b":  # NumPy takes any byte but 0 as true.
            return Unsigned(builder().zext((~Int(raw).equals(0)).raw, raw.type))
        return Int(raw) if self._dtype.kind == "i" else Unsigned(raw)

    def _encoded(self, numbers: Numbers | Flag) -> Any:
        if isinstance(numbers, Flag) or self._dtype.kind == "b":
            truths = numbers if isinstance(numbers, Flag) else ~numbers.equals(0)
            return builder().zext(truths.raw, _lanes_of(self._kind))
        if self._dtype.kind != "f":
            return as_integers(numbers, self._dtype)
        if self.size == 2:
            return to_half(as_floats(numbers))
        return as_floats(numbers, self._kind).raw

    def repeated(self, address: Int) -> Emitted:
        """The element at the address in every lane, as it is in memory."""
        return Emitted(repeated(self._kind, address))

    def load_exact(self, address: Int, offset: Index, lanes: Lanes | None) -> Numbers:
        """In its own dtype, but float16 as float32. The offset counts bytes."""
        return self._decoded(load_raw(self._kind, address, offset, lanes))

    def splat(self, address: Int) -> Vector:
        return as_floats(self._decoded(self.repeated(address).raw))

    def load(self, address: Int, position: Index, lanes: Lanes | None) -> Vector:
        return as_floats(self.load_exact(address, integer(position) * self.size, lanes))

    def store(
        self, numbers: Numbers | Flag, address: Int, position: Index, lanes: Lanes | None
    ) -> None:
        store(Emitted(self._encoded(numbers)), address, integer(position) * self.size, lanes)

    def store_run(self, vectors: Sequence[Vector], address: Int, lanes: Lanes | None) -> None:
        """One after another. `lanes` are those of the last."""
        for index, numbers in enumerate(vectors):
            is_last = index == len(vectors) - 1
            self.store(numbers, address, index * TARGET.lanes, lanes if is_last else None)


FLOAT = Element(element_code(np.dtype(np.float32)))


@dataclass(frozen=True)
class Rounded(Element):
    """Bytes that are stored as `round(x) + zero`, clipped. NaN gives 0."""

    zero: Int

    def _encoded(self, numbers: Numbers | Flag) -> Any:
        assert isinstance(numbers, Vector)
        emit, low = builder(), (self.zero * -1).to_vector()
        clipped = select(numbers > low, numbers, low).at_most(low + 255)
        steps = Int(emit.bitcast((clipped + WHOLE).raw, _lanes_of(I32)))
        return emit.trunc((steps + Int(emit.trunc(self.zero.raw, I32))).raw, _lanes_of(self._kind))
