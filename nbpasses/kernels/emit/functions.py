"""Transcendental functions on vectors, within a few units in the last place."""

import math
from collections.abc import Callable, Sequence

from llvmlite import ir

from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import (
    F32,
    I32,
    Int,
    T,
    Vector,
    builder,
    select,
    shuffle,
    vector,
    vector_of,
)
from nbpasses.ops.elementwise import ERF_P, ERF_POLYNOMIAL

# Adding this rounds to a whole number n and leaves n + 126 in the low bits.
_ROUNDER = 1.5 * 2**23 + 126
_BITS_OF_ROOT_HALF = 0x3F3504F3
_LN2_HIGH = 0.693359375  # few enough bits that its product with n is exact
# A minimax fit of tanh(x) / x in x^2 up to x = 9, within 3e-8. By x = 10 it has passed 1.
_TANH_NUMERATOR = (1.34198259e-08, 2.06612653e-05, 0.00349899624, 0.133839804, 1.0)
_TANH_DENOMINATOR = (7.80473096e-07, 0.000329103864, 0.025890207, 0.467173019, 1.0)


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    result = Vector(x.like(coefficients[0]))
    for coefficient in coefficients[1:]:
        result = result.fma(x, coefficient)
    return result


def exp(x: Vector) -> Vector:
    """`2 exp(r) * 2^(n - 1)`, with |r| < ln(2) / 2. Results that would be denormal are 0."""
    x = x.at_least(-87.3).at_most(89.0)
    shifted = x.fma(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = n.fma(_LN2_HIGH - math.log(2), n.fma(-_LN2_HIGH, x))
    bits = Int(builder().bitcast(shifted.raw, ir.VectorType(I32, TARGET.lanes))) * (1 << 23)
    twice = polynomial(r, [2 / math.factorial(power) for power in range(6, -1, -1)])
    return twice * Vector(builder().bitcast(bits.raw, vector_of(F32)))


def _log_of_ratio(s: Vector) -> Vector:
    """`log((1 + s) / (1 - s))`, for |s| up to 1/3."""
    return s * polynomial(s * s, [2 / power for power in range(13, 0, -2)])


def log(x: Vector) -> Vector:
    """From `x = m * 2^n`, with m between 0.7 and 1.4."""
    integers = ir.VectorType(I32, TARGET.lanes)
    is_denormal = x < 2.0**-126
    bits = Int(builder().bitcast(select(is_denormal, x * 2.0**23, x).raw, integers))
    n = Int(builder().ashr((bits - _BITS_OF_ROOT_HALF).raw, bits.like(23)))
    m = Vector(builder().bitcast((bits - n * (1 << 23)).raw, vector_of(F32)))
    whole = Vector(builder().sitofp(n.raw, vector_of(F32)))
    result = select(is_denormal, whole - 23, whole).fma(
        math.log(2), _log_of_ratio((m - 1) / (m + 1))
    )
    special = select(x < 0, vector(math.nan), select(x < 1, vector(-math.inf), x))
    return select((x > 0) & (x < math.inf), result, special)


def softplus(x: Vector) -> Vector:
    power = exp(-abs(x))
    return x.at_least(0) + _log_of_ratio(power / (power + 2))


def mish(x: Vector) -> Vector:
    power = exp(x.at_most(40))
    grown = power * (power + 2)
    return x * (grown / (grown + 2))


def log1p(x: Vector) -> Vector:
    return select(abs(x) < 0.4, _log_of_ratio(x / (x + 2)), log(x + 1))


def expm1(x: Vector) -> Vector:
    series = x * polynomial(x, [1 / math.factorial(power) for power in range(5, 0, -1)])
    return select(abs(x) < 0.1, series, exp(x) - 1)


def elu(x: Vector, alpha: Vector) -> Vector:
    return select(x < 0, alpha * expm1(x), x)


def atan(x: Vector) -> Vector:
    """From the nearest of the angles 0, pi / 4 and pi / 2, by the series for what is left."""
    size, edge = abs(x), math.tan(math.pi / 8)
    low, high = size < edge, size > 1 / edge
    above = select(low, size, select(high, vector(-1), size - 1))
    rest = above / select(low, vector(1), select(high, size, size + 1))
    angle = select(low, vector(0), select(high, vector(math.pi / 2), math.pi / 4))
    series = [(-1) ** (power // 2) / power for power in range(15, 0, -2)]
    return rest.fma(polynomial(rest * rest, series), angle).call("copysign", x)


def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(-x))


def silu(x: Vector) -> Vector:
    return x / (1 + exp(-x))


def tanh(x: Vector) -> Vector:
    x = x.at_least(-10).at_most(10)
    square = x * x
    ratio = x * polynomial(square, _TANH_NUMERATOR) / polynomial(square, _TANH_DENOMINATOR)
    return ratio.at_least(-1).at_most(1)


def _erfc_of_magnitude(x: Vector) -> Vector:
    t = 1 / abs(x).fma(ERF_P, 1)
    return t * polynomial(t, ERF_POLYNOMIAL) * exp(-x * x)


def erf(x: Vector) -> Vector:
    series = [2 / math.sqrt(math.pi) * term for term in (-1 / 42, 1 / 10, -1 / 3, 1)]
    elsewhere = (1 - _erfc_of_magnitude(x)).call("copysign", x)
    return select(abs(x) < 0.15, x * polynomial(x * x, series), elsewhere)


def gelu(x: Vector) -> Vector:
    tail = _erfc_of_magnitude(x * math.sqrt(0.5)) * 0.5
    return x * select(x < 0, tail, 1 - tail)


def gelu_tanh(x: Vector) -> Vector:
    factor = -2 * math.sqrt(2 / math.pi)
    return x / (1 + exp(x * (x * x).fma(0.044715 * factor, factor)))


def across_lanes(x: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """The reduction of all lanes, in every lane."""
    distance = TARGET.lanes
    while distance := distance // 2:
        x = combine(x, x.rotated(distance))
    return x


def pair_sums(first: Vector, second: Vector) -> Vector:
    return combined_pairs(first, second, Vector.__add__)


def combined_pairs(first: T, second: T, combine: Callable[[T, T], T]) -> T:
    """One lane for each two neighbouring lanes: those of `first`, then those of `second`."""
    places = (range(side, 2 * TARGET.lanes, 2) for side in (0, 1))
    even, odd = (type(first)(shuffle(first.raw, second.raw, order)) for order in places)
    return combine(even, odd)


def maximum(first: Vector, second: Vector) -> Vector:
    """Unlike `at_least`, keeps a NaN from either side."""
    if not TARGET.x86:
        return first.call("maximum", second)
    # LLVM's own also orders the two zeros, which x86 needs five instructions for.
    return select(second.equals(second), first.at_least(second), second)


def minimum(first: Vector, second: Vector) -> Vector:
    return select(second.equals(second), first.at_most(second), second)
