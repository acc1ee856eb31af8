import random

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.analysis import Variable, variable_bytes
from nbpasses.analysis.liveness import BORROWED
from nbpasses.ops import emit
from nbpasses.passes.storage.reuse_clusters import clusters
from tests.support.checks import random_array, refusals, run_checked, storages
from tests.support.opaque import add_opaque

POOL = "memory_optimize_pass"


def chain(**widths):
    """A matmul to each width in turn, and then the output."""
    b = nbp.GraphBuilder()
    value = b.input("x", (1, 4))
    for name, width in widths.items():
        value = b.matmul(value, random_array(value.shape[1], width) / 4, name=name)
    return b.build(y=b.tanh(value))


def shared(graph, **options):
    return storages(run_checked(graph, (POOL, options)).graph)


def test_an_op_never_takes_its_own_input_and_the_output_takes_nothing():
    assert shared(chain(a=4, b=4, c=4, d=4, e=4)) == {"c": "a", "d": "b", "e": "a"}


def test_the_two_fit_rules():
    graph = chain(a=6, b=8, c=9, d=5, e=8)
    assert shared(graph) == {"d": "a", "e": "b"}
    assert shared(graph, fit="equal") == {"e": "b"}


def test_the_pool_can_be_replayed():
    result = run_checked(chain(a=8, b=6, c=9, d=5), POOL)
    trace = result.graph.attrs["reuse_pool"]
    states = ["".join(entry.name for entry in trace.after(op)) for op in range(len(trace))]
    assert states == ["", "a", "ba", "ac", "bac"]
    assert trace.after("c") == trace.after(2) and trace.events[3].taken[0][1][:2] == ("b", 24)
    assert "no dead variable fits `c` (36 B)" in refusals(result)
    with pytest.raises(nbp.InputError):
        trace.after("nothing")


def test_a_fit_agrees_on_dtype_and_on_an_unknown_first_dimension():
    b = nbp.GraphBuilder()
    fixed = b.sum(b.relu(b.input("x", (9, 4)), name="a"), axes=0, name="total")
    whole = b.cast(b.input("z", (2,)), dtype="int32", name="whole")
    batched = b.relu(b.input("n", (None, 4)), name="batched")
    graph = b.build(y=batched + fixed, z=b.abs(whole))
    assert storages(nbp.DfgPassManager([POOL]).run(graph).graph) == {}


def test_skipped_and_small_variables_neither_give_nor_take():
    graph = chain(a=4, b=4, c=4, d=4)
    assert shared(graph, skip=["a"]) == {"d": "b"}
    assert shared(graph, skip="c") == {"d": "a"}
    assert shared(graph, min_elements=4096) == {}
    with pytest.raises(nbp.PassError, match="no such value"):
        shared(graph, skip=["q"])
    add_opaque(graph, "a", before=graph.nodes[1])
    assert storages(nbp.DfgPassManager([POOL]).run(graph).graph) == {"d": "b"}


def with_loop():
    b = nbp.GraphBuilder()
    start = b.tanh(b.tanh(b.input("x", (4,)), name="a"), name="start")

    def body(turn, value):
        for name in "pqr":
            value = b.tanh(value, name=name)
        return turn + 1, b.relu(value)

    _, end = b.while_loop(lambda turn, _: turn < 3, body, (np.int64(0), start))
    return b.build(y=b.abs(b.tanh(end, name="after")))


def body_of(graph):
    return next(node.regions[0] for node in graph.nodes if node.regions)


def test_a_sub_block_takes_from_the_outer_pool_and_gives_back():
    graph = run_checked(with_loop(), POOL).graph
    assert storages(graph) == {"after": "a"}
    assert storages(body_of(graph)) == {"p": "a", "r": "a"}
    assert body_of(graph).attrs[BORROWED] == {"a"}
    alone = run_checked(with_loop(), (POOL, {"sub_blocks": False})).graph
    assert storages(body_of(alone)) == {}
    assert variable_bytes(alone) - variable_bytes(graph) == 32


def test_a_loan_ends_when_a_later_pass_needs_the_variable():
    def read_a_last(graph):
        if "y" in graph.outputs:
            operands = [graph.outputs["y"], graph.nodes[0].output]
            graph.set_output("y", emit(graph, "add", operands).output)

    body = body_of(nbp.DfgPassManager([POOL, read_a_last]).run(with_loop()).graph)
    assert not body.attrs[BORROWED] and "a" not in storages(body).values()


def test_clusters_open_with_the_largest_variable():
    assert shared(chain(a=4, b=6, c=8, d=5), strategy="cluster") == {"a": "c", "d": "b"}


@pytest.mark.parametrize("seed", range(20))
def test_clusters_agree_with_the_plain_definition(seed):
    chooser, variables, expected = random.Random(seed), [], []
    for name in range(40):
        first = chooser.randrange(30)
        variables.append(
            Variable(name, [], chooser.randrange(5), first, first + chooser.randrange(9))
        )
    for new in sorted(variables, key=lambda variable: -variable.nbytes):
        for cluster in expected:
            if all(old.last < new.first or new.last < old.first for old in cluster):
                cluster.append(new)
                break
        else:
            expected.append([new])
    assert list(clusters(variables)) == expected
