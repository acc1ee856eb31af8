"""Plain bounds for an open size that stays small, such as a padding that depends on parity."""

import random
from functools import cache, reduce

import numpy as np

from nbpasses.ir.sizes.polynomials import Terms
from nbpasses.ir.sizes.size import Size
from nbpasses.ir.sizes.trace import Dimension, Largest, Number, Quotient, SizeTrace
from nbpasses.ir.types import Array

_SAMPLES, _WIDEST_SPREAD = 128, 32


def extremes(number: Number) -> tuple[int, int]:
    """The least and the most that it can be; or itself twice, if it grows with the sizes.

    They are found by trying sizes, so a guard holds the plan to them.
    """
    if type(number) is not Size:
        return number, number
    met = np.append(_sampled(number.trace, number.terms, {}), number.value)
    least, most = int(met.min()), int(met.max())
    if most - least > _WIDEST_SPREAD:
        return number, number  # type: ignore[return-value]
    number.trace.require(number - least)
    number.trace.require(most - number)
    return least, most


@cache
def _dimension_samples(position: int) -> Array:
    return np.array(random.Random(position).choices(range(1 << 12, 1 << 15), k=_SAMPLES))


def _sampled(trace: SizeTrace, terms: Terms, found: dict[int, Array]) -> Array:
    def of(inner: Terms) -> Array:
        return _sampled(trace, inner, found)

    total = np.zeros(_SAMPLES, np.int64)
    for monomial, coefficient in terms:
        for number in set(monomial).difference(found):
            match trace.variables[number]:
                case Dimension(position, _):
                    found[number] = _dimension_samples(position)
                case Quotient(dividend, divisor):
                    found[number] = of(dividend) // np.maximum(1, of(divisor))
                case Largest(options):
                    found[number] = reduce(np.maximum, map(of, options))
        total += coefficient * np.prod([found[number] for number in monomial], 0, np.int64)
    return total
