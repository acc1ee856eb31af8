"""A size gives what a plain integer would, wherever its trace's guards hold."""

import itertools
import operator
import random

import numpy as np
import pytest

from nbpasses.ir.sizes import Mode, SizeTrace, larger, size_mode, smaller, typical_sizes
from nbpasses.ir.sizes.trace import evaluated, terms_of

ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
DECISIONS = (min, max, operator.lt, operator.ge, operator.eq, operator.ne)


def two_sizes(height=96, width=40):
    trace = SizeTrace()
    return trace, trace.dimension(0, "h", height), trace.dimension(1, "w", width)


def random_formula(seed, operations, *numbers):
    rng, numbers = random.Random(seed), list(numbers)
    for _ in range(5):
        second = rng.choice(numbers) if rng.random() < 0.4 else rng.choice([-3, -1, 2, 3, 4, 16])
        numbers.append(rng.choice(operations)(rng.choice(numbers[-3:]), second) + 0)
    return numbers


@pytest.mark.parametrize("decisions", [(larger, smaller), DECISIONS])
def test_random_formulas_agree_with_integers(decisions):
    operations, compared = (*ARITHMETIC, *decisions), 0
    for seed in range(300):
        trace, *sizes = two_sizes(9, 4)
        try:
            with size_mode(Mode.EXACT):
                results = random_formula(seed, operations, *sizes)
        except ZeroDivisionError:
            continue
        for dims in filter(trace.holds_at, itertools.product((0, 1, 5, 9, 33), (0, 1, 4, 7))):
            got = [evaluated(terms_of(result), trace.values_at(dims)) for result in results]
            assert got == random_formula(seed, operations, *dims)
            compared += 1
    assert compared > 2000


def test_equal_expressions_are_one_and_need_no_guard():
    trace, height, width = two_sizes()
    halved = -(-height // 2)
    assert (halved + 2 - 3) // 2 + 1 is (height + 3) // 4
    assert (height + 1) * width * 8 // 8 - width is width * height
    assert np.int64(2) * height is height + height
    assert not trace.guards


def test_a_coincidence_is_not_an_equality():
    trace, height, width = two_sizes(64, 64)
    assert height != width and height != 64 and len({height, width, 64}) == 3
    assert trace.holds_at((3, 5))
    with size_mode(Mode.ASSUMING):
        assert height == width
    assert height == width and trace.holds_at((3, 3)) and not trace.holds_at((3, 5))


@pytest.mark.parametrize(
    "use", [range, float, np.zeros, lambda n: n / 2, lambda n: np.arange(3) * n, lambda n: [0] * n]
)
def test_any_other_use_pins_a_size(use):
    trace, height, _ = two_sizes()
    with typical_sizes():
        use(height)
    assert trace.holds_at((95, 1))
    use(height)
    assert trace.holds_at((96, 1)) and not trace.holds_at((95, 40)) and not trace.holds_at((97, 40))
