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


BY_RATE = """
    g (float[1, {n}] x, bool p, bool q) => (float[1, 4] y) {{
        y = If(p) <
            then_branch = t () => (r) {{ r = MatMul(x, wide) }},
            else_branch = e () => (r) {{
                r = If(q) <
                    then_branch = et () => (s) {{ s = MatMul(x, narrow) }},
                    else_branch = ee () => (s) {{ s = MatMul(x, middle) }}
                >
            }}
        >
    }}
"""
MATRICES = {"wide": floats(12, 4), "narrow": floats(6, 4), "middle": floats(9, 4)}
CHOICES = {"wide": (True, True), "narrow": (False, True), "middle": (False, False)}


@pytest.mark.parametrize("fitting", MATRICES)
@pytest.mark.parametrize("bound", ["by the feeds", "by shapes", "by the file", "again"])
def test_only_the_branch_that_is_taken_must_fit(write, run, fitting, bound):
    n = len(MATRICES[fitting])
    path = write(BY_RATE.format(n=n if bound == "by the file" else "n"), **MATRICES)
    graph = nbp.load(path, {"by shapes": {"n": n}, "again": {"n": 6}}.get(bound))
    graph = nbp.with_shapes(graph, {"n": n}) if bound == "again" else graph
    nbp.verify(graph)
    x = floats(1, n)
    for name, (p, q) in CHOICES.items():
        if name == fitting:
            result = run(graph, {"x": x, "p": p, "q": q})["y"]
            np.testing.assert_allclose(result, x @ MATRICES[name], atol=1e-5)
        else:
            with pytest.raises(nbp.ShapeError, match=f"a branch or a loop .*matmul.*{name}"):
                run(graph, {"x": x, "p": p, "q": q})


def test_a_size_that_no_branch_takes_is_refused_at_once(write, run):
    graph = nbp.load(write(BY_RATE.format(n="n"), **MATRICES))
    with pytest.raises(nbp.ShapeError, match=r"cannot take the size x\[1, 13\].* 12 for `n`"):
        run(graph, {"x": floats(1, 13), "p": True, "q": True})


@pytest.mark.parametrize("n", ["n", 5])
def test_the_body_of_a_loop_that_never_starts_need_not_fit(write, run, n):
    text = f"""
        g (int64 turns, float[1, {n}] x, float[1, 4] start) => (y, all) {{
            y, all = Loop(turns, "", start) <
                body = b (int64 i, bool c, float[1, 4] s) => (d, next, float[1, 4] step) {{
                    d = Identity(c)
                    step = MatMul(x, narrow)
                    next = Add(s, step)
                }}
            >
        }}
    """
    graph, feeds = nbp.load(write(text, **MATRICES)), {"x": floats(1, 5), "start": floats(1, 4)}
    results = run(graph, feeds | {"turns": 0})
    np.testing.assert_array_equal(results["y"], feeds["start"])
    assert results["all"].shape == (0, 1, 4)
    with pytest.raises(nbp.ShapeError, match="a branch or a loop"):
        run(graph, feeds | {"turns": 1})
