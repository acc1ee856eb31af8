import numpy as np
import pytest

import nbpasses as nbp
from tests.memory.plans import kernels_of
from tests.support.checks import assert_runs_right, labels, random_array, run_checked


def decomposed(shape, write):
    b = nbp.GraphBuilder()
    return labels(run_checked(b.build(y=write(b, b.input("x", shape))), "decompose_pass").graph)


@pytest.mark.parametrize("shape", [(2, 7), (2, 7, 5), (1, 2, 4, 3)])
@pytest.mark.parametrize("size", [1, 4, 5])
def test_lrn(shape, size):
    assert "lrn" not in decomposed(shape, lambda b, x: b.lrn(x, size=size, alpha=2.0, bias=0.5))


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize(("left", "right"), [((4,), (4,)), ((4,), (3, 4, 4)), ((3, 4, 4), (4,))])
def test_a_product_with_a_vector(left, right, flipped):
    flips = {"transpose_x": flipped, "transpose_y": flipped}
    ops = decomposed(left, lambda b, x: b.matmul(x, random_array(*right, seed=1), **flips))
    assert ops[-2:] == ["matmul", "reshape"]


@pytest.mark.parametrize("taps", [3, 8, 21, 24])
@pytest.mark.parametrize(("padding", "extra"), [((0, 0, 0, 0), 0), ((9, 0, 2, 0), 7)])
def test_a_thin_signal_is_made_by_a_plain_convolution(taps, padding, extra):
    def write(b, x):
        geometry = {"stride": (8, 1), "padding": padding, "output_padding": (extra, 0)}
        return b.conv2d_transpose(x, random_array(5, 2, taps, 1), random_array(2), **geometry)

    assert ("conv2d_transpose" in decomposed((2, 5, 6, 1), write)) == bool(taps % 8)


@pytest.mark.parametrize("op", ["tril", "triu"])
@pytest.mark.parametrize("diagonal", [0, -2, 3, 2**40, -(2**40)])
def test_a_triangle_is_a_choice(op, diagonal):
    assert decomposed((2, 5, 7), lambda b, x: b.op(op, x, diagonal=diagonal))[-1] == "where"


def test_one_hot_is_a_comparison():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.one_hot(b.input("x", (2, 3), "int64"), depth=5))
    feeds = {"x": np.array([[0, 4, 5], [-1, 2**32 + 1, -6]])}
    assert labels(run_checked(graph, "decompose_pass", feeds=feeds).graph)[-1] == "equal"


@pytest.mark.parametrize(("exclusive", "reverse"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("axis", [0, -1])
def test_every_running_sum_is_a_plain_one(axis, exclusive, reverse):
    options = {"axis": axis, "exclusive": exclusive, "reverse": reverse}
    assert decomposed((2, 3, 7), lambda b, x: b.cumsum(x, **options))[0] == "slice"


@pytest.mark.parametrize("pads", [(0, 200, 0, 3), (0, 0, 0, 19_999), (0, 19_999, 0, 0)])
def test_a_long_signal_is_reflected_by_copies(pads):
    assert decomposed((2, 20_000), lambda b, x: b.pad(x, pads=pads, mode="reflect"))[-1] == "concat"


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"), [((2, 2), (2, 2), (1, 1)), ((3, 2), (2, 1), (1, 2))]
)
def test_kernels_find_the_first_maximum_of_each_window(kernel, stride, dilation):
    b, x = nbp.GraphBuilder(), random_array(2, 16, 9, 12).round()
    x[0, 0, :4], x[1, 1, 1, 1] = -np.inf, np.nan
    window = {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": (0,) * 4}
    graph = b.build(y=b.pool_nd(b.input("x", x.shape), mode="argmax", **window))
    model = assert_runs_right(graph, {"x": x}, 0)
    assert "reference" not in kernels_of(model.plan)
    assert model.run({"x": x})["y"].min() == 0  # Also where there is a NaN.


def test_empty_parts_leave_nothing_to_numpy():
    b = nbp.GraphBuilder()
    x, rest = b.split(b.input("x", (3, 8)), sections=(8, 0), axis=1)
    graph = b.build(y=b.concat([b.input("past", (3, 0)), b.tanh(x), rest], axis=1))
    feeds = {"x": random_array(3, 8), "past": random_array(3, 0)}
    assert "reference" not in kernels_of(assert_runs_right(graph, feeds).plan)


@pytest.mark.parametrize("op", ["sum", "max", "min", "cumsum", "argmax"])
def test_a_mask_is_counted_by_a_kernel(op):
    b = nbp.GraphBuilder()
    mask = b.cast(b.input("x", (40, 3)) > 0, dtype="int32")
    y = b.op(op, mask, **({"axis": 1} if op in ("cumsum", "argmax") else {"axes": (1,)}))
    model = assert_runs_right(b.build(y=y), {"x": random_array(40, 3)}, 0)
    assert "reference" not in kernels_of(model.plan)


def test_a_long_frame_is_padded_first():
    weight = random_array(3, 1, 200, 1)
    ops = decomposed((1, 1, 300, 1), lambda b, x: b.conv2d(x, weight, auto_pad="same_lower"))
    assert ops == ["pad", "conv2d"]


@pytest.mark.parametrize(
    "write",
    [
        lambda b, x: b.lrn(x, size=3, bias=0.0),
        lambda b, x: b.matmul(x, random_array(1, 4)),
        lambda b, x: b.conv2d(x, random_array(3, 5, 3, 1), padding=1),
        lambda b, x: b.conv2d_transpose(x, random_array(5, 16, 8, 1), stride=(4, 1)),
    ],
)
def test_other_ops_stay(write):
    assert len(decomposed((2, 5, 6, 1), write)) == 1
