"""Random ops have their distributions, and no pass takes them for constants."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.formats.onnx.models import model_from, saved


def runner(folder, body, length):
    text = f"g (float[{length}] x) => (float[{length}] y) {{ {body} }}"
    model = nbp.compile(nbp.load(saved(model_from(text), folder)))
    return lambda: model.run({"x": np.zeros(length, np.float32)})["y"]


@pytest.mark.parametrize(
    ("body", "mean", "deviation"),
    [
        ("y = RandomNormalLike<mean=2.0, scale=3.0, seed=1.5>(x)", 2, 3),
        ("y = RandomNormal<shape=[9999], seed=-2.0>()", 0, 1),
        ("y = RandomUniformLike<low=-1.0, high=5.0, seed=0.0>(x)", 2, 3**0.5),
        ("y = RandomUniform<shape=[9999], seed=7.0>()", 0.5, 12**-0.5),
        ("c = Constant<value_float=0.1>() p = Add(x, c) y = Bernoulli<seed=3.0>(p)", 0.1, 0.3),
    ],
)
def test_a_seed_gives_the_same_numbers_of_the_right_distribution(tmp_path, body, mean, deviation):
    run = runner(tmp_path, body, 9999)
    y = run()
    assert y.dtype == np.float32 and (y == run()).all()
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.04 * deviation)


@pytest.mark.parametrize("length", [8, 500])
def test_each_op_and_each_run_draws_anew(tmp_path, length):
    run = runner(tmp_path, "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)", length)
    y = run()
    assert y.any() and (y != run()).any()
