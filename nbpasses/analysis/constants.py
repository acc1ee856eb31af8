"""What a constant's numbers look like: trained, or written by hand, and how large."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nbpasses.ir import Array, Weight
from nbpasses.ir.narrow import NarrowWeight, sliced
from nbpasses.tuning.numbers import EXACT_GRID, MIN_TRAINED_BIAS, MIN_TRAINED_DENSITY, SAMPLED_TAPS


class Numbers(NamedTuple):
    """The least and largest magnitudes are NaN if any number is."""

    least: float
    largest: float
    is_trained_bias: bool
    #: Multiplying by any of them rounds nothing.
    are_powers_of_two: bool


# A model whose weights file is missing gets the plan that it would most likely get with it.
_TYPICAL = Numbers(1.0, 1.0, is_trained_bias=True, are_powers_of_two=False)
_numbers: WeakKeyDictionary[Weight, Numbers] = WeakKeyDictionary()
_trained: WeakKeyDictionary[Weight, dict[int, bool]] = WeakKeyDictionary()


def is_power_of_two(number: float) -> bool:
    return abs(math.frexp(number)[0]) == 0.5


def _off_grid(array: Array) -> Array:
    with np.errstate(all="ignore"):
        steps = array.astype(np.float64) / EXACT_GRID
        return np.asarray(steps != np.rint(steps))


def numbers_of(weight: Weight) -> Numbers:
    if not weight.available or not weight.nbytes:
        return _TYPICAL
    if weight not in _numbers:
        sizes = np.abs(weight.array().ravel())
        least, largest = float(sizes.min()), float(sizes.max())
        arbitrary = np.count_nonzero(_off_grid(sizes) & (sizes > MIN_TRAINED_BIAS))
        is_trained = bool(least < largest and 2 * arbitrary > sizes.size)
        exact = bool((np.frexp(sizes)[0] == 0.5).all())
        _numbers[weight] = Numbers(least, largest, is_trained, exact)
    return _numbers[weight]


def has_trained_filters(weight: Weight, axis: int) -> bool:
    """Whether each filter along `axis` sums many arbitrary products, so that its last digits
    depend on the order of the sum. A count, a difference or a selection does not.
    """
    if not weight.available or not weight.nbytes:
        return True
    if isinstance(weight, NarrowWeight):  # All of it, widened, could set the process's peak.
        axis %= len(weight.shape)
        count = min(weight.shape[axis], SAMPLED_TAPS)
        if count < weight.shape[axis]:
            return has_trained_filters(sliced(weight, axis, 0, count), axis)
    known = _trained.setdefault(weight, {})
    if axis not in known:
        filters = np.moveaxis(weight.array(), axis, 0).reshape(weight.shape[axis], -1)
        used = np.count_nonzero(filters, axis=1)
        sample = filters[:, :: -(-filters.shape[1] // SAMPLED_TAPS) | 1]
        mixes = (_off_grid(sample).sum(axis=1) > 1) & (
            used > MIN_TRAINED_DENSITY * filters.shape[1]
        )
        known[axis] = bool(mixes.any() and (mixes | (used == 0)).all())
    return known[axis]
