"""Op order."""

import nbpasses as nbp
from tests.support.checks import assert_runs_right, least_arena, random_array, refusals, run_checked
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


def order_of(graph):
    return [node.name for node in run_checked(graph, "reorder_pass").graph.nodes]


def test_what_can_stream_comes_after_what_is_needed_whole():
    b = nbp.GraphBuilder()
    x = b.tanh(b.input("x", (1, 64, 8)))
    shares = b.softmax(b.matmul(x, random_array(8, 64), name="scores"))
    graph = b.build(y=shares @ b.matmul(x, random_array(8, 8), name="values") + x)
    names = order_of(graph)
    assert names.index("values") < names.index("scores")
    feeds = nbp.zoo.sample_inputs(graph)
    others = [name for name in nbp.passes.DEFAULT_PIPELINE if not name.startswith("re")]
    assert 2 * least_arena(graph, feeds) < 64 * 64 * 4 < least_arena(graph, feeds, passes=others)


def test_a_narrowing_op_does_not_keep_its_input_through_a_long_branch():
    b = nbp.GraphBuilder()
    wide = b.tanh(b.input("x", (64, 32)))
    deep = b.tanh(
        b.matmul(wide, random_array(32, 16)) + b.matmul(wide, random_array(32, 16, seed=1))
    )
    for _ in range(20):
        deep = b.softmax(deep, name="softmax")
    names = order_of(b.build(y=deep + b.matmul(wide, random_array(32, 16, seed=2), name="lateral")))
    assert names.index("lateral") < names.index("softmax")


def test_a_pool_goes_before_the_branches_that_wait_for_it():
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", (1, 3, 48, 16)), random_array(64, 3, 1, 1))
    kernel = random_array(8, 64, 3, 3) / 24
    branches = [b.conv2d(x, kernel, padding=gap, dilation=gap, name="near") for gap in (12, 24)]
    gate = b.conv2d(b.adaptive_pool2d(x), random_array(16, 64, 1, 1), name="gate")
    names = order_of(b.build(y=b.concat(*branches, axis=1) * gate))
    assert names.index("gate") < names.index("near")
