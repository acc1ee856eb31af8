"""Polynomials with whole coefficients, in a normal form, so that equal ones are equal tuples."""

from collections import Counter
from collections.abc import Iterable

#: The numbers of the variables that are multiplied, in falling order.
Monomial = tuple[int, ...]
#: Monomials with their coefficients, none of them 0. The highest degree comes first.
Terms = tuple[tuple[Monomial, int], ...]


def constant_terms(number: int) -> Terms:
    return (((), number),) if number else ()


def variable_terms(number: int) -> Terms:
    return (((number,), 1),)


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Terms:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = (term for term in sums.items() if term[1])
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]), reverse=True))


def added(first: Terms, second: Terms, factor: int = 1) -> Terms:
    """`first + factor * second`."""
    return _collected((*first, *((monomial, factor * c) for monomial, c in second)))


def multiplied(first: Terms, second: Terms) -> Terms:
    return _collected(
        (tuple(sorted(one + other, reverse=True)), a * b) for one, a in first for other, b in second
    )


def divided(dividend: Terms, divisor: Terms) -> tuple[Terms, Terms]:
    """The quotient, and the terms that the divisor's leading term does not divide."""
    (leading, factor), quotient, rest = divisor[0], [], []
    while dividend:
        monomial, coefficient = dividend[0]
        if coefficient % factor or Counter(leading) - Counter(monomial):
            rest.append(dividend[0])
            dividend = dividend[1:]
            continue
        left = sorted((Counter(monomial) - Counter(leading)).elements(), reverse=True)
        quotient.append((tuple(left), coefficient // factor))
        dividend = added(dividend, multiplied((quotient[-1],), divisor), -1)
    return _collected(quotient), _collected(rest)


def without_constant(terms: Terms) -> tuple[Terms, int]:
    return (terms[:-1], terms[-1][1]) if terms and not terms[-1][0] else (terms, 0)
