import pickle

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ir import ArrayWeight, DerivedWeight, MissingWeight


def test_a_graph_keeps_its_own_read_only_copy():
    array = np.zeros(3)
    weight = nbp.Graph().add_weight("w", array).weight
    array += 1
    assert not weight.array().any() and not weight.array().flags.writeable


def test_equal_recipes_have_equal_keys():
    source = ArrayWeight(np.arange(3.0))
    first, second, other = (DerivedWeight(float, (3,), np.roll, source, shift=n) for n in (1, 1, 2))
    assert first.key == second.key != other.key
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(first)).array(), [2, 0, 1])


def test_a_deep_recipe_neither_recurses_nor_repeats_work():
    weight = ArrayWeight(np.ones(1))
    for _ in range(1000):
        weight = DerivedWeight(float, (1,), np.add, weight, weight)
    assert weight.array() == 2.0**1000


def test_what_is_derived_from_a_missing_weight_is_missing():
    weight = MissingWeight(np.dtype(float), (1,), "no file")
    for _ in range(20):
        weight = DerivedWeight(float, (1,), np.negative, weight)
    assert not weight.available
    with pytest.raises(nbp.UnsupportedError, match="no file"):
        weight.array()
