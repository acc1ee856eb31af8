"""No turn of a loop does work in proportion to the number of turns."""

import itertools

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ir import ArrayWeight
from nbpasses.ops.assembly import gather
from nbpasses.ops.updates import append


def test_appending_copies_each_item_a_bounded_number_of_times():
    stacks = list(itertools.accumulate(np.arange(1000)[:, None], append, initial=np.zeros(0, int)))
    moved = sum(len(old) for old, new in itertools.pairwise(stacks) if old.base is not new.base)
    assert moved < 2000
    for count, stack in enumerate(stacks):
        np.testing.assert_array_equal(stack.ravel(), np.arange(count))


def test_two_appends_to_one_stack_are_independent():
    one, two, three = np.arange(1, 4)[:, None]
    stack = append(append(np.zeros(0, int), one), one)
    first, second = append(stack, two), append(stack, three)
    assert (first.ravel().tolist(), second.ravel().tolist()) == ([1, 1, 2], [1, 1, 3])
    with pytest.raises(ValueError, match="follows some of shape"):
        append(append(np.zeros(0), np.ones(3)), np.ones(1))


def test_a_row_is_gathered_without_copying_a_strided_table():
    table = np.broadcast_to(np.arange(4), (2**50, 4))
    np.testing.assert_array_equal(gather(table, np.array(-1)), np.arange(4))


def test_a_loop_reads_each_weight_once():
    reads = []

    class Counted(ArrayWeight):
        def array(self):
            reads.append(self)
            return super().array()

    b = nbp.GraphBuilder()
    table = b.weight(Counted(np.arange(100, dtype=np.float32)))

    def body(turn, total):
        return turn + 1, b.cond(turn > 0, lambda: total + b.gather(table, turn), lambda: total)

    _, total = b.while_loop(lambda turn, _: turn < 100, body, (0, b.input("x", ())))
    assert nbp.interpret(b.build(y=total), {"x": 0.0})["y"] == 4950
    assert len(reads) == 1
