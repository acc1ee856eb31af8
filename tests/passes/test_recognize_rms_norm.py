import pytest

import nbpasses as nbp
from tests.support.checks import labels, random_array, run_checked


def normed(b, x, axes=(-1,), square=lambda x: x**2, finish=None):
    padded = b.mean(square(x), axes=axes, keepdim=True) + 0.01
    return finish(x, padded) if finish else x / b.sqrt(padded)


@pytest.mark.parametrize(
    ("build", "ops"),
    [
        (lambda b, x: random_array(6) * normed(b, x), ["rms_norm"]),
        (lambda b, x: normed(b, x, (2,), b.square, lambda x, v: x * v**-0.5), ["rms_norm"]),
        (lambda b, x: normed(b, x, finish=lambda x, v: x * (1 / b.sqrt(v))), ["rms_norm"]),
        (lambda b, x: normed(b, x, square=lambda x: x * x), ["rms_norm"]),
        (lambda b, x: normed(b, x) * random_array(5, 1), ["rms_norm", "multiply"]),
        (lambda b, x: normed(b, x, axes=(1,)), None),
        (lambda b, x: normed(b, x, axes=(1, 2)) * random_array(5, 6), ["rms_norm"]),
        (lambda b, x: normed(b, x, square=lambda x: x**4), None),
        (lambda b, x: normed(b, x, finish=lambda x, v: b.tanh(x) / b.sqrt(v)), None),
    ],
)
def test_each_spelling_is_recognised_and_near_misses_are_left(build, ops):
    b = nbp.GraphBuilder()
    graph = b.build(y=build(b, b.input("x", (4, 5, 6))))
    left = labels(run_checked(graph, "recognize_rms_norm_pass", "dead_code_pass").graph)
    assert left == ops if ops else "rms_norm" not in left
