"""Dead code, identities and common subexpressions."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.support.checks import labels, refusals, run_checked
from tests.support.opaque import add_opaque


def builder(shape=(1, 2, 3, 3)):
    b = nbp.GraphBuilder()
    return b, b.input("x", shape)


def test_dead_code_goes_also_inside_a_region():
    b, x = builder()
    b.abs(b.tanh(x))
    graph = b.build(y=b.cond(b.input("c", (), bool), lambda: (b.exp(x), b.relu(x))[1], lambda: x))
    result = run_checked(graph, "dead_code_pass")
    assert result.graph.op_counts() == {"if": 1, "relu": 1}
    assert not run_checked(result.graph, "dead_code_pass").changed


def test_no_pass_touches_an_opaque_node_or_its_operands():
    b, x = builder()
    b.assign(b.relu(x), name="copy")
    b.relu(x, name="twin")
    b.abs(np.ones(3, np.float32), name="constant")
    graph = b.build(y=b.tanh(b.softmax(b.tanh(x, name="kept"))))
    names = ["copy", "twin", "constant", "kept"]
    add_opaque(graph, *names, before=graph.nodes[-2])
    after = nbp.DfgPassManager().run(graph).graph
    (node,) = (node for node in after.nodes if node.op == "paddle.send")
    assert [value.name for value in node.inputs if value.producer] == names
    assert {value.name for value in after.values if value.storage in names} == set(names)


IDENTITIES = {
    "assign": lambda b, x: b.assign(x),
    "times one": lambda b, x: 1.0 * x,
    "minus zero": lambda b, x: x - 0.0,
    "scale": lambda b, x: b.scale(x),
    "cast": lambda b, x: b.cast(x, dtype="float32"),
    "reshape": lambda b, x: b.reshape(x, shape=(1, 2, 3, -1)),
    "transpose": lambda b, x: b.transpose(x, perm=(0, 1, 2, -1)),
    "slice": lambda b, x: b.slice(x, starts=(0,), ends=(9,), axes=(2,)),
    "concat": lambda b, x: b.concat(x),
    "pad": lambda b, x: b.pad(x, pads=(0,) * 8),
    "pool": lambda b, x: b.pool2d(x, kernel=1),
}
LOOKALIKES = {
    "zero minus": lambda b, x: 0.0 - x,
    "one over": lambda b, x: 1.0 / x,
    "an added axis": lambda b, x: x * np.ones((1,) * 5, np.float32),
    "a square transpose": lambda b, x: b.transpose(x, perm=(0, 1, 3, 2)),
    "a reversal": lambda b, x: b.slice(x, starts=(-1,), ends=(-9,), axes=(2,), steps=(-1,)),
    "a shift": lambda b, x: b.pad(x, pads=(0, 0, 1, 0, 0, 0, -1, 0)),
}


@pytest.mark.parametrize("name", IDENTITIES | LOOKALIKES)
def test_identities_go_and_lookalikes_stay(name):
    b, x = builder()
    graph = b.build(y=b.tanh((IDENTITIES | LOOKALIKES)[name](b, x)))
    result = run_checked(graph, "identity_pass")
    assert (len(result.graph), result.changed) == ((1, True) if name in IDENTITIES else (2, False))


def test_equal_labels_do_not_make_a_reshape_an_identity():
    b, x = builder((None, None))
    graph = b.build(y=b.relu(b.reshape(x, shape=b.input("shape", (2,), "int64"))))
    assert not nbp.DfgPassManager(["identity_pass"]).run(graph).changed


def test_the_copy_from_an_input_to_an_output_stays():
    b, x = builder()
    result = run_checked(b.build(y=b.assign(b.assign(x))), "identity_pass")
    assert labels(result.graph) == ["assign"] and "needs its own array" in refusals(result)


def test_repeats_merge_through_chains_equal_constants_and_swapped_operands():
    b, x = builder()
    graph = b.build(y=b.concat(b.relu(x * 2.0), b.relu(2.0 * x), b.relu(x * 2.0)))
    result = run_checked(graph, "common_subexpression_pass")
    assert labels(result.graph) == ["multiply", "relu", "concat"]


def test_a_concat_that_extends_an_earlier_one_reads_it():
    b, x = builder()
    features = [x, b.tanh(x)]
    for _ in range(4):
        features.append(b.sum(b.concat(features, axis=1), axes=(1,), keepdim=True))
    graph = b.build(y=b.concat(features, axis=1), other=b.concat(x, features[1], x, axis=0))
    result = run_checked(graph, "common_subexpression_pass").graph
    assert [len(node.inputs) for node in result.nodes if node.op == "concat"] == [2] * 5 + [3]


def test_what_differs_does_not_merge():
    b, x = builder()
    t = b.tanh(x)
    parts = [x - t, t - x, x * 2.0, x * 3.0, b.softmax(x, axis=1), b.softmax(x, axis=2)]
    graph = b.build(y=b.concat(*parts), first=b.relu(x), second=b.relu(x))
    assert not run_checked(graph, "common_subexpression_pass").changed
