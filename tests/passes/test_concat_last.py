"""Concats are undone, or made after the ops that narrow them."""

import pytest

import nbpasses as nbp
from tests.support import windows
from tests.support.checks import assert_runs_right, labels, least_arena, random_array, run_checked
from tests.support.growth import Growth

ALWAYS = ("concat_last_pass", {"least_bytes": 0})


def built(ending):
    b = nbp.GraphBuilder()
    x, z = b.input("x", (2, 6, 8)), b.input("z", (2, 3, 8))
    return b.build(**ending(b, x, z, b.concat(x, z, axis=1)))


def test_a_split_at_the_seam_gives_the_operands_back():
    def ending(b, x, z, joined):
        first, second = b.split(joined, axis=1, sections=(6, 3))
        return {"y": b.tanh(first), "w": b.abs(second)}

    assert labels(run_checked(built(ending), ALWAYS).graph) == ["tanh", "abs"]


def test_each_part_is_narrowed_before_the_concat():
    graph = built(lambda b, x, z, joined: {"y": b.max(b.tanh(joined) @ random_array(8, 2))})
    assert labels(run_checked(graph, ALWAYS).graph) == [*["tanh", "matmul"] * 2, "concat", "max"]


def test_all_the_parts_of_a_value_are_joined_as_that_value():
    graph = built(lambda b, x, z, _: {"y": b.concat(z, x[:, :2], x[:, 2:], x[:, 2:], axis=1)})
    concat = run_checked(graph, "dead_code_pass", ALWAYS).graph.nodes[-1]
    assert [value.shape[1] for value in concat.inputs] == [3, 6, 4]


KEPT = {
    "a split elsewhere": lambda b, x, z, y: {"y": b.split(y, axis=1, sections=(4, 5))[0] + 1},
    "an op that mixes the parts": lambda b, x, z, y: {"y": b.softmax(y, axis=1)},
    "another reader": lambda b, x, z, y: {"y": y @ random_array(8, 2), "w": b.max(y)},
    "nothing narrower": lambda b, x, z, y: {"y": b.max(b.tanh(y))},
    "parts out of order": lambda b, x, z, y: {"y": b.concat(x[:, 2:], x[:, :2], axis=1), "w": y},
}


@pytest.mark.parametrize("name", KEPT)
def test_other_concats_stay(name):
    assert not run_checked(built(KEPT[name]), ALWAYS).changed


def test_a_detector_head_needs_no_joined_tensor():
    g = Growth(0, [])
    graph = g.b.build(y=windows.detector_head(g, g.input("x", g.array(1, 4, 64, 64))))
    without = [name for name in nbp.passes.DEFAULT_PIPELINE if name != ALWAYS[0]]
    least = least_arena(graph, g.feeds, threads=1)
    assert least < 0.7 * least_arena(graph, g.feeds, threads=1, passes=without)
    assert_runs_right(graph, g.feeds, threads=1, budget=least)
