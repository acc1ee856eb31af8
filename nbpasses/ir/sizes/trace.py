"""What planning for open sizes has worked out from them, and what it has relied on."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from nbpasses.ir.sizes.modes import MODE, Mode
from nbpasses.ir.sizes.polynomials import (
    Terms,
    added,
    constant_terms,
    divided,
    multiplied,
    variable_terms,
    without_constant,
)
from nbpasses.ir.sizes.size import Size, typical

#: An `int`, or a `Size`.
Number = Any


class Dimension(NamedTuple):
    """A dimension of a run's inputs, counted through all of them."""

    position: int
    label: str


class Quotient(NamedTuple):
    """Rounded down. The divisor is positive."""

    dividend: Terms
    divisor: Terms


class Largest(NamedTuple):
    options: tuple[Terms, ...]


#: The variables of the polynomials. Each refers only to earlier ones.
Variable = Dimension | Quotient | Largest


def terms_of(number: Number) -> Terms:
    return number.terms if type(number) is Size else constant_terms(number)


class SizeTrace:
    """What was planned with its sizes is right wherever none of the `guards` is negative."""

    def __init__(self) -> None:
        self.variables: list[Variable] = []
        self.guards: dict[Terms, None] = {}
        #: As text, the sizes that had to be fixed for want of a way to leave them open.
        self.pinned: dict[str, None] = {}
        #: Variables that the model requires to equal an expression in others.
        self.solved: dict[int, Terms] = {}
        #: All the dimensions of a run's inputs, at the sizes that were planned for.
        self.typical_dims: list[int] = []
        self._values: list[int] = []
        self._numbers: dict[Variable, int] = {}
        self._sizes: dict[Terms, Size] = {}
        self._signed: set[int] = set()  # The variables that may be negative.
        self._zeros: set[Terms] = set()
        self._results: dict[tuple[Any, ...], Any] = {}

    def dimension(self, position: int, label: str, value: int) -> Number:
        return self.number(self._variable(Dimension(position, label), value))

    def tie(self, labels: Sequence[str], values: Sequence[int], dims: Sequence[Number]) -> None:
        """Guard that each dimension of a run's inputs is what was planned with."""
        self.typical_dims = list(values)
        for position, (label, value, dim) in enumerate(zip(labels, values, dims, strict=True)):
            variable = Dimension(position, label)
            self._variable(variable, value)
            excess = added(variable_terms(self._numbers[variable]), terms_of(dim), -1)
            self._require_zero(excess)

    def number(self, terms: Terms) -> Number:
        if not terms or not terms[0][0]:
            return without_constant(terms)[1]
        if terms not in self._sizes:
            self._sizes[terms] = Size(self, terms, evaluated(terms, self._values))
        return self._sizes[terms]

    def _variable(self, variable: Variable, value: int) -> Terms:
        if (number := self._numbers.setdefault(variable, len(self.variables))) == len(self._values):
            self.variables.append(variable)
            self._values.append(value)
            match variable:
                case Quotient(dividend, _) if not self._is_never_negative(dividend):
                    self._signed.add(number)
                case Largest(options) if not any(map(self._is_never_negative, options)):
                    self._signed.add(number)
        return self._resolved(variable_terms(number))

    def _resolved(self, terms: Terms) -> Terms:
        """Without the variables that have been solved for."""
        if not any(number in self.solved for monomial, _ in terms for number in monomial):
            return terms
        result: Terms = ()
        for monomial, coefficient in terms:
            product = constant_terms(coefficient)
            for number in monomial:
                product = multiplied(product, self.solved.get(number, variable_terms(number)))
            result = added(result, product)
        return self._resolved(result)

    def apply(self, operation: Callable[[Any, Any], Any], first: Number, second: Number) -> Any:
        # Each size is made once, so it is known by its identity.
        key = (
            operation,
            MODE.get(),
            (id(first),) if type(first) is Size else first,
            (id(second),) if type(second) is Size else second,
        )
        if (result := self._results.get(key)) is None:
            result = self._results[key] = _OPERATIONS[operation](self, first, second)
        return result

    def _sum(self, first: Number, second: Number) -> Number:
        return self.number(added(terms_of(first), terms_of(second)))

    def _difference(self, first: Number, second: Number) -> Number:
        return self.number(added(terms_of(first), terms_of(second), -1))

    def _product(self, first: Number, second: Number) -> Number:
        return self.number(multiplied(terms_of(first), terms_of(second)))

    def _remainder(self, first: Number, second: Number) -> Number:
        return first - second * (first // second)

    def _quotient(self, first: Number, second: Number) -> Number:
        if typical(second) == 0:
            raise ZeroDivisionError("a size is divided by zero")
        if typical(second) < 0:
            return -first // -second
        if type(second) is int:
            return self.number(self._over(terms_of(first), second))
        self.require(second - 1)
        whole, rest = map(self.number, divided(terms_of(first), second.terms))
        if -second.value <= typical(rest) < 0:  # An offset counted back from the end of a row.
            whole, rest = whole - 1, rest + second
        is_offset = MODE.get() is Mode.GENERAL and 0 <= typical(rest) < second.value
        is_offset = is_offset and _is_within_least(terms_of(rest), second.terms)
        if not terms_of(rest) or (is_offset and 0 <= rest < second):
            return whole
        value = typical(rest) // second.value
        return whole + self.number(self._variable(Quotient(terms_of(rest), second.terms), value))

    def _over(self, terms: Terms, divisor: int) -> Terms:
        """One form for quotients that are equal, such as those of a chain of strides."""
        whole, rest = divided(terms, constant_terms(divisor))
        rest, constant = without_constant(rest)
        whole, constant = added(whole, constant_terms(constant // divisor)), constant % divisor
        if not rest:
            return whole
        if rest[0][1] < 0:  # Rounding a negated number down is rounding the number up.
            mirrored = added(constant_terms(divisor - 1 - constant), rest, -1)
            return added(whole, self._over(mirrored, divisor), -1)
        common = math.gcd(divisor, *(coefficient for _, coefficient in rest))
        rest, divisor = divided(rest, constant_terms(common))[0], divisor // common
        constant //= common
        inner = self.variables[rest[0][0][0]]
        if rest == variable_terms(rest[0][0][0]) and isinstance(inner, Quotient):
            variable, factor = without_constant(inner.divisor)
            if not variable:
                merged = added(inner.dividend, constant_terms(constant * factor))
                return added(whole, self._over(merged, divisor * factor))
        rest = added(rest, constant_terms(constant))
        value = evaluated(rest, self._values) // divisor
        return added(whole, self._variable(Quotient(rest, constant_terms(divisor)), value))

    def largest(self, numbers: Iterable[Number]) -> Number:
        options: list[Terms] = []
        for terms in sorted(set(map(terms_of, numbers))):
            if not any(self._is_never_negative(added(other, terms, -1)) for other in options):
                options = [o for o in options if not self._is_never_negative(added(terms, o, -1))]
                options.append(terms)
        if len(options) == 1:
            return self.number(options[0])
        # With the common factor outside, the largest of aligned offsets is known to be aligned.
        factor = math.gcd(*(coefficient for terms in options for _, coefficient in terms))
        options = [divided(terms, constant_terms(factor))[0] for terms in options]
        value = max(evaluated(terms, self._values) for terms in options)
        return factor * self.number(self._variable(Largest(tuple(options)), value))

    def chosen(self, count: Number, planned: int) -> Number:
        """A count of at least 1 that a run works out, but whose typical value is `planned`.

        To a plan it is one more dimension: nothing relies on its formula, and guards still hold it.
        """
        return self.number(self._variable(Largest((terms_of(count), constant_terms(1))), planned))

    def _is_never_negative(self, terms: Terms) -> bool:
        return all(c > 0 and self._signed.isdisjoint(monomial) for monomial, c in terms)

    def _exceeds(self, first: Number, second: Number) -> bool:
        is_general = MODE.get() is Mode.GENERAL
        if typical(first) <= typical(second):
            if not (is_general and first == 2):
                self.require(second - first)
            return False
        # The length of an axis, or the stride outside it, against what a length of 1 would give.
        is_longer = is_general and typical(second) > 0 and type(first) is Size
        if not is_longer or divided(first.terms, terms_of(second))[1]:
            self.require(first - second - 1)
        return True

    def _is_at_most(self, first: Number, second: Number) -> bool:
        return not self._exceeds(first, second)

    def _equals(self, first: Number, second: Number) -> bool:
        mode, difference = MODE.get(), first - second
        if typical(difference):
            if mode is Mode.EXACT:
                self.require(larger(difference, -difference) - 1)
            return False
        terms = self._resolved(terms_of(difference))
        if not terms or terms in self._zeros:
            return True
        if mode in (Mode.ASSUMING, Mode.EXACT):
            self._solve(terms)
        return mode in (Mode.ASSUMING, Mode.EXACT)

    def _solve(self, zero: Terms) -> None:
        if zero in self._zeros:
            return
        self._require_zero(zero)
        self._zeros |= {zero, added((), zero, -1)}
        self._results.clear()
        uses = [number for monomial, _ in zero for number in monomial]
        # For the largest, so that a total is the sum of its parts and no part is a difference.
        for monomial, coefficient in sorted(
            zero, key=lambda t: -abs(evaluated((t,), self._values))
        ):
            solution, rest = divided(zero, constant_terms(coefficient))
            if len(monomial) == 1 and uses.count(monomial[0]) == 1 and not rest:
                self.solved[monomial[0]] = added(variable_terms(monomial[0]), solution, -1)
                return

    def require(self, number: Number) -> None:
        """Guard that it is not negative."""
        assert typical(number) >= 0
        if type(number) is Size and not self._is_never_negative(number.terms):
            self.guards[number.terms] = None

    def pin(self, size: Size) -> None:
        """Guard that it keeps its value, which it then equals."""
        if zero := self._resolved(added(size.terms, constant_terms(size.value), -1)):
            self.pinned[self.text(size.terms)] = None
            self._solve(zero)

    def _require_zero(self, terms: Terms) -> None:
        for guard in filter(None, (terms, added((), terms, -1))):
            self.guards[guard] = None

    def values_at(self, dims: Sequence[int]) -> list[int]:
        """Those of the variables, for `evaluated`."""
        values: list[int] = []
        for variable in self.variables:
            match variable:
                case Dimension(position, _):
                    values.append(dims[position])
                case Quotient(dividend, divisor):
                    values.append(evaluated(dividend, values) // max(1, evaluated(divisor, values)))
                case Largest(options):
                    values.append(max(evaluated(terms, values) for terms in options))
        return values

    def holds_at(self, dims: Sequence[int]) -> bool:
        values = self.values_at(dims)
        return all(evaluated(guard, values) >= 0 for guard in self.guards)

    def text(self, terms: Terms) -> str:
        products = (
            "*".join([str(c)] * (c != 1 or not monomial) + list(map(self._name, monomial)))
            for monomial, c in terms
        )
        return " + ".join(products).replace("+ -", "- ")

    def _name(self, number: int) -> str:
        match self.variables[number]:
            case Dimension(_, label):
                return label
            case Quotient(dividend, divisor):
                return f"(({self.text(dividend)}) // ({self.text(divisor)}))"
            case Largest(options):
                return f"max({', '.join(self.text(terms) or '0' for terms in options)})"


_OPERATIONS: dict[Any, Callable[[SizeTrace, Number, Number], Any]] = {
    operator.add: SizeTrace._sum,
    operator.sub: SizeTrace._difference,
    operator.mul: SizeTrace._product,
    operator.floordiv: SizeTrace._quotient,
    operator.mod: SizeTrace._remainder,
    operator.gt: SizeTrace._exceeds,
    operator.le: SizeTrace._is_at_most,
    operator.eq: SizeTrace._equals,
}


def _is_within_least(offset: Terms, row: Terms) -> bool:
    """Whether an offset looks to be within a row of one pixel, and so within one of any length."""
    if not offset or not divided(row, offset)[1]:
        return True
    is_part = all(set(monomial) <= set(row[0][0]) for monomial, _ in offset)
    room = sum(coefficient for _, coefficient in added(row, offset, -1))
    # After a window without padding, a row's length is less than its variable.
    pixel = math.gcd(*(coefficient for _, coefficient in row))
    return is_part and (room >= 0 or (not offset[0][0] and offset[0][1] < pixel))


def evaluated(terms: Terms, values: Sequence[int]) -> int:
    return sum(c * math.prod([values[number] for number in monomial]) for monomial, c in terms)


def largest(numbers: Iterable[int]) -> int:
    """`max`, worked out at each run; 0 for none. The built-in one decides now, under a guard."""
    each: list[Number] = list(numbers)
    size = next((number for number in each if type(number) is Size), None)
    if size is None or MODE.get() is Mode.TYPICAL:
        return max(map(typical, each), default=0)
    return size.trace.largest({id(number): number for number in each}.values())  # type: ignore[no-any-return]


def larger(first: int, second: int) -> int:
    return largest((first, second))


def smaller(first: int, second: int) -> int:
    return first + second - larger(first, second)
