"""A size that a graph cannot take is reported as that, with the nearest sizes that work."""

import numpy as np
import pytest

import nbpasses as nbp


def pyramid(stride):
    b = nbp.GraphBuilder()
    x = b.input("x", ("batch", 3, "height", "width"))
    coarse = b.pool2d(x, kernel=stride, stride=stride, ceil_mode=True)
    return b.build(y=b.concat([x, b.tile(coarse, repeats=(1, 1, stride, stride))], axis=1))


def positions(lookup):
    b = nbp.GraphBuilder()
    x, mask = b.input("x", ("batch", "tokens", 4)), b.input("mask", ("batch", "tokens", 1))
    table, count = b.weight(np.ones((514, 4), np.float32)), b.shape(x)[1:2]
    if lookup == "slice":
        rows = b.slice(table, starts=[0], ends=count)
    else:
        rows = b.gather(table, b.unsqueeze(b.arange(end=count), axes=[0]) + 2)
    return b.build(y=(x + rows) * mask)


def window():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 1, "height", "width"))
    return b.build(y=b.conv2d(x, np.ones((1, 1, 11, 1))))


def classifier():
    b = nbp.GraphBuilder()
    x = b.pool2d(b.input("x", (1, 1, "height", "width")), kernel=16, stride=16)
    return b.build(y=x.reshape(1, -1) @ np.ones((169, 2), np.float32))


def one_row():
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", (1, 1, "height", 8)), np.ones((1, 1, 32, 1)), stride=32)
    return b.build(y=b.squeeze(x, axes=[2]))


CASES = [
    (one_row(), {"x": (1, 1, 64, 8)}, "56 for `height`"),
    (pyramid(32), {"x": (1, 3, 1080, 1920)}, "1056 or 1088 for `height`"),
    (pyramid(14), {"x": (2, 3, 100, 30)}, "98 or 112 for `height`, and 28 or 42 for `width`"),
    (pyramid(32), {"x": (1, 3, 64, 10)}, "32 for `width`"),
    (pyramid(11), {"x": (1, 3, 44, 100)}, "99 or 110 for `width`"),
    (positions("slice"), {"x": (1, 600, 4), "mask": (1, 600, 1)}, "up to 514 for `tokens`"),
    (positions("gather"), {"x": (1, 513, 4), "mask": (1, 513, 1)}, "up to 512 for `tokens`"),
    (positions("slice"), {"x": (1, 60, 4), "mask": (1, 50, 1)}, "50 for `tokens` in all inputs"),
    (window(), {"x": (1, 1, 4, 9)}, "11 or more for `height`"),
    (classifier(), {"x": (1, 1, 208, 300)}, "208 for `width`"),
    (classifier(), {"x": (1, 1, 300, 250)}, "208 for `height` and `width`"),
]


@pytest.mark.parametrize(("graph", "shapes", "advice"), CASES, ids=[case[2] for case in CASES])
def test_the_nearest_sizes(graph, shapes, advice):
    with pytest.raises(nbp.ShapeError) as refusal:
        nbp.with_shapes(graph, shapes)
    summary, cause = str(refusal.value).splitlines()
    assert f"cannot take the size x{list(shapes['x'])}" in summary
    assert summary.endswith(f"Sizes that work: {advice}.")
    assert cause == f"The cause: {refusal.value.__cause__}"


def test_a_run_says_so_too_and_the_model_stays_usable():
    graph = pyramid(8)
    model = nbp.compile(graph, threads=1)
    for run in (model.run, lambda feeds: nbp.interpret(graph, feeds)):
        with pytest.raises(nbp.ShapeError, match="16 or 24 for `width`"):
            run({"x": np.ones((1, 3, 8, 20))})
        np.testing.assert_array_equal(run({"x": np.ones((1, 3, 8, 24))})["y"], 1)


def test_no_size_is_suggested_where_none_works():
    b = nbp.GraphBuilder()
    x = b.input("x", ("n",))
    graph = b.build(y=b.concat([x, np.ones(2)]) + b.concat([x, np.ones(3)]))
    with pytest.raises(nbp.ShapeError, match="No size near that was found"):
        nbp.with_shapes(graph, {"n": 5})
