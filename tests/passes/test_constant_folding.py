import pickle

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ir import DerivedWeight, MissingWeight
from tests.support.checks import labels, random_array, refusals, run_checked

FOLD = "constant_folding_pass"


def test_shape_arithmetic_becomes_an_attribute_once_shapes_are_known():
    b = nbp.GraphBuilder()
    x = b.input("x", ("n", 3, 4))
    graph = b.build(y=b.reshape(b.relu(x), shape=[b.shape(x)[0] * b.shape(x)[1], -1]))
    early = run_checked(graph, FOLD, feeds={"x": random_array(5, 3, 4)}).graph
    assert early.nodes[-1].dynamic_attrs == ("shape",)
    late = run_checked(nbp.with_shapes(early, {"n": 2}), FOLD).graph
    assert labels(late) == ["relu", "reshape"] and late.nodes[-1].attrs == {"shape": (6, -1)}


def test_large_results_are_recipes_that_pickle_and_compare_equal():
    b = nbp.GraphBuilder()
    double = random_array(200, 30).astype(np.float64)
    left, _ = b.split(b.transpose(b.cast(double, dtype="float32"), perm=(1, 0)), parts=2, axis=1)
    graph = b.build(y=b.matmul(b.input("x", (2, 30)), left))
    (first,), (second,) = (run_checked(g, FOLD).graph.weights for g in (graph, graph.copy()))
    assert isinstance(first.weight, DerivedWeight) and first.weight.key == second.weight.key
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(first.weight)).array(), double.T[:, :100]
    )


def test_missing_weights_fold_too():
    b = nbp.GraphBuilder()
    weight = b.weight(MissingWeight(np.float32, (4,), "no weights file"))
    graph = b.build(y=b.input("x", (2, 2)) + b.reshape(weight, shape=(2, 2)))
    folded = nbp.DfgPassManager([FOLD]).run(graph).graph
    assert labels(folded) == ["add"]
    with pytest.raises(nbp.UnsupportedError, match="no weights file"):
        nbp.interpret(folded, {"x": random_array(2, 2)})


def test_a_broadcast_is_not_blown_up_unless_a_kernel_needs_it_whole():
    b = nbp.GraphBuilder()
    x = b.input("x", (100, 100))
    outer = b.add(random_array(100, 1), random_array(1, 100))
    result = run_checked(b.build(y=b.matmul(x + outer, b.full(shape=(100, 100), value=2))), FOLD)
    assert labels(result.graph) == ["add", "add", "matmul"]
    assert refusals(result) == "it would turn 200 elements into 10000"


def test_a_constant_op_that_cannot_run_is_left_for_the_run_to_report():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.gather(random_array(3), np.array([7])))
    assert "cannot run" in refusals(nbp.DfgPassManager([FOLD]).run(graph))


@pytest.mark.parametrize(("rows", "ops"), [(1, ["relu"]), (2, ["tanh", "concat"])])
def test_a_constant_condition_leaves_one_branch_and_its_shapes(rows, ops):
    b = nbp.GraphBuilder()
    x = b.input("x", ("n", 3))
    y = b.cond(b.shape(x)[0] > 1, lambda: b.concat(b.tanh(x), x), lambda: b.relu(x))
    graph = nbp.with_shapes(b.build(y=b.reshape(y, shape=b.shape(y)[::-1])), {"n": rows})
    folded = run_checked(graph, FOLD).graph
    assert labels(folded) == [*ops, "reshape"] and folded.outputs["y"].is_static


@pytest.mark.parametrize("turns", [0, 2])
def test_constants_move_into_a_loop_and_one_that_never_starts_goes(turns):
    b = nbp.GraphBuilder()
    x, factor = b.input("x", (3,)), b.tanh(random_array(3))
    _, y = b.while_loop(
        lambda i, _: i < turns, lambda i, v: (i + 1, v * b.abs(factor)), (np.int64(0), b.relu(x))
    )
    counts = run_checked(b.build(y=y), FOLD).graph.op_counts()
    assert (counts["while"], counts["multiply"]) == (bool(turns), bool(turns))
    assert counts["abs"] == counts["tanh"] == 0


def test_a_small_result_of_a_large_weight_lets_its_readers_fold():
    b = nbp.GraphBuilder()
    mean = b.squeeze(b.mean(b.weight(random_array(4, 100)), axes=(1,), keepdim=True), axes=(1,))
    graph = b.build(y=b.input("x", (2, 4)) + mean)
    assert labels(run_checked(graph, "constant_folding_pass").graph) == ["add"]
