"""Half-precision networks compute in float32."""

import numpy as np

import nbpasses as nbp
from tests.support.checks import assert_runs_right, labels, random_array, run_checked

HALF = 3e-3


def half(*shape):
    return random_array(*shape).astype(np.float16)


def test_only_the_ends_stay_narrow():
    b = nbp.GraphBuilder()
    y = b.conv2d(b.input("x", (1, 3, 8, 8), np.float16), half(4, 3, 3, 3))
    values, indices = b.topk(b.relu(y) + b.full(shape=(6,), value=2, dtype="float16"), k=1)
    graph = b.build(y=y, values=values, any=b.cast(indices >= 0, dtype="float16"))
    result = run_checked(graph, "widen_pass", tolerance=HALF).graph
    narrow = {value for value in result.values if value.dtype == np.float16}
    assert narrow == {*result.inputs, *result.outputs.values()}
    plan = assert_runs_right(graph, nbp.zoo.sample_inputs(graph), HALF).plan
    assert all(step.kernel != "reference" for step in plan.steps)


def test_a_branch_gets_the_type_that_it_declares():
    b = nbp.GraphBuilder()
    y, flag = b.input("x", (2, 8), np.float16) @ half(8, 8), b.input("flag", (), bool)
    graph = b.build(y=b.cond(flag, lambda: y @ half(8, 8), lambda: y) @ half(8, 2))
    for chosen in (True, False):
        assert_runs_right(graph, {"x": half(2, 8), "flag": np.array(chosen)}, HALF)


def test_a_rounding_between_float32_layers_stays():
    b = nbp.GraphBuilder()
    y = b.cast(b.cast(b.input("x", (2, 8)), dtype="float16"), dtype="float32")
    result = run_checked(b.build(y=y @ random_array(8, 8)), "widen_pass")
    assert labels(result.graph) == ["cast", "cast", "matmul"] and not result.changed
