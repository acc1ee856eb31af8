import numpy as np
import pytest

import nbpasses as nbp
from tests.formats.onnx.models import floats
from tests.formats.onnx.node_cases import compiled

pytestmark = pytest.mark.parametrize("run", [nbp.interpret, compiled])


def test_nested_branches_read_outer_values(write, run):
    path = write("""
        g (bool p, bool q, float[n] x) => (float[n] y) <float two = {2}> {
            a = Abs(x)
            y = If(p) <
                then_branch = t () => (float[n] r) {
                    r = If(q) <
                        then_branch = tt () => (float[n] s) { s = Mul(a, two) },
                        else_branch = te () => (float[n] s) { s = Identity(x) }
                    >
                },
                else_branch = e () => (float[n] r) { r = Neg(a) }
            >
        }
    """)
    graph, x = nbp.load(path), floats(5)
    for p, q, expected in [(True, True, 2 * abs(x)), (True, False, x), (False, True, -abs(x))]:
        np.testing.assert_array_equal(run(graph, {"p": p, "q": q, "x": x})["y"], expected)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_branch_that_a_test_of_shapes_rules_out_need_not_fit(write, run, rows):
    path = write("""
        g (float[n, 4] x) => (float[] y) <int64[1] zero = {0}, int64[1] one = {1}> {
            rows = Shape<end = 1>(x)
            single = Equal(rows, one)
            a = If(single) <
                then_branch = t () => (float[] r) { r = Squeeze(x, zero) },
                else_branch = e () => (float[] r) { r = Identity(x) }
            >
            y = Relu(a)
        }
    """)
    x = floats(rows, 4)
    result = run(nbp.load(path), {"x": x})["y"]
    np.testing.assert_array_equal(result, np.maximum(x, 0).squeeze(), strict=True)


GROWING = """
    g (int64 limit, float[1] x, float stop) => (float[m] y, float[k] totals) <bool yes = {1}> {
        y, totals = Loop(limit, yes, x) <
            body = b (int64 i, bool c, float[m] s) => (bool again, float[m] next, float total) {
                total = ReduceSum<keepdims = 0>(s)
                next = Concat<axis = 0>(s, s)
                again = Less(total, stop)
            }
        >
    }
"""


@pytest.mark.parametrize(("limit", "stop", "steps"), [(3, 100, 3), (9, 4, 3), (0, 100, 0)])
def test_a_loop_may_grow_its_state_and_ends_by_count_or_condition(write, run, limit, stop, steps):
    results = run(nbp.load(write(GROWING)), {"limit": limit, "x": [1.0], "stop": float(stop)})
    np.testing.assert_array_equal(results["y"], np.ones(2**steps))
    np.testing.assert_array_equal(results["totals"], 2 ** np.arange(steps))


def test_scan_with_axes_and_directions(write, run):
    path = write("""
        g (float[3] s, float[3, 5] x) => (float[3] last, float[3, 5] y) {
            last, y = Scan(s, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[3] t, float[3] row) => (float[3] next, float[3] out) {
                    next = Add(t, row)
                    out = Identity(next)
                }
            >
        }
    """)
    x = floats(3, 5)
    result = run(nbp.load(path), {"s": np.zeros(3), "x": x})["y"]
    np.testing.assert_allclose(result, x[:, ::-1].cumsum(1)[:, ::-1], rtol=1e-6)
