import pickle

import numpy as np
import pytest

from nbpasses.errors import ShapeError
from nbpasses.ir import ArrayWeight
from nbpasses.ir.narrow import NarrowWeight, rescaled, reshaped, sliced, transposed
from tests.support.narrow import narrow_weight


def test_each_block_has_its_scale_and_zero_point():
    codes, zero = (ArrayWeight(np.uint8(rows)) for rows in ([[1, 2, 3, 4, 5]], [[1, 0, 7]]))
    weight = NarrowWeight(codes, ArrayWeight(np.float16([[1, 10, 0.5]])), zero, axis=1, block=2)
    assert weight.array().tolist() == [[0, 1, 30, 40, -1]]
    assert weight.stored_bytes == 5 + 6 + 3
    assert np.array_equal(pickle.loads(pickle.dumps(weight)).array(), weight.array())


@pytest.mark.parametrize(("format", "block"), [("uint4", 32), ("int8", None), ("bfloat16", None)])
def test_it_stays_narrow_when_it_is_moved_or_scaled(format, block):
    weight = narrow_weight((80, 6), format, 0, block)
    wide, factor = weight.array(), np.arange(6, dtype=np.float32)
    for derived, expected in [
        (transposed(weight, (1, 0)), wide.T),
        (sliced(weight, 0, 48, 75), wide[48:75]),
        (sliced(weight, 1, 1, 4), wide[:, 1:4]),
        (reshaped(weight, (1, 80, 6, 1)), wide[None, :, :, None]),
        (rescaled(weight, ArrayWeight(factor), 1), wide * factor),
    ]:
        assert derived.format == format
        np.testing.assert_allclose(derived.array(), expected, rtol=1e-6)


def test_a_reshape_across_its_scales_has_the_right_numbers():
    weight = narrow_weight((80, 6), "int4", 0, 32)
    assert np.array_equal(reshaped(weight, (40, 12)).array(), weight.array().reshape(40, 12))


@pytest.mark.parametrize(
    "change", [{"block": 16}, {"arithmetic": "bfloat16"}, {"zero": ArrayWeight(np.int8([[0]]))}]
)
def test_parts_that_do_not_fit_are_refused(change):
    with pytest.raises(ShapeError):
        narrow_weight((80, 6), "uint8", 0, 32).replace(**change)
