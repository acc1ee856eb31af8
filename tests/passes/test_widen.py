"""Half-precision networks compute in float32."""

import numpy as np

import nbpasses as nbp
from tests.formats.onnx.models import model_from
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


def test_a_float16_loop_converts_only_its_turn():
    text = """
        g (float16[4] start, float16[50, 4] x) => (last, y) {
            last, y = Scan(start, x) <num_scan_inputs = 1,
                body = b (float16[4] s, float16[4] row) => (next, out) {
                    next = MatMul(s, w)
                    out = Add(next, row)
                }>
        }
    """
    model = nbp.compile(nbp.load(model_from(text, w=np.eye(4, dtype=np.float16))), threads=1)
    _, body = model.plan.graph.walk()
    assert {node.output.shape for node in body.nodes if node.op == "cast"} == {(4,)}
    x = np.arange(200, dtype=np.float16).reshape(50, 4)
    np.testing.assert_array_equal(model.run({"start": np.ones(4), "x": x})["y"], x + 1)
