"""How far a narrowed graph's outputs are from the original's."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nbpasses.errors import InputError
from nbpasses.ir import Array
from nbpasses.tuning.quantization import BLIND_MARGIN, LEAST_MARGIN, STANDARD_ERRORS

Outputs = Mapping[str, Array]
#: From the narrowed graph's outputs for one sample, and the original's, to a number.
ErrorFunction = Callable[[Outputs, Outputs], float]

_MASKED = np.finfo(np.float32).max / 2


class Measured(NamedTuple):
    error: float
    #: What the error on other inputs like these should stay under.
    bound: float


def squares(actual: Outputs, expected: Outputs) -> Array:
    """For each output, the squared norms of its difference and of the original."""
    return np.array([_squares(actual[name], wanted) for name, wanted in expected.items()])


def _squares(actual: Array, expected: Array) -> tuple[float, float]:
    wanted = expected.astype(np.float64).ravel()
    # Masks write an infinity or the lowest float, beside which no error would show.
    size = float(np.square(wanted[np.abs(wanted) < _MASKED]).sum())
    if actual.shape != expected.shape:
        return math.inf, size
    with np.errstate(all="ignore"):  # An infinity that is kept is no error.
        difference = np.where(actual.ravel() == wanted, 0, actual.ravel() - wanted)
        total = float(difference @ difference)
    return math.inf if math.isnan(total) else total, size


def relative_norm(records: Array) -> float:
    """From each sample's `squares`: the worst output's error, over all samples together."""
    differences, sizes = records.sum(0).T
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.where(differences == 0, 0, differences / sizes).max()))


def measure(
    actual: Iterable[Outputs],
    expected: Sequence[Outputs],
    function: ErrorFunction | None,
    held_out: int | None = None,
) -> Measured:
    """The first `held_out` samples give the error. The others were fitted to, and so flatter it,
    but one of them may be the rare input that rounding harms most: they can only raise the bound.
    """
    record = partial(_called, function) if function else squares
    records = np.array([record(*pair) for pair in zip(actual, expected, strict=True)])
    pooled = np.mean if function else relative_norm
    error, bound = _with_margin(records[:held_out], pooled)
    return Measured(error, max(bound, _with_margin(records, pooled).bound))


def _called(function: ErrorFunction, actual: Outputs, expected: Outputs) -> float:
    originals = {name: array.copy() for name, array in expected.items()}  # It may change them.
    result = np.asarray(function(actual, originals))
    if result.shape or result.dtype.kind not in "biuf":
        raise InputError(f"`error` must return one number, not {result.dtype}{list(result.shape)}")
    return math.inf if np.isnan(result) else float(result)


def _with_margin(records: Array, pooled: Callable[[Array], float]) -> Measured:
    """The standard error is the jackknife's: from the estimates that each leave one sample out."""
    error, count = float(pooled(records)), len(records)
    if count == 1 or math.isinf(error):
        return Measured(error, error / (1 - BLIND_MARGIN))
    others = [pooled(np.delete(records, index, 0)) for index in range(count)]
    finite = [estimate for estimate in others if math.isfinite(estimate)]
    spread = math.sqrt(count - 1) * float(np.std(finite or [0]))
    return Measured(error, max(error + STANDARD_ERRORS * spread, error / (1 - LEAST_MARGIN)))
