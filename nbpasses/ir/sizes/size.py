"""An integer that follows from the sizes of a run's inputs."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nbpasses.ir.sizes.modes import MODE, Mode
from nbpasses.ir.sizes.polynomials import Terms, added, constant_terms

if TYPE_CHECKING:
    from nbpasses.ir.sizes.trace import SizeTrace

_Operator = Callable[[Any, Any], Any]


def _binary(operation: _Operator, swapped: bool = False) -> _Operator:
    def method(size: Size, other: Any) -> Any:
        if type(other) is Size and other.trace is not size.trace:
            other = other.value  # Left in a cache by an earlier trace.
        elif isinstance(other, np.integer | bool):
            other = int(other)
        if type(other) is not int and type(other) is not Size:
            if not isinstance(other, float | np.ndarray | np.generic):
                return NotImplemented
            operands = int(size), other
        elif MODE.get() is Mode.TYPICAL:
            operands = size.value, typical(other)
        else:
            return size.trace.apply(operation, *((other, size) if swapped else (size, other)))
        return operation(*(operands[::-1] if swapped else operands))

    return method


def _pinning(operation: _Operator, swapped: bool = False) -> _Operator:
    return lambda size, other: (
        operation(other, int(size)) if swapped else operation(int(size), other)
    )


class Size:
    """A stand-in for an `int`: a polynomial, and its `value` at the trace's typical sizes.

    Arithmetic gives another. A comparison is answered from the values, and leaves a guard in the
    trace. Any other use, such as `range(size)` or `size / 2`, *pins* it with a guard on its value.
    So code that was written for plain numbers is right for all sizes at which the guards hold.
    """

    __slots__ = ("terms", "trace", "value")

    def __init__(self, trace: SizeTrace, terms: Terms, value: int) -> None:
        self.trace, self.terms, self.value = trace, terms, value

    # A proxy's way to pass `isinstance(dim, int)`. A real subclass would hand its value to C code
    # without a call of `__index__`, and so without a guard.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    __add__, __radd__ = _binary(operator.add), _binary(operator.add, True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, True)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, True)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv), _binary(operator.floordiv, True)
    __mod__, __rmod__ = _binary(operator.mod), _binary(operator.mod, True)
    __truediv__, __rtruediv__ = _pinning(operator.truediv), _pinning(operator.truediv, True)
    __pow__, __rpow__ = _pinning(operator.pow), _pinning(operator.pow, True)
    __and__ = __rand__ = _pinning(operator.and_)
    __or__ = __ror__ = _pinning(operator.or_)
    __gt__, __lt__ = _binary(operator.gt), _binary(operator.gt, True)
    __le__, __ge__ = _binary(operator.le), _binary(operator.le, True)
    _equals = _binary(operator.eq)

    def __eq__(self, other: object) -> Any:
        if self is other:
            return True
        if isinstance(other, float) and other.is_integer():
            other = int(other)
        return self._equals(other)

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __lshift__(self, bits: int) -> Any:
        return self * (1 << bits)

    def __rshift__(self, bits: int) -> Any:
        return self // (1 << bits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __index__(self) -> int:
        if MODE.get() is not Mode.TYPICAL:
            self.trace.pin(self)
        return self.value

    def __float__(self) -> float:
        return float(int(self))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        numbers = [int(each) if isinstance(each, np.integer) else each for each in inputs]
        if ufunc in _UFUNCS and all(isinstance(number, int) for number in numbers):
            return _UFUNCS[ufunc](*numbers)
        plain = (int(each) if type(each) is Size else each for each in inputs)
        return getattr(ufunc, method)(*plain, **options)

    def bit_length(self) -> int:
        return int(self).bit_length()

    def is_integer(self) -> bool:
        return True

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Size, (self.trace, self.terms, self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        return str(self.value) if MODE.get() is Mode.TYPICAL else self.trace.text(self.terms)


_UFUNCS: dict[Any, _Operator] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
}


def typical(number: Any) -> int:
    """The value to choose by, where the choice is right at every size. It leaves no guard."""
    return number.value if type(number) is Size else number


def at_most_typical(number: Any) -> int:
    """The typical value, with a guard that no run exceeds it: for the length of a table."""
    if type(number) is Size:
        number.trace.require(
            number.trace.number(added(constant_terms(number.value), number.terms, -1))
        )
    return typical(number)


def pin(*numbers: int) -> None:
    """For code that is right only at the present values of these."""
    for number in numbers:
        operator.index(number)


def surely_ascending(*numbers: Any) -> bool:
    """`a <= b <= ...`, where False is always a safe answer, and so needs no guard."""
    pairs = list(itertools.pairwise(numbers))
    return all(typical(a) <= typical(b) for a, b in pairs) and all(a <= b for a, b in pairs)


def is_open(*numbers: object) -> bool:
    return Size in map(type, numbers)
