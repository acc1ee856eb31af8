"""No kernel reads or writes outside the arena, an input, an output or a weight."""

from unittest.mock import patch

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.program.binder import Binder
from tests.guard_pages import check_guarded
from tests.runtime import test_batch_parallel, test_integers
from tests.runtime.kernel_cases import CASES, plan_of, prepared
from tests.support.cases import check_bands, check_execution, numbered_case
from tests.support.checks import assert_close, assert_runs_right, random_array
from tests.support.random_graphs import FAMILIES


def run_kernel_case(name, band, threads):
    _, feeds, expected = prepared(name)
    assert_close(nbp.Model.from_plan(plan_of(name, band, threads)).run(feeds), expected, 2e-5)


def test_each_kernel_stays_inside_its_arrays():
    check_guarded(run_kernel_case, [(name, *way) for name in CASES for way in ((0, 1), (5, 3))])


@pytest.mark.parametrize("check", [check_execution, check_bands])
def test_random_graphs_stay_inside_their_arrays(check, pytestconfig):
    numbers = range(pytestconfig.getoption("--cases") // 4)
    check_guarded(check, [(numbered_case(number, list(FAMILIES)),) for number in numbers])


def test_slices_that_run_abreast_stay_inside_their_arrays():
    check_guarded(test_batch_parallel.test_short_steps_are_not_shared, [(11, 2)])


def test_integer_convolutions_stay_inside_their_arrays():
    cases = [(*case, np.uint8, "each") for case in test_integers.CONVOLUTIONS]
    check_guarded(test_integers.test_a_convolution_is_exact, cases)
    groups = test_integers.NARROW_GROUPS
    check_guarded(test_integers.test_groups_narrower_than_a_vector_are_exact, groups)


def return_the_bytes_of_a_product(op, ending, batch):
    b = nbp.GraphBuilder()
    shape, filters = ((batch, 6), (6, 20)) if op == "matmul" else ((batch, 6, 1, 1), (20, 6, 1, 1))
    scale, zero = b.weight(np.float32(0.1)), b.weight(np.uint8(3))
    q = b.quantize(b.input("x", shape), scale, zero)
    weight = b.weight(test_integers.integers(np.int8, *filters))
    y = getattr(b, f"integer_{op}")(q, weight, zero, b.weight(np.int8(1)))
    if ending == "in a concat":
        q = b.concat([b.quantize(-b.input("z", shape), scale, zero), q], axis=0)
    elif ending == "reshaped":
        q = b.reshape(q, shape=(-1,))
    graph = b.build(y=y, q=q)
    assert_runs_right(graph, {value.name: random_array(*shape) for value in graph.inputs}, 0)


def test_bytes_that_are_returned_are_not_read_past():
    endings = ("as it is", "reshaped", "in a concat")
    cases = [(op, own, n) for op in ("matmul", "conv2d") for own in endings for n in (1, 64)]
    check_guarded(return_the_bytes_of_a_product, cases)


def stray(home, shift):
    """Run a plan whose kernel is pointed one element off."""
    b = nbp.GraphBuilder()
    graph = b.build(y=b.softmax(b.input("x", (4, 16)) + random_array(4, 16)) * 2)
    operand = Binder.operand

    def shifted(binder, tensor, *axes):
        own = operand(binder, tensor, *axes)
        return own._replace(offset=own.offset + shift * (tensor.buffer.memory_space == home))

    with patch.object(Binder, "operand", shifted):
        nbp.compile(graph, passes=[], threads=1).run({"x": random_array(4, 16)})


@pytest.mark.parametrize(
    ("home", "side"),
    [("arena", "after"), ("input", "before"), ("output", "after"), ("weight", "before")],
)
def test_the_guards_catch_a_stray_access(home, side):
    with pytest.raises(AssertionError, match=f"died with guard pages {side}"):
        check_guarded(stray, [(home, 4 if side == "after" else -4)], [side])
