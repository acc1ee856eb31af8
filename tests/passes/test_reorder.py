"""Op order."""

import nbpasses as nbp
from tests.support.checks import assert_runs_right, random_array, refusals, run_checked
from tests.support.opaque import add_opaque


def peak(graph):
    return nbp.Liveness(graph).peak_bytes


def breadth_first(count):
    """Every branch widens before any narrows."""
    b = nbp.GraphBuilder()
    x = b.tanh(b.input("x", (16, 4)))
    wide = [b.matmul(x, random_array(4, 128, seed=n), name=f"wide{n}") for n in range(count)]
    return b.build(y=b.concat([own @ random_array(128, 2) for own in wide], axis=1))


def test_one_wide_branch_is_live_at_a_time():
    graph = breadth_first(6)
    result = run_checked(graph, "reorder_pass")
    assert peak(result.graph) < 1.2 * 16 * 128 * 4 < peak(graph) / 4
    assert {node.name for node in result.graph.nodes} == {node.name for node in graph.nodes}
    assert not run_checked(result.graph, "reorder_pass").changed


def test_the_branch_with_the_higher_peak_goes_first():
    b = nbp.GraphBuilder()
    x = b.input("x", (16, 40))
    held = b.matmul(x, random_array(40, 40), name="held")
    hill = b.tanh(x @ random_array(40, 40, seed=1))
    graph = b.build(y=held * b.mean(b.softmax(hill), axes=(1,), keepdim=True, name="thin"))
    names = [node.name for node in run_checked(graph, "reorder_pass").graph.nodes]
    assert names.index("thin") < names.index("held")


def test_a_chain_is_left_alone():
    result = run_checked(nbp.zoo.teaching(), "reorder_pass")
    assert not result.changed and "no order was found" in refusals(result)


def test_shared_storage_is_respected():
    graph = breadth_first(4)
    passes = ["memory_optimize_pass", "reorder_pass"]
    assert_runs_right(graph, nbp.zoo.sample_inputs(graph), passes=passes)


def test_opaque_ops_keep_their_order():
    graph = breadth_first(3)
    sends = [add_opaque(graph, name).name for name in ("wide2", "wide0", "wide1")]
    nodes = nbp.DfgPassManager(["reorder_pass"]).run(graph).graph.nodes
    assert [node.name for node in nodes if node.name in sends] == sends
