"""A product is scaled in place of its operands."""

import pytest

import nbpasses as nbp
from tests.support.checks import assert_runs_right, random_array, run_checked

PASS = "scale_last_pass"


def unit(b, x, axis):
    return x / b.sqrt(b.sum(b.square(x), axes=(axis,), keepdim=True))


def normalised(b, x, axis):
    return unit(b, x @ random_array(x.shape[-1], x.shape[-1]), axis)


def largest_division(graph):
    return max(node.output.size for node in graph.nodes if node.op == "divide")


@pytest.mark.parametrize("transpose_x", [False, True])
@pytest.mark.parametrize("way", ["plain", "flag", "node"])
def test_norms_along_the_summed_axis_move_to_the_result(transpose_x, way):
    b = nbp.GraphBuilder()
    x = b.input("x", (2, 50, 5) if transpose_x else (2, 5, 50))
    y = b.input("y", (2, 50, 6) if way == "plain" else (2, 6, 50))
    x, y = normalised(b, x, 1 if transpose_x else 2), normalised(b, y, 1 if way == "plain" else 2)
    y = b.transpose(y, perm=(0, 2, 1)) if way == "node" else y
    graph = b.build(z=b.matmul(x, y, transpose_x=transpose_x, transpose_y=way == "flag"))
    assert largest_division(run_checked(graph, PASS).graph) == 2 * 5 * 6


@pytest.mark.parametrize(("axis", "columns", "kept"), [(1, 6, False), (2, 60, False), (2, 6, True)])
def test_it_stays_if_it_is_summed_over_or_saves_nothing(axis, columns, kept):
    b = nbp.GraphBuilder()
    x = normalised(b, b.input("x", (2, 5, 50)), axis)
    graph = b.build(z=x @ b.input("y", (2, 50, columns)), **({"kept": x} if kept else {}))
    assert not run_checked(graph, PASS).changed


def test_attention_across_channels_copies_no_map():
    b = nbp.GraphBuilder()
    tokens = b.input("x", (1, 900, 24)) @ random_array(24, 72)
    query, key, value = (
        b.transpose(b.reshape(part, shape=(1, 900, 2, 12)), perm=(0, 2, 3, 1))
        for part in b.split(tokens, axis=2, parts=3)
    )
    scores = b.matmul(unit(b, query, 3), unit(b, key, 3), transpose_y=True)
    mixed = b.transpose(b.softmax(scores * random_array(2, 1, 1)) @ value, perm=(0, 3, 1, 2))
    graph = b.build(y=b.reshape(mixed, shape=(1, 900, 24)) @ random_array(24, 24))
    model = assert_runs_right(graph, nbp.zoo.sample_inputs(graph), threads=1)
    large = [step.label for step in model.plan.steps if step.output.size >= 900]
    assert sorted(large) == ["matmul"] * 5 + ["square"] * 2
