"""Placement, working in place, and views."""

import pytest

import nbpasses as nbp
from tests.support.checks import random_array, refusals, run_checked, storages

PLACE, IN_PLACE, VIEWS = "mkldnn_placement_pass", "mkldnn_inplace_pass", "view_pass"


def paddle_program(branched=False):
    b = nbp.GraphBuilder()
    a, i = b.input("a", (1, 2, 4, 4)), b.input("i", (1, 2, 4, 4))
    g = b.relu(b.conv2d(a, random_array(2, 2, 1, 1), random_array(2), name="f"), name="g")
    k = b.relu(b.add(b.softmax(g, name="h"), i, name="j"), name="k")
    n = b.leaky_relu(b.relu(b.tanh(k, name="l"), name="m"), name="n")
    last = b.gelu(n, name="m_again")
    graph = b.build(last, *([b.softmax(g, name="z")] if branched else []))
    graph.nodes[8].output.storage = "m"  # The program writes `m` twice.
    return graph


@pytest.mark.parametrize(
    ("op", "branched", "shared"),
    [
        ("softmax", False, {"h": "g"}),
        ("softmax", True, {}),
        ("add", False, {"j": "h"}),
        ("tanh", False, {"l": "k"}),
        # Paddle gives 0, as gelu would then read and write `m`. An element-wise op can do that.
        ("leaky_relu", False, {"n": "m"}),
    ],
)
def test_paddles_known_answers(op, branched, shared):
    result = run_checked(paddle_program(branched), (PLACE, {"op_types": op}), IN_PLACE)
    assert storages(result.graph) == shared | {"m_again": "m"}
    assert result.statistics["in_place"] == len(shared)


def test_a_chain_carries_the_name_on():
    shared = storages(run_checked(paddle_program(), PLACE, IN_PLACE).graph)
    assert {shared[name] for name in "ghjklmn"} == {"f"}


def test_nothing_works_in_place_until_it_is_placed():
    result = run_checked(nbp.zoo.teaching(), IN_PLACE)
    assert not result.changed and f"`{PLACE}` must place it first" in refusals(result)
    with pytest.raises(nbp.PassError, match="`rleu` is not an op"):
        run_checked(nbp.zoo.teaching(), (PLACE, {"op_types": ["rleu"]}))


def builder():
    b = nbp.GraphBuilder()
    x = b.input("x", (4, 4))
    return b, x, b.tanh(x, name="a")


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda b, x, a: b.add(b.relu(a, name="r"), a, name="sum"), "`a` is read later by `sum`"),
        (lambda b, x, a: b.relu(x, name="r"), "`x` is an input of the graph"),
        (lambda b, x, a: b.relu(b.flatten(x), name="r"), "`x` is an input of the graph"),
        (lambda b, x, a: b.relu(b.weight(random_array(4), "w"), name="r"), "`w` is a weight"),
        (lambda b, x, a: b.cast(a, dtype="int32", name="r"), "float32 and the result int32"),
        (lambda b, x, a: b.add(b.sum(a, axes=0), x, name="r"), "broadcast from [4] to [4, 4]"),
        (lambda b, x, a: b.add(a, b.transpose(a, perm=(1, 0)), name="r"), "two views"),
        (lambda b, x, a: b.relu(b.expand(a, shape=(2, 4, 4)), name="r"), "repeats elements"),
    ],
)
def test_refusals_say_why(write, reason):
    b, x, a = builder()
    result = run_checked(b.build(y=b.abs(write(b, x, a))), VIEWS, PLACE, IN_PLACE)
    (note,) = (note for note in result[IN_PLACE].record.notes if note.node == "r")
    assert not note.done and reason in note.text


def test_an_operand_whose_other_readers_have_run_is_overwritten():
    b, _, a = builder()
    graph = b.build(y=b.matmul(b.softmax(a, name="s"), b.relu(a, name="r")))
    assert storages(run_checked(graph, PLACE, IN_PLACE).graph) == {"r": "a"}


def test_a_fused_residual_is_summed_in_place_unless_the_kernel_also_reads_it():
    b, x, a = builder()
    first = b.add(b.matmul(x, random_array(4, 4)), a, name="first")
    graph = b.build(y=b.softmax(b.add(b.matmul(first, x), first, name="second")))
    result = run_checked(graph, "fuse_elementwise_pass", PLACE, IN_PLACE)
    assert storages(result.graph) == {"first": "a"} and "other positions" in refusals(result)


def test_control_flow_turns_nothing_off():
    b, x, a = builder()
    y = b.cond(
        b.input("c", (), bool), lambda: b.abs(b.relu(b.exp(a, name="e"), name="r")), lambda: x
    )
    graph = run_checked(b.build(y=b.abs(b.relu(y, name="after"))), PLACE, IN_PLACE).graph
    assert storages(graph) == {"after": y.name}
    assert storages(graph.nodes[1].regions[0]) == {"r": "e"}


def test_views_take_their_bases_storage_but_outputs_do_not():
    b, _, a = builder()
    left, right = b.split(b.transpose(a, perm=(1, 0), name="t"), parts=2, name="s")
    graph = b.build(y=b.flatten(b.add(left, right, name="sum")))
    assert storages(run_checked(graph, VIEWS).graph) == {"t": "a", "s.0": "a", "s.1": "a"}


def test_a_view_ends_an_earlier_overwrite_of_its_base():
    b, _, a = builder()
    view = b.transpose(a, perm=(1, 0), name="view")
    result = run_checked(b.build(y=b.matmul(b.relu(a, name="r"), view)), PLACE, IN_PLACE, VIEWS)
    assert (storages(result[1].after), storages(result.graph)) == ({"r": "a"}, {"view": "a"})
