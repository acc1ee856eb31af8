"""Loads and stores that convert between float32 lanes and the dtype in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from nbpasses.ir import DType
from nbpasses.memory.steps import CONVERTIBLE
from nbpasses.runtime.kernels.access import Lanes, load_raw, pointer, store
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import (
    F32,
    I32,
    VECTOR,
    Emitted,
    Index,
    Int,
    Vector,
    builder,
    integer,
    spread,
)


def element_code(dtype: DType) -> int:
    """What a kernel's variant calls the dtype."""
    return CONVERTIBLE.index(dtype.name)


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
        if self._dtype.kind == "f":
            return F32 if self.size == 4 else ir.DoubleType()
        return ir.IntType(8 * self.size)

    def _widened(self, raw: Any) -> Vector:
        if self._dtype.kind == "b":  # NumPy takes any byte but 0 as true.
            raw = builder().icmp_unsigned("!=", raw, ir.Constant(raw.type, None))
        convert = {"f": builder().fptrunc, "i": builder().sitofp}.get(self._dtype.kind)
        return Vector((convert or builder().uitofp)(raw, VECTOR))

    def splat(self, address: Int) -> Vector:
        return self._widened(spread(builder().load(pointer(self._kind, address)), TARGET.lanes))

    def load(self, address: Int, position: Index, lanes: Lanes | None) -> Vector:
        offset = integer(position) * self.size
        return self._widened(load_raw(self._kind, address, offset, lanes))

    def store(self, value: Vector, address: Int, position: Index, lanes: Lanes | None) -> None:
        emit, kind = builder(), ir.VectorType(self._kind, TARGET.lanes)
        if self._dtype.kind == "f":
            raw = emit.fpext(value.raw, kind)
        elif self._dtype.kind == "b":
            raw = emit.zext((~value.equals(0)).raw, kind)
        elif self.size < 4:  # By way of int32, so that it wraps as NumPy's does.
            raw = emit.trunc(emit.fptosi(value.raw, ir.VectorType(I32, TARGET.lanes)), kind)
        else:
            raw = emit.fptosi(value.raw, kind)
        store(Emitted(raw), address, integer(position) * self.size, lanes)


FLOAT = Element(element_code(np.dtype(np.float32)))
