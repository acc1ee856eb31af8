import numpy as np
import pytest

from nbpasses.quantization.measure import measure
from nbpasses.quantization.rounding import rounded_weights

RNG = np.random.default_rng(0)
FILTERS = RNG.standard_normal((24, 80, 3), np.float32)


def restored(codes, scales, block=None):
    return codes * (scales.repeat(block, 1)[:, : codes.shape[1]] if block else scales)


def test_four_bit_scales_beat_those_of_the_largest_weight():
    filters = FILTERS[:, :64, :1]
    blocks = filters.reshape(-1, 32)
    # As in Q4_0, the largest weight of each block is the code -8.
    steps = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    plain = np.round(blocks / steps).clip(-8, 7) * steps - blocks
    codes, scales = rounded_weights(filters, "int4", 32)
    assert (codes.min(), codes.max(), scales.dtype) == (-8, 7, np.float16)
    assert np.linalg.norm(restored(codes, scales, 32) - filters) < 0.97 * np.linalg.norm(plain)


@pytest.mark.parametrize(("codes", "block"), [("int8", None), ("int4", 32)])
def test_fitted_codes_lessen_the_error_on_other_rows(codes, block):
    mixing = RNG.standard_normal((20, 240), np.float32)
    rows = (RNG.standard_normal((1200, 20), np.float32) @ mixing + 3).reshape(-1, 80, 3)

    def error(samples):
        difference = restored(*rounded_weights(FILTERS, codes, block, samples), block) - FILTERS
        return np.linalg.norm(np.tensordot(rows[1000:], difference, ((1, 2), (1, 2))))

    assert error(rows[:1000]) < 0.5 * error(None)


@pytest.mark.parametrize("size", [0, 1e-30, 1e-7, 1e7, 1e30])
@pytest.mark.parametrize(("codes", "block", "limit"), [("int8", 64, 0.01), ("int4", 32, 0.1)])
def test_a_filter_of_any_size_keeps_its_digits(size, codes, block, limit):
    filters = FILTERS.copy()
    filters[3] *= np.float32(size)
    difference = (restored(*rounded_weights(filters, codes, block), block) - filters).astype(float)
    assert np.linalg.norm(difference[3]) <= limit * np.linalg.norm(filters[3].astype(float))


def outputs(*rows):
    return [{"small": np.array([1.0, -np.inf]), "y": np.array(row)} for row in rows]


def test_the_error_is_pooled_over_samples_and_is_the_worst_outputs():
    expected = outputs([3.0, 4.0], [0.0, 0.0])
    assert measure(outputs([3, 4.3], [0.4, 0]), expected, None).error == pytest.approx(0.1)
    actual = [each | {"small": np.array([1.2, -np.inf])} for each in expected]
    assert measure(actual, expected, None).error == pytest.approx(0.2)
    for wrong in ([np.nan, 4.0], [3.0]):
        assert measure(outputs(wrong, [0, 0]), expected, None) == (np.inf, np.inf)


def test_the_margin_grows_with_the_spread():
    expected = outputs(*[[1.0]] * 4)
    even = measure(outputs(*[[1.1]] * 4), expected, None)
    uneven = measure(outputs([1.2], [1.0], [1.0], [1.0]), expected, None)
    assert even.error == pytest.approx(uneven.error)
    assert even.error < even.bound < 0.7 * uneven.bound
