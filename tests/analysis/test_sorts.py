import pytest

import nbpasses as nbp
from nbpasses.analysis import sort_nodes
from tests.support.cases import numbered_case
from tests.support.opaque import add_opaque


def order(graph, kind):
    return "".join(node.name[0] for node in sort_nodes(graph, kind))


def two_branches():
    b = nbp.GraphBuilder()
    x = b.input("x", (4,))
    left, right = b.relu(x, name="a"), b.tanh(x, name="b")
    return b.build(b.add(b.abs(left, name="c"), b.abs(right, name="d"), name="e"))


def test_ts_keeps_program_order_and_tdfs_follows_a_branch_and_joins_once():
    assert order(two_branches(), "TS") == "abcde"
    assert order(two_branches(), "TDFS") == "acbde"


def test_ts_repairs_a_node_that_stands_too_early():
    graph = two_branches()
    graph.move(graph.nodes[-1], graph.nodes[0])
    assert order(graph, "TS") == "abcde"


def test_a_writer_waits_for_the_readers_of_what_it_overwrites():
    b = nbp.GraphBuilder()
    x = b.input("x", (4,))
    t = b.relu(x, name="t")
    u = b.add(t, b.abs(x, name="a"), name="u")
    graph = b.build(b.add(u, b.tanh(t, name="w"), name="y"))
    assert order(graph, "TDFS") == "twauy"
    graph.nodes[3].output.storage = "t"
    assert order(graph, "TDFS") == "tauwy"


def test_opaque_nodes_keep_their_order():
    graph = two_branches()
    first, second = add_opaque(graph, "d"), add_opaque(graph, "a")
    nodes = sort_nodes(graph, "TDFS")
    assert nodes.index(first) < nodes.index(second)


def test_a_cycle_and_an_unknown_sort_are_refused():
    graph = two_branches()
    with pytest.raises(nbp.InputError, match="TS, TDFS"):
        sort_nodes(graph, "BFS")
    graph.set_inputs(graph.nodes[0], graph.nodes[2].outputs)
    with pytest.raises(nbp.GraphError, match="cycle"):
        sort_nodes(graph)


def test_sorting_keeps_any_sharing_safe():
    storage = ["view_pass", "mkldnn_placement_pass", "mkldnn_inplace_pass", "memory_optimize_pass"]
    moved = 0
    for number in range(100):
        graph = nbp.DfgPassManager(storage).run(numbered_case(number).graph()[0]).graph
        for block in graph.walk():
            nodes = sort_nodes(block, "TDFS")
            moved += nodes != block.nodes
            block.reorder(nodes)
        nbp.verify(graph)
    assert moved > 10
