"""A value in a builder, with NumPy's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from nbpasses.builder.blocks import OpenGraph
from nbpasses.builder.indexing import indexed
from nbpasses.errors import GraphError
from nbpasses.ir import DType, Shape, Value

if TYPE_CHECKING:
    from nbpasses.builder.graph_builder import GraphBuilder


def _operator(op: str, *, swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        return self._apply(op, *((other, self) if swapped else (self, other)))

    return method


class Tensor:
    """What a builder's methods take and give. `value` is the IR's `Value`."""

    __array_ufunc__ = None  # So that `array + tensor` comes here.

    def __init__(self, builder: GraphBuilder, block: OpenGraph, value: Value) -> None:
        self.builder, self.block, self.value = builder, block, value

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def shape(self) -> Shape:
        if self.value.shape is None:
            raise GraphError(f"the rank of `{self.name}` is only known when the graph runs")
        return self.value.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _apply(self, op: str, /, *operands: Any, **attrs: Any) -> Tensor:
        result: Tensor = self.builder.op(op, *operands, **attrs)
        return result

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __and__, __rand__ = _operator("logical_and"), _operator("logical_and", swapped=True)
    __or__, __ror__ = _operator("logical_or"), _operator("logical_or", swapped=True)
    __lt__, __le__ = _operator("less_than"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater_than"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __truediv__(self, other: Any) -> Tensor:
        return self._true_quotient(self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return self._true_quotient(other, self)

    def _true_quotient(self, *operands: Any) -> Tensor:
        """As in NumPy, `/` gives floats, where the op `divide` would round integers."""
        floats = (
            part.astype("float32") if isinstance(part, Tensor) and part.dtype.kind != "f" else part
            for part in operands
        )
        return self._apply("divide", *floats)

    def __neg__(self) -> Tensor:
        return self._apply("scale", self, scale=-1.0)

    def __abs__(self) -> Tensor:
        return self._apply("abs", self)

    def __invert__(self) -> Tensor:
        return self._apply("logical_not", self)

    def __getitem__(self, index: Any) -> Tensor:
        return indexed(self, index if isinstance(index, tuple) else (index,))

    def __iter__(self) -> Iterator[Tensor]:
        length = self.shape[0] if self.shape else None
        if not isinstance(length, int):
            raise GraphError(f"`{self.name}` has no first axis of known length to loop over")
        return (self[row] for row in range(length))

    def __bool__(self) -> bool:
        raise GraphError(
            f"`{self.name}` has no contents until the graph runs, so Python's `if` and `while` "
            "cannot test it: use the builder's `cond` or `while_loop`"
        )

    def astype(self, dtype: Any) -> Tensor:
        return self._apply("cast", self, dtype=dtype)

    def reshape(self, *shape: Any) -> Tensor:
        return self._apply("reshape", self, shape=shape[0] if len(shape) == 1 else shape)

    def transpose(self, *perm: Any) -> Tensor:
        order = perm[0] if len(perm) == 1 else perm or tuple(reversed(range(self.ndim)))
        return self._apply("transpose", self, perm=order)

    T = property(transpose)

    def sum(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        return self._apply("sum", self, axes=axis, keepdim=keepdims)

    def mean(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        return self._apply("mean", self, axes=axis, keepdim=keepdims)

    def max(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        return self._apply("max", self, axes=axis, keepdim=keepdims)

    def min(self, axis: Any = None, keepdims: bool = False) -> Tensor:
        return self._apply("min", self, axes=axis, keepdim=keepdims)

    def __repr__(self) -> str:
        return repr(self.value)
