import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.formats.paddle.blocks import Typed, Variable
from tests.formats.paddle.graphs import MATRIX, X, control_feeds, control_graph, op, program


def loaded(tmp_path, *ops, **options):
    return nbp.load(program(*ops, **options).save(tmp_path))


def run(graph, x=X):
    return next(iter(nbp.interpret(graph, {"x": x}).values()))


def test_a_name_written_twice_gives_two_values_with_their_own_storage(tmp_path):
    graph = loaded(
        tmp_path,
        op("relu", "t", X="x"),
        op("exp", "u", X="t"),
        op("tanh", "t", X="x"),
        op("elementwise_sub", "y", X="u", Y="t"),
    )
    assert [value.storage for value in graph.values] == ["x", "t", "u", "t@1", "y"]
    assert graph.nodes[-1].source.type == "elementwise_sub"
    np.testing.assert_allclose(run(graph), np.exp(np.maximum(X, 0)) - np.tanh(X))


IMAGE = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
TALL = MATRIX.reshape(16, 1)[:12]
OLD_SPELLINGS = {
    "mul": (op("mul", "y", {"x_num_col_dims": 2}, X="x", Y="w"), IMAGE.reshape(1, 2, 12) @ TALL),
    "matmul": (
        op("matmul", "y", {"transpose_Y": True, "alpha": 0.5}, X="x", Y="x"),
        IMAGE @ IMAGE.swapaxes(2, 3) / 2,
    ),
    "reshape": (op("reshape", "y", {"shape": (0, -1, 6)}, X="x"), IMAGE.reshape(1, 4, 6)),
    "flatten": (op("flatten2", "y", {"axis": 3}, X="x"), IMAGE.reshape(6, 4)),
    "expand": (
        op("expand", "y", {"expand_times": (2, 1, 1, 2)}, X="x"),
        np.tile(IMAGE, (2, 1, 1, 2)),
    ),
    "sum": (op("sum", "y", X="x x x"), 3 * IMAGE),
    "pad2d": (
        op("pad2d", "y", {"paddings": (1, 0, 2, 1), "mode": "edge"}, X="x"),
        np.pad(IMAGE, ((0, 0), (0, 0), (1, 0), (2, 1)), "edge"),
    ),
    # The size is int(3 * 1.5) = 4, and rows are then taken at 3 / 4, not at 1 / 1.5.
    "nearest_interp": (
        op("nearest_interp", "y", {"scale": 1.5, "align_corners": False}, X="x"),
        IMAGE[:, :, [0, 0, 1, 2]][..., [0, 0, 1, 2, 2, 3]],
    ),
    "bilinear_interp": (
        op("bilinear_interp", "y", {"out_h": 5, "out_w": 4, "align_corners": True}, X="x"),
        IMAGE[:, :, :1] + 2 * np.arange(5)[:, None],
    ),
}


@pytest.mark.parametrize("name", OLD_SPELLINGS)
def test_old_spellings(name, tmp_path):
    operation, expected = OLD_SPELLINGS[name]
    graph = loaded(tmp_path, operation, shape=IMAGE.shape, weights={"w": TALL})
    np.testing.assert_allclose(run(graph, IMAGE), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        (op("relu", "y", {"fuse_everything": True}, X="x"), "fuse_everything"),
        (op("relu", "y", X="x", Residual="x"), "Residual"),
        (op("dropout", "y", {"is_test": False}, X="x"), "training mode"),
        (op("layer_norm", {"Y": "t", "Mean": "y"}, X="x"), "its result `y` is used"),
        (op("softplus", "y", {"threshold": 1.0}, X="x"), "threshold"),
    ],
)
def test_an_op_with_an_option_that_we_lack_stays_opaque(operation, reason, tmp_path):
    graph = loaded(tmp_path, operation)
    assert [node.op for node in graph.nodes] == [f"paddle.{operation.type}"]
    with pytest.raises(nbp.UnsupportedError, match=reason):
        run(graph)


def test_a_weight_that_keeps_state_between_runs_is_refused(tmp_path):
    count = op("increment", "w", {"step": 1.0}, X="w")
    graph = loaded(tmp_path, count, op("matmul_v2", "y", X="x", Y="w"), weights={"w": MATRIX})
    with pytest.raises(nbp.UnsupportedError, match="from one run to the next"):
        run(graph)


def test_an_unknown_op_is_planned_and_can_be_declared(tmp_path, monkeypatch):
    graph = loaded(tmp_path, op("twist", "t", {"by": 2.0}, X="x"), op("relu", "y", X="t"))
    assert nbp.compile(graph).plan.arena_bytes >= X.nbytes
    monkeypatch.setitem(nbp.ops.OPS, "paddle.twist", None)  # So that it is removed afterwards.
    del nbp.ops.OPS["paddle.twist"]
    nbp.register_op("paddle.twist")(lambda x, *, by: x * by)
    np.testing.assert_allclose(run(graph), np.maximum(2 * X, 0))


def test_an_if_else_is_one_node(tmp_path):
    graph = control_graph()
    again = nbp.load(nbp.save(graph, tmp_path))
    counts = again.op_counts()
    assert (counts["if"], counts["while"], counts["logical_not"]) == (2, 1, 0)
    for feed in control_feeds():
        actual, expected = nbp.interpret(again, feed), nbp.interpret(graph, feed)
        assert list(actual) == ["y", "left"]
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("x", [np.abs(X), -np.abs(X)])
def test_a_lone_conditional_block_leaves_the_old_value(x, tmp_path):
    block = {"sub_block": Typed("block_idx", 1), "is_scalar_condition": True}
    graph = loaded(
        tmp_path,
        op("reduce_sum", "s", {"reduce_all": True}, X="x"),
        op("fill_constant", "zero", {"shape": (1,), "dtype": 5}),
        op("greater_than", "c", X="s", Y="zero"),
        op("tanh", "y", X="x"),
        op("conditional_block", "y", block, Cond="c"),
        blocks=[[op("exp", "y", X="y")]],
        declare=[Variable("c", np.dtype(bool), (1,))],
    )
    np.testing.assert_allclose(run(graph, x), np.exp(np.tanh(x)) if x.sum() > 0 else np.tanh(x))


def test_unknown_dimensions_are_named_and_can_be_given_by_name(tmp_path):
    path = program(op("relu", "y", X="x"), shape=("?", 3, "?", "?")).save(tmp_path)
    assert nbp.load(path).inputs[0].shape == ("batch", 3, "height", "width")
    graph = nbp.load(path, shapes={"batch": 2, "height": 5, "width": 6})
    assert graph.outputs["y"].shape == (2, 3, 5, 6)


@pytest.mark.parametrize("weights_file", [None, "__params__"])
def test_the_old_layout(weights_file, tmp_path):
    model = program(op("mul", "y", X="x", Y="w"), weights={"w": MATRIX}).save(tmp_path)
    model.with_suffix(".pdiparams").rename(tmp_path / (weights_file or "w"))
    model.rename(tmp_path / "__model__")
    np.testing.assert_allclose(run(nbp.load(tmp_path)), X @ MATRIX)


def test_a_program_without_weights_is_planned_and_names_all_that_it_lacks(tmp_path):
    ops = op("mul", "t", X="x", Y="w"), op("twist", "y", X="t")
    program(*ops, weights={"w": MATRIX}).save(tmp_path).with_suffix(".pdiparams").unlink()
    model = nbp.compile(nbp.load(tmp_path))
    assert model.plan.arena_bytes > 0
    with pytest.raises(
        nbp.UnsupportedError, match=r"paddle\.twist.*inference\.pdiparams is missing"
    ):
        model.run({"x": X})
