"""Open sizes in a Program: formulas over the inputs' dimensions, and the code that applies them.

Before a run, `resize` works through the formulas, tests the plan's guards and writes each word
that depends on a size. Its table of values starts with its verdict, and then the dimensions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

from nbpasses.ir.sizes import SizeTrace
from nbpasses.ir.sizes.polynomials import Monomial, Terms
from nbpasses.ir.sizes.trace import Dimension, Largest, Quotient, terms_of
from nbpasses.kernels.emit.access import load_int, store
from nbpasses.kernels.emit.control import Variable, cases, loop, when
from nbpasses.kernels.emit.records import Word, read, word_count
from nbpasses.kernels.emit.values import Int, integer, select
from nbpasses.program.assembler import Assembler
from nbpasses.program.program import FIRST_DIMENSION, Sizing


class Operation(IntEnum):
    CONSTANT = 0
    ADD = 1
    MULTIPLY = 2
    DIVIDE = 3
    LARGER = 4


class Formula(NamedTuple):
    """It makes the next value from two earlier ones; a constant is `first` itself."""

    operation: Word
    first: Word
    second: Word = 0


class Patch(NamedTuple):
    """The word at the address `target` becomes `base` plus a value."""

    target: Word
    base: Word
    value: Word


class ResizeArgs(NamedTuple):
    """The addresses at which the three tables start, one after another, and at which they end."""

    formulas: Word
    guards: Word
    patches: Word
    end: Word
    first_result: Word


class _Formulas:
    """Gives each polynomial a place among the values. Common parts are worked out once."""

    def __init__(self, trace: SizeTrace, dimensions: int) -> None:
        self._trace, self.first_result = trace, FIRST_DIMENSION + dimensions
        self.places: dict[Formula, int] = {}
        self._variables: dict[int, int] = {}

    def _place(self, operation: Operation, first: int, second: int = 0) -> int:
        formula = Formula(int(operation), first, second)
        return self.places.setdefault(formula, self.first_result + len(self.places))

    def _joined(self, operation: Operation, places: Sequence[int]) -> int:
        return reduce(lambda first, second: self._place(operation, first, second), places)

    def of(self, terms: Terms) -> int:
        products = [self._product(*term) for term in terms or [((), 0)]]
        return self._joined(Operation.ADD, products)

    def _product(self, monomial: Monomial, coefficient: int) -> int:
        factors = [self._variable(number) for number in monomial]
        if coefficient != 1 or not factors:
            factors.append(self._place(Operation.CONSTANT, coefficient))
        return self._joined(Operation.MULTIPLY, factors)

    def _variable(self, number: int) -> int:
        for earlier in range(len(self._variables), number + 1):  # In order, so it recurses little.
            match self._trace.variables[earlier]:
                case Dimension(position, _):
                    place = FIRST_DIMENSION + position
                case Quotient(dividend, divisor):
                    place = self._place(Operation.DIVIDE, self.of(dividend), self.of(divisor))
                case Largest(options):
                    place = self._joined(Operation.LARGER, list(map(self.of, options)))
            self._variables[earlier] = place
        return self._variables[number]


def add_sizing(
    assembler: Assembler,
    trace: SizeTrace,
    arena_bytes: int,
    shapes: Sequence[Sequence[int]],
    others: Sequence[int],
    open_fields: Mapping[int, Sequence[str]],
) -> Sizing:
    """Append the tables, once nothing can add a guard. `others` are those that Python needs."""
    dimensions = len(trace.typical_dims)
    formulas = _Formulas(trace, dimensions)
    patches = [
        Patch(target, base, formulas.of(terms_of(size)))
        for target, base, size in assembler.take_open_words()
    ]
    guards = list(map(formulas.of, trace.guards))
    arena = formulas.of(terms_of(arena_bytes))
    outputs = tuple(tuple(formulas.of(terms_of(dim)) for dim in shape) for shape in shapes)
    places = {terms: formulas.of(terms) for terms in map(terms_of, others)}
    tables = (sum(formulas.places, ()), guards, [word for patch in patches for word in patch])
    starts = list(map(assembler.append, tables))
    entry = assembler.append(ResizeArgs._make((*starts, assembler.end, formulas.first_result)))
    values = formulas.first_result + len(formulas.places)
    return Sizing(
        int(entry),
        dimensions,
        values,
        arena,
        outputs,
        places,
        tuple(assembler.sized_tables),
        open_fields,
    )


def resize(args_address: Int, values: Int) -> None:
    """Leaves 1 in the first value if the guards hold. If not, it leaves 0 and changes no word."""
    args = read(ResizeArgs, args_address)

    def value(place: Int) -> Int:
        return load_int(values, place * 8)

    place = Variable(args.first_result)
    for address in loop(args.formulas, args.guards, 8 * word_count(Formula)):
        formula = read(Formula, address)
        for operation in cases(formula.operation, list(Operation)):
            if operation is Operation.CONSTANT:
                result = formula.first
            else:
                result = _applied(operation, value(formula.first), value(formula.second))
            store(result, values, place.value * 8)
        place.value += 1
    least = Variable(integer(0))
    for address in loop(args.guards, args.patches, 8):
        least.value = least.value.at_most(value(load_int(address)))
    store(select(least.value < 0, integer(0), integer(1)), values)
    with when(least.value >= 0):
        for address in loop(args.patches, args.end, 8 * word_count(Patch)):
            patch = read(Patch, address)
            store(patch.base + value(patch.value), patch.target)


def _applied(operation: int, first: Int, second: Int) -> Int:
    if operation == Operation.ADD:
        return first + second
    if operation == Operation.MULTIPLY:
        return first * second
    if operation == Operation.LARGER:
        return first.at_least(second)
    divisor = second.at_least(1)  # A guard refuses any other.
    return select(first < 0, integer(0) - (divisor - 1 - first) // divisor, first // divisor)
