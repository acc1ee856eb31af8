"""Integers and float vectors whose operators emit LLVM instructions.

A kernel is an ordinary Python function over these. It runs once, to write LLVM IR, so plain
Python loops unroll and lists of vectors become registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from llvmlite import ir

from nbpasses.kernels.emit.target import TARGET

I32, I64, F32, F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
BUILDER: ContextVar[Any] = ContextVar("builder")
T = TypeVar("T", bound="Emitted")


def vector_of(element: Any) -> Any:
    """The type of a vector with one such element in each lane."""
    return ir.VectorType(element, TARGET.lanes)


def builder() -> Any:
    return BUILDER.get()


def intrinsic(name: str, result: Any, *arguments: Any) -> Any:
    module, name = builder().module, f"llvm.{name}"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(
        module.globals.get(name) or ir.Function(module, signature, name), arguments
    )


def type_name(kind: Any) -> str:
    """A vector type, as the names of intrinsics spell it."""
    element = str(kind.element)
    return f"v{kind.count}" + {"float": "f32", "double": "f64"}.get(element, element)


def spread(scalar: Any, count: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = builder().insert_element(blank, scalar, I32(0))
    return builder().shuffle_vector(first, blank, ir.Constant(ir.VectorType(I32, count), None))


def shuffle(first: Any, second: Any, order: Iterable[int]) -> Any:
    """The lanes that `order` names, counting through `first` and then `second`."""
    places = list(order)
    mask = ir.Constant(ir.VectorType(I32, len(places)), places)
    return builder().shuffle_vector(first, second, mask)


class Emitted:
    def __init__(self, raw: Any) -> None:
        self.raw = raw

    def __bool__(self) -> bool:
        raise TypeError("only known when the kernel runs: use `when` or `select`")

    def like(self, other: Any) -> Any:
        """`other` as an LLVM value of this one's type."""
        kind = self.raw.type
        if not isinstance(other, Emitted):
            return ir.Constant(kind, [other] * kind.count if hasattr(kind, "count") else other)
        return other.raw if other.raw.type == kind else spread(other.raw, kind.count)

    def apply(self, instruction: str, other: Any) -> Self:
        return type(self)(getattr(builder(), instruction)(self.raw, self.like(other)))


class Flag(Emitted):
    def __and__(self, other: Flag) -> Flag:
        return self.apply("and_", other)

    def __or__(self, other: Flag) -> Flag:
        return self.apply("or_", other)

    def __invert__(self) -> Flag:
        return Flag(builder().not_(self.raw))


class Int(Emitted):
    """A 64-bit integer or address, or a vector of them. Division takes no negative numbers."""

    def __add__(self, other: Index) -> Int:
        return self.apply("add", other)

    def __sub__(self, other: Index) -> Int:
        return self.apply("sub", other)

    def __mul__(self, other: Index) -> Int:
        return self.apply("mul", other)

    def __floordiv__(self, other: Index) -> Int:
        return self.apply("udiv", other)

    def __mod__(self, other: Index) -> Int:
        return self.apply("urem", other)

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other: Index) -> Flag:
        return Flag(builder().icmp_signed("<", self.raw, self.like(other)))

    def __gt__(self, other: Index) -> Flag:
        return Flag(builder().icmp_signed(">", self.raw, self.like(other)))

    def __ge__(self, other: Index) -> Flag:
        return ~(self < other)

    def __le__(self, other: Index) -> Flag:
        return ~(self > other)

    def equals(self, other: Index) -> Flag:
        return Flag(builder().icmp_signed("==", self.raw, self.like(other)))

    def within(self, stop: Index) -> Flag:
        """0 <= self < stop."""
        return Flag(builder().icmp_unsigned("<", self.raw, self.like(stop)))

    def at_most(self, other: Index) -> Int:
        return select(self < other, self, other)

    def at_least(self, other: Index) -> Int:
        return select(self > other, self, other)

    def divided_up(self, other: Index) -> Int:
        return (self + other - 1) // other

    def to_vector(self) -> Vector:
        return Vector(spread(builder().sitofp(self.raw, F32), TARGET.lanes))


class Unsigned(Int):
    def __lt__(self, other: Index) -> Flag:
        return self.within(other)

    def __gt__(self, other: Index) -> Flag:
        return Flag(builder().icmp_unsigned(">", self.raw, self.like(other)))


Index = Int | int


def integer(number: Index) -> Int:
    return number if isinstance(number, Int) else Int(I64(number))


class Vector(Emitted):
    """One register of float32, or as many lanes of float64."""

    def __add__(self, other: Number) -> Vector:
        return self.apply("fadd", other)

    def __sub__(self, other: Number) -> Vector:
        return self.apply("fsub", other)

    def __mul__(self, other: Number) -> Vector:
        return self.apply("fmul", other)

    def __truediv__(self, other: Number) -> Vector:
        return self.apply("fdiv", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Vector:
        return vector(other) - self

    def __rtruediv__(self, other: float) -> Vector:
        return vector(other) / self

    def __neg__(self) -> Vector:
        return Vector(builder().fneg(self.raw))

    def __abs__(self) -> Vector:
        return self.call("fabs")

    def __lt__(self, other: Number) -> Flag:
        return Flag(builder().fcmp_ordered("<", self.raw, self.like(other)))

    def __gt__(self, other: Number) -> Flag:
        return Flag(builder().fcmp_ordered(">", self.raw, self.like(other)))

    def __le__(self, other: Number) -> Flag:
        return Flag(builder().fcmp_ordered("<=", self.raw, self.like(other)))

    def __ge__(self, other: Number) -> Flag:
        return Flag(builder().fcmp_ordered(">=", self.raw, self.like(other)))

    def equals(self, other: Number) -> Flag:
        return Flag(builder().fcmp_ordered("==", self.raw, self.like(other)))

    def call(self, name: str, *others: Number) -> Vector:
        arguments = [self.raw, *map(self.like, others)]
        return Vector(intrinsic(f"{name}.{type_name(self.raw.type)}", self.raw.type, *arguments))

    def fma(self, factor: Number, addend: Number) -> Vector:
        return self.call("fmuladd", factor, addend)

    def at_least(self, other: Number) -> Vector:
        """One instruction; a NaN in this vector stays."""
        return select(self < other, Vector(self.like(other)), self)

    def at_most(self, other: Number) -> Vector:
        return select(self > other, Vector(self.like(other)), self)

    def is_nan(self) -> Flag:
        return ~self.equals(self)

    def is_negative_zero(self) -> Flag:
        return Int(builder().bitcast(self.raw, ir.VectorType(I32, TARGET.lanes))).equals(-(2**31))

    def first(self) -> Emitted:
        return Emitted(builder().extract_element(self.raw, I32(0)))

    def to_integer(self) -> Int:
        """Of the first lane."""
        return Int(builder().fptosi(self.first().raw, I64))

    def rotated(self, distance: int) -> Vector:
        return self.shuffled(lambda lane: (lane + distance) % TARGET.lanes)

    def shuffled(self, source: Callable[[int], int]) -> Vector:
        """Each lane takes the lane that `source` names for it."""
        return Vector(shuffle(self.raw, self.raw, map(source, range(TARGET.lanes))))


Number = Vector | float


def vector(number: Number) -> Vector:
    if isinstance(number, Vector):
        return number
    return Vector(ir.Constant(vector_of(F32), [float(number)] * TARGET.lanes))


def picked(vectors: Sequence[Vector], order: Iterable[int]) -> Vector:
    """The lanes that `order` names, counting through up to four vectors."""
    raw = [vectors[min(index, len(vectors) - 1)].raw for index in range(4)]
    low, high = (shuffle(raw[index], raw[index + 1], range(2 * TARGET.lanes)) for index in (0, 2))
    return Vector(shuffle(low, high, order))


def interleaved(vectors: Sequence[Vector]) -> list[Vector]:
    """The first lane of each of up to four vectors, then the second of each, and so on."""
    lanes, count = TARGET.lanes, len(vectors)
    order = [index % count * lanes + index // count for index in range(count * lanes)]
    return [picked(vectors, order[start : start + lanes]) for start in range(0, len(order), lanes)]


def transposed(rows: Sequence[Vector]) -> list[Vector]:
    """A square of as many vectors as there are lanes."""
    half = TARGET.lanes // 2
    for _ in range(half.bit_length()):
        rows = [
            woven
            for pair in zip(rows[:half], rows[half:], strict=True)
            for woven in interleaved(pair)
        ]
    return list(rows)


def select(condition: Flag, chosen: T, otherwise: T | float) -> T:
    return type(chosen)(builder().select(condition.raw, chosen.raw, chosen.like(otherwise)))
