import numpy as np
import pytest

import nbpasses as nbp
from nbpasses import GraphPatternDetector
from tests.support.checks import labels, refusals, run_checked

SILU = GraphPatternDetector("gate = sigmoid(x); y = multiply(x, gate)", name="silu")


def fuse_silu(graph, record):
    SILU.apply(graph, lambda match: match.emit("silu", match.x), record)


def builder():
    b = nbp.GraphBuilder()
    return b, b.input("x", (2, 3))


def roots(pattern, graph, **options):
    return [match.root.name for match in GraphPatternDetector(pattern, **options).find(graph)]


def test_a_rewrite_matches_both_ways_round_and_keeps_the_results_name():
    b, x = builder()
    first = b.multiply(x, b.sigmoid(x), name="first")
    result = run_checked(b.build(y=b.sigmoid(first) * first * x), fuse_silu)
    assert labels(result.graph) == ["silu", "silu", "multiply"]
    assert result.graph.nodes[0].output.name == "first"
    assert result.graph.attrs["statistics"] == {"silu": 2}
    assert SILU.statistics == {"tried": 3, "accepted": 2, "refused": 0}


def test_an_intermediate_has_no_neighbour_outside_the_match():
    b, x = builder()
    gate = b.sigmoid(x, name="gate")
    y = x * gate
    assert "`gate` is an output" in refusals(run_checked(b.build(y, gate), fuse_silu))
    graph = b.build(y, b.abs(gate, name="other"))
    result = run_checked(graph, fuse_silu)
    assert not result.changed and "`gate` is also read by `other`" in refusals(result)
    assert len(roots(SILU.pattern, graph, keep=["gate"])) == 1


def test_matches_come_in_program_order_and_share_no_intermediate():
    b, value = builder()
    for name in "abcde":
        value = b.relu(value, name=name)
    assert roots("relu(relu(x))", b.build(value)) == ["b", "d"]


def test_a_value_fills_one_role():
    b, x = builder()
    graph = b.build(b.add(x, x, name="same"), b.add(x, b.relu(x), name="other"))
    assert roots("add(a, b)", graph) == ["other"]
    assert roots("add(a, a)", graph) == ["same"]
    assert roots("add(_, _)", graph) == ["same", "other"]


def test_numbers_attributes_alternatives_and_predicates():
    b, x = builder()
    b.multiply(x, 2.0, name="double")
    b.multiply(x, np.full((1, 1, 1), 2, np.float32), name="grown")
    b.subtract(2.0, x, name="from_two")
    b.concat(x, x, x, name="joined")
    b.softmax(x, axis=0, name="columns")
    graph = b.build(b.softmax(x, name="rows"))
    assert roots("(multiply | subtract)(x, 2)", graph) == ["double"]
    assert roots("softmax(x, axis=-1)", graph) == ["rows"]
    assert roots("concat(x, ...)", graph) == ["joined"] and roots("concat(x)", graph) == []
    assert roots("y = _(...)", graph, where={"y": lambda y: len(y.shape) == 3}) == ["grown"]
    assert roots("y = _(x)", graph, where_op={"y": lambda node: node.attrs}) == ["columns"]


def test_a_pattern_may_have_several_ends_and_ops_with_several_results():
    b, x = builder()
    left, right = b.split(x, parts=2)
    graph = b.build(b.relu(left), b.tanh(right))
    (match,) = GraphPatternDetector("l, r = split(x); a = relu(l); b = tanh(r)").find(graph)
    assert (match.node("a").op, match["r"].name, match.attrs("l")["parts"]) == (
        "relu",
        right.name,
        2,
    )


def test_a_fused_node_is_not_taken_for_the_plain_op():
    b, x = builder()
    fused = run_checked(b.build(y=b.tanh(b.relu(x))), "fuse_elementwise_pass").graph
    assert roots("relu(x)", fused) == []


def test_a_handler_refuses_with_a_reason_and_cannot_change_a_type():
    b, x = builder()
    graph = b.build(y=x * b.sigmoid(x))
    result = run_checked(graph, lambda g, record: SILU.apply(g, lambda m: "not today", record))
    assert refusals(result) == "silu: not today"
    with pytest.raises(nbp.PassError, match="cannot replace"):
        run_checked(graph, lambda g: SILU.apply(g, lambda m: m.emit("sum", m.x)))


@pytest.mark.parametrize(
    ("pattern", "options", "message"),
    [
        ("y = relu(x", {}, "cannot read"),
        ("y = x + 1", {}, "not a call"),
        ("y = relu(x); y = tanh(y)", {}, "each name once"),
        ("a = relu(x); b = tanh(z)", {}, "not all connected"),
        ("y = relu(x)", {"where": {"z": bool}}, "no role `z`"),
        ("y = rleu(x)", {}, "`rleu`, which is not an op"),
    ],
)
def test_a_bad_pattern_is_refused(pattern, options, message):
    with pytest.raises(nbp.PassError, match=message):
        roots(pattern, nbp.zoo.teaching(), **options)
