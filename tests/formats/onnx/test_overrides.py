"""What a translation relies on may change afterwards: a default, a declared size, a missing op."""

import pickle

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ops import OPS
from tests.formats.onnx.models import floats, model_from
from tests.formats.onnx.node_cases import compiled

each_way = pytest.mark.parametrize("run", [nbp.interpret, compiled])

DEFAULTS = """
    g (float[n, 40] x, float[40, 40] w, float gain, int64[2] form) => (float[a, b] y) {
        product = MatMul(x, w)
        scaled = Mul(product, gain)
        y = Reshape(scaled, form)
    }
"""
GIVEN = {"w": floats(40, 40), "gain": np.float32(2), "form": np.array([-1, 20])}
OTHERS = {"w": floats(40, 40, seed=1), "gain": np.float32(-3), "form": np.array([8, -1])}


def expected(x, w, gain, form):
    return (x @ w * gain).reshape(form)


def assert_close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, atol=1e-4, strict=True)


@each_way
@pytest.mark.parametrize("shapes", [None, {"n": 2}])
@pytest.mark.parametrize("fed", [[], ["w"], ["gain"], ["form"], [*OTHERS]])
def test_an_input_with_an_initializer_may_be_fed(write, run, fed, shapes):
    graph = nbp.load(write(DEFAULTS, **GIVEN), shapes)
    feeds = {"x": floats(2, 40)} | {name: OTHERS[name] for name in fed}
    assert_close(run(graph, feeds)["y"], expected(**GIVEN | feeds))


def test_a_default_is_folded_again_whenever_it_is_not_fed(write):
    path = write(DEFAULTS, **GIVEN)
    model, x = nbp.compile(nbp.load(path, {"n": 2}), threads=1), floats(2, 40)
    path.unlink()
    for each in (model, pickle.loads(pickle.dumps(model))):
        for extra in ({}, OTHERS, {}, {"gain": np.float32(5)}, {}):
            assert_close(each.run({"x": x} | extra)["y"], expected(x, **GIVEN | extra))
            assert {value.name for value in each.plan.graph.inputs} == {"x", *extra}
        assert "multiply" not in str(each.plan.graph)


def test_a_pickle_keeps_the_constants_of_nodes(write):
    table = floats(2000)
    text = "g (float[2000] x, float gain) => (y) { c = Constant<value = float[1] {0}>()"
    proto = model_from(text + " p = Mul(x, gain) y = Add(p, c) }", gain=np.float32(2))
    stored = proto.graph.node[0].attribute[0].t
    stored.dims[0], stored.float_data[:] = 2000, table
    graph = pickle.loads(pickle.dumps(nbp.load(write(proto))))
    assert_close(nbp.interpret(graph, {"x": table, "gain": 3.0})["y"], 4 * table)


def test_a_default_cannot_be_fed_once_the_graph_has_changed(write):
    graph = nbp.load(write(DEFAULTS, **GIVEN))
    graph.nodes[1].op = "add"
    with pytest.raises(nbp.InputError, match="`gain` has a default"):
        nbp.interpret(graph, {"x": floats(2, 40), "gain": 1.0})


FIXED = """
    g (float[1, 2, 6] x) => (float[1, 12] y) <int64[2] form = {0, -1}> {
        shares = Softmax<axis = 1>(x)
        y = Reshape(shares, form)
    }
"""


@each_way
@pytest.mark.parametrize("shape", [(3, 2, 9), ("batch", None, "width")])
def test_shapes_override_sizes_that_the_translation_built_in(write, run, shape):
    x = floats(3, 2, 9)
    powers = np.exp(x.reshape(3, -1))  # Before opset 13, Softmax flattens from its axis on.
    path = write(FIXED, opset=11)
    for graph in (nbp.load(path, {"x": shape}), nbp.with_shapes(nbp.load(path), {"x": shape})):
        assert_close(run(graph, {"x": x})["y"], powers / powers.sum(1, keepdims=True))


def test_a_size_is_not_overridden_by_a_run_or_after_an_edit(write):
    graph = nbp.load(write(FIXED))
    with pytest.raises(nbp.InputError, match="must have shape"):
        nbp.compile(graph).run({"x": floats(1, 2, 9)})
    graph.nodes[0].attrs["axis"] = 2
    with pytest.raises(nbp.InputError, match="give `shapes` to `load`"):
        nbp.with_shapes(graph, {"x": (1, 2, 9)})


UNKNOWN_OP = {
    "rank": "t = local.Order(x)  f = Cast<to = 1>(t)  y = Softmax(f)",
    "dtype": "t = local.Order(x)  g = GatherElements<axis = 1>(x, t)  y = Softmax(g)",
    "branch": """
        f = If(p) <then_branch = a () => (r) { t = local.Order(x)  r = Cast<to = 1>(t) },
                   else_branch = b () => (r) { r = Neg(x) }>
        y = Softmax(f)""",
}


@pytest.mark.parametrize("unknown", UNKNOWN_OP)
def test_only_the_unknown_op_is_blamed_and_registering_it_is_enough(write, unknown):
    path = write(f"g (float[2, 5] x, bool p) => (y) {{ {UNKNOWN_OP[unknown]} }}", opset=11)
    graph, feeds = nbp.load(path), {"x": floats(2, 5), "p": True}
    model = nbp.compile(graph, threads=1)
    for run in (model.run, lambda feeds: nbp.interpret(graph, feeds)):
        with pytest.raises(nbp.UnsupportedError, match=r"of `local.Order` \(1\): ") as refusal:
            run(feeds)
        assert "onnx." not in str(refusal.value)
    scores = np.sort(feeds["x"]) if unknown == "dtype" else feeds["x"].argsort().astype("f")
    wanted = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    try:
        nbp.register_op("local.Order", dtype=lambda x: np.int64)(lambda x: x.argsort())
        assert_close(model.run(feeds)["y"], wanted)
        for run in (nbp.interpret, compiled):
            assert_close(run(graph, feeds)["y"], wanted)
            assert_close(run(nbp.load(path), feeds)["y"], wanted)
    finally:
        del OPS["local.Order"]


def test_an_unknown_op_is_not_missed_where_the_shapes_rule_it_out(write):
    text = """
        g (float[n] x) => (y) <int64[1] one = {1}> {
            n = Shape(x)
            single = Equal(n, one)
            y = If(single) <then_branch = a () => (float[n] r) { r = local.Order(x) },
                            else_branch = b () => (r) { r = Neg(x) }>
        }
    """
    model = nbp.compile(nbp.load(write(text)), threads=1)
    assert model.run({"x": [1.0, 2.0]})["y"].tolist() == [-1, -2]
    with pytest.raises(nbp.UnsupportedError, match=r"local\.Order"):
        model.run({"x": [1.0]})
