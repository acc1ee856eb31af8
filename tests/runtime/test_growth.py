"""The footprint against an open dimension. `compile` itself says what fits."""

import numpy as np
import pytest

import nbpasses as nbp


def page(axes=("batch", 3, "height", "width")):
    """It takes only multiples of 8."""
    b = nbp.GraphBuilder("page")
    x = b.input("x", axes)
    return b.build(
        y=x + b.interpolate(b.conv2d(x, np.ones((3, 3, 1, 1), np.float32), stride=8), scale=8.0)
    )


def cached():
    """One step of a decoder, with a mask over its cache and its new tokens."""
    b = nbp.GraphBuilder("cached")
    new = b.gather(np.ones((9, 16), np.float32), b.input("ids", ("batch", "tokens"), "int64"))
    mask = b.input("mask", ("batch", "past + tokens", 1))
    rows = b.concat(b.input("cache", ("batch", "past", 16)), new, axis=1)
    return b.build(y=b.mean(rows * mask, axes=(1,)), present=rows)


def fits(graph, reading, budget):
    try:
        nbp.compile(graph, up_to=reading.shapes, total_budget=budget, threads=1)
    except nbp.BudgetError:
        return False
    return True


@pytest.mark.parametrize(
    ("graph", "along", "budget"),
    [
        (page(), ("height", "width"), "3MiB"),
        (page(), ("height", "width"), "200KiB"),
        (page((None, 3, None, None)), ("x[2]", "x[3]"), "1MiB"),
        (nbp.zoo.teaching("side"), ("side",), "1MiB"),
        (cached(), ("past",), "1MiB"),
    ],
)
def test_the_largest_fits_and_the_next_size_does_not(graph, along, budget):
    found = nbp.growth(graph, total_budget=budget, threads=1)
    missed = found.readings[found.readings.index(found.largest) + 1]
    assert found.along == along and len(found.readings) <= 16
    assert fits(graph, found.largest, budget) and not fits(graph, missed, budget)
    assert missed.sizes[0] - found.largest.sizes[0] <= max(8, missed.sizes[0] / 64)
    assert f"{found.largest.label} fits" in repr(found) and f"{missed.label} does not" in repr(
        found
    )


def test_sides_keep_their_proportions_and_their_stride():
    found = nbp.growth(page(), None, "2MiB", shapes={"x": (2, 3, 80, 40)}, threads=1)
    assert found.fixed == {"batch": 2}
    for reading in found.readings:
        height, width = reading.sizes
        assert reading.shapes == {"x": (2, 3, height, width)}
        assert height % 8 == width % 8 == 0 and abs(height - 2 * width) <= 8


def test_with_no_budget_the_readings_are_the_default_plans():
    graph = page(("n", 3, "side", "side"))
    found = nbp.growth(nbp.with_shapes(graph, {"side": 16, "n": 2}), "n", threads=1)
    assert found.fixed == {"side": 16} and found.readings[-1].sizes == (16,)
    for reading in found.readings:
        model = nbp.compile(graph, up_to=reading.shapes, threads=1)
        assert reading.parts == model.footprint.parts


def test_the_answer_names_what_ends_it():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, "tokens"))
    table = b.slice(
        b.weight(np.ones((1, 300), np.float32)), starts=[0], ends=b.shape(x)[1:], axes=[1]
    )
    assert "up to 300 fits 1.00 MiB; the model does not take 301" in repr(
        nbp.growth(b.build(y=x + table), None, "1MiB")
    )
    assert "up to 500 fits 1.00 MiB; no larger" in repr(
        nbp.growth(cached(), None, "1MiB", limit=500)
    )
    nothing = nbp.growth(page(), None, "1KiB")
    assert nothing.largest is None and "fits 1.00 KiB: 8 × 8 needs" in repr(nothing)
    assert "over" in nothing._repr_html_()


@pytest.mark.parametrize(
    ("graph", "arguments", "message"),
    [
        (page((1, 3, 8, 8)), {}, "no open dimension"),
        ("model.onnx", {}, "expected a Graph"),
        (page(), {"along": "depth"}, "one or more of `batch`, `height`, `width`"),
        (page(), {"along": ["height", "height"]}, "one or more of"),
        (page(), {"along": 2}, "one or more of"),
        (cached(), {"along": "past + tokens"}, "one or more of"),
        (page(), {"total_budget": "lots"}, "not a size"),
        (page(), {"total_budget": 0}, "above 0"),
        (page(), {"limit": 4}, "smallest size that works, 8"),
        (page(), {"shapes": {"x": (1, 3, 20, 20)}}, "Sizes that work"),
    ],
)
def test_bad_arguments(graph, arguments, message):
    with pytest.raises(nbp.Error, match=message):
        nbp.growth(graph, **arguments)


def test_a_dimension_that_is_a_sum_follows_its_terms():
    def mask(graph):
        return graph.inputs[1].shape

    graph = nbp.with_shapes(cached(), nbp.zoo.sample_shapes(cached()))
    assert mask(graph) == (1, 129, 1)
    assert mask(nbp.with_shapes(graph, {"cache": (1, 7, 16), "tokens": 2})) == (1, 9, 1)
    assert mask(nbp.with_shapes(cached(), {"past": 3})) == ("batch", "past + tokens", 1)
    shared = nbp.with_shapes(graph, {"past": 5, "past + tokens": 1})
    assert mask(shared) == mask(nbp.with_shapes(shared, {"batch": 1})) == (1, 1, 1)


def test_a_state_with_no_labels_has_the_batch_of_the_input():
    b = nbp.GraphBuilder()
    x, old = b.input("x", (None, None)), b.input("state", (2, None, 1))
    graph = b.build(stateN=old + b.mean(x, axes=(1,), keepdims=True))
    found = nbp.growth(graph, "x[0]", carry={"stateN": "state"}, threads=1)
    assert [each.shapes["state"] for each in found.readings[:2]] == [(2, 1, 1), (2, 2, 1)]
