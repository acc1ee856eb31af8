"""Exports with open sizes serve all sizes within their limits, and refuse the others."""

import itertools

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.program.export.records import Status
from tests.export.tools import assert_same_bits, built, imported, output_of, run_example
from tests.support.checks import assert_close, random_array


@pytest.fixture(scope="module")
def skipping(tmp_path_factory):
    """It takes even sizes, and has no limit for its batch."""
    b = nbp.GraphBuilder()
    x = b.input("x", ("batch", 3, "height", "width"))
    half = b.relu(b.conv2d(x, random_array(8, 3, 3, 3), stride=2, padding=1))
    graph = b.build(y=b.concat(x, b.interpolate(half, scale=(2, 2)), axis=1))
    model = nbp.compile(graph, up_to={"height": 600, "width": 400}, threads=2)
    return model, model.export(tmp_path_factory.mktemp("sizes") / "net")


def test_each_size_gives_the_notebooks_bits(skipping):
    model, net = skipping[0], imported(skipping[1])
    for sizes in [(38, 20), (600, 400), (2, 2), (2, 400), (38, 20), (38, 22)]:
        feeds = {"x": random_array(1, 3, *sizes)}
        assert_same_bits(net.run(feeds), model.run(feeds))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 3, 602, 8), "axis 2 of the input `x` has size 602, and was exported for at most 600"),
        ((2, 3, 8, 8), "has size 2, and must have 1"),
        ((1, 3, 0, 8), "has size 0, and must have at least"),
        ((1, 3, 9, 8), r"cannot take these shapes together: x\[1, 3, 9, 8\]"),
    ],
)
def test_other_sizes_are_errors(skipping, shape, message):
    model, net, feeds = skipping[0], imported(skipping[1]), {"x": random_array(1, 3, 8, 8)}
    net.run(feeds)
    for _ in range(2):
        with pytest.raises(net.Error, match=message) as caught:
            net.run({"x": np.zeros(shape, np.float32)})
        assert caught.value.status == Status.BAD_SHAPE
    assert_same_bits(net.run(feeds), model.run(feeds))


def test_the_example_takes_a_shape_on_arm(skipping, tmp_path):
    folder, feeds = (
        skipping[0].export(tmp_path / "net", "aarch64-linux"),
        {"x": random_array(1, 3, 6, 34)},
    )
    expected = skipping[0].run(feeds)
    assert_close(run_example(built(folder, "aarch64-linux"), folder, feeds, expected), expected)


def test_private_memory_follows_the_sizes_in_use(tmp_path):
    b = nbp.GraphBuilder()
    wide = b.softmax(b.input("x", ("n", 1)) * random_array(256), axis=0)
    model = nbp.compile(b.build(y=wide @ random_array(256, 1)), passes=[], up_to={"n": 300_000})
    folder = model.export(tmp_path / "net")
    capped = ["prlimit", f"--data={32 * 2**20}", *built(folder)]
    feeds = {"x": random_array(100, 1)}
    assert_close(run_example(capped, folder, feeds, expected := model.run(feeds)), expected)
    with pytest.raises(AssertionError, match="there is no room for an arena"):
        output_of(*capped, env={"LD_LIBRARY_PATH": folder})


def test_sizes_that_need_plans_of_their_own_get_them(tmp_path):
    """The slice is shorter than it asks for until there are 5 rows."""
    b = nbp.GraphBuilder()
    x, z = b.input("x", ("n", 4)), b.input("z", ("m", 4))
    graph = b.build(y=b.concat(x[:5] * 2, z, axis=0), s=b.sum(x, axes=(0,)))
    net = imported(nbp.compile(graph, up_to={"n": 7, "m": 3}).export(tmp_path / "net"))
    for n, m in itertools.product(range(1, 8), range(4)):
        feeds = {"x": random_array(n, 4), "z": random_array(m, 4, seed=1)}
        assert_close(net.run(feeds), nbp.interpret(graph, feeds))


@pytest.mark.filterwarnings("ignore:no one plan serves")
def test_a_model_that_needs_a_plan_for_each_size(tmp_path):
    class Counting(nbp.Pass):
        def run(self, graph, record):
            list(range(graph.inputs[0].shape[0]))

    b = nbp.GraphBuilder()
    graph = b.build(y=b.input("x", ("n",)) + 1)
    net = imported(nbp.compile(graph, [Counting], up_to={"n": 6}).export(tmp_path / "net"))
    assert [net.run({"x": np.ones(n)})["y"].sum() for n in range(1, 7)] == [2, 4, 6, 8, 10, 12]
    with pytest.raises(nbp.UnsupportedError, match=r"none serves x\[996\]"):
        nbp.compile(graph, [Counting], up_to={"n": 1000}).export(tmp_path / "net")


@pytest.mark.parametrize("how", [{"scale": (1, 1.3)}, {"size": (2, 7), "mode": "linear"}])
def test_a_resize_by_a_fraction_gets_a_plan_for_each_size(tmp_path, how):
    """Inference holds for one size at a time, or the notebook makes tables for each."""
    b = nbp.GraphBuilder()
    graph = b.build(y=b.interpolate(b.input("x", ("batch", 1, 2, "n")), **how))
    net = imported(nbp.compile(graph, up_to={"n": 12}).export(tmp_path / "net"))
    for n in range(1, 13):
        feeds = {"x": random_array(1, 1, 2, n)}
        assert_close(net.run(feeds), nbp.interpret(graph, feeds))
    with pytest.raises(nbp.UnsupportedError, match="cannot be exported with open sizes"):
        nbp.compile(graph, up_to={"n": 1000}).export(tmp_path / "net")
