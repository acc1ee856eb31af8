import pickle
from functools import cache, partial

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses import progress
from nbpasses.ir.narrow import NarrowWeight
from nbpasses.memory.planner import Planner
from nbpasses.quantization.measure import measure
from nbpasses.quantization.sample_models import model_for
from tests.memory.plans import kernels_of
from tests.support import decoders
from tests.support.pages import Page

WORDS, WIDTH = 300, 64


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@cache
def network():
    """`fragile` gives a large offset that is taken off again, which magnifies its rounding."""
    b = nbp.GraphBuilder("net")
    x = b.gather(normal(WORDS, WIDTH), b.input("ids", (1, "tokens"), "int64"), name="table")
    x = b.tanh(b.matmul(x, normal(WIDTH, WIDTH, seed=1) / 8, name="sturdy"))
    weight, offset = normal(WIDTH, WIDTH, seed=2) / 8, 60 * normal(WIDTH)
    shifted = b.matmul(b.relu(x) + b.relu(x + 9) + offset, weight, name="fragile")
    x = b.tanh(b.clip(shifted, min=-1e4) - (offset + 9) @ weight)
    return b.build(y=b.matmul(x, normal(128, WIDTH) / 8, transpose_y=True, name="head"))


def samples(count, seed=0, sizes=1):
    rng = np.random.default_rng(seed)
    return [{"ids": rng.integers(0, WORDS, (1, 24 + 8 * (i % sizes)))} for i in range(count)]


@cache
def fitted(tolerance):
    """Only one result has samples of several sizes, which take longer to plan for."""
    return nbp.quantize(
        network(), samples(12, sizes=1 + 2 * (tolerance < 0.01)), tolerance=tolerance
    )


def error_of(graph, original, feeds):
    model = nbp.compile(graph, threads=1)
    actual = np.concatenate([model.run(each)["y"].ravel() for each in feeds])
    wanted = np.concatenate([nbp.interpret(original, each)["y"].ravel() for each in feeds])
    return np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)


def layers(result):
    return {layer.name: layer for layer in result.layers}


@pytest.mark.parametrize("tolerance", [0.003, 0.05])
def test_the_error_is_within_the_tolerance_on_new_inputs(tolerance):
    result = fitted(tolerance)
    error = error_of(result.graph, network(), samples(6, seed=1))
    assert tolerance / 10 < error < tolerance
    assert result.error == pytest.approx(error, rel=0.25)
    assert not any(isinstance(value.weight, NarrowWeight) for value in network().weights)


def test_a_wider_tolerance_buys_more_and_the_fragile_layer_is_spared():
    tight, loose = fitted(0.003), fitted(0.05)
    assert loose.weights_bytes < tight.weights_bytes < tight.original_weights_bytes
    assert loose.chosen.relative_time < tight.chosen.relative_time
    fragile, sturdy = layers(loose)["fragile"], layers(loose)["sturdy"]
    assert fragile.sensitivity > 10 * sturdy.sensitivity
    assert sturdy.format.startswith("int8") and not fragile.format.startswith("int8")
    assert "would move the outputs by" in fragile.reason


def test_the_result_is_reproducible_from_a_loader_that_reuses_its_buffer():
    def loader(ids):
        for sample in samples(12):
            ids[:] = sample["ids"]
            yield {"ids": ids}

    result = nbp.quantize(network(), loader(np.empty((1, 24), np.int64)), tolerance=0.05)
    assert result.layers == fitted(0.05).layers


@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min])
def test_a_masked_output_does_not_hide_the_error_of_the_others(masked):
    actual, expected = ({"y": np.array([first, masked], np.float32)} for first in (5, 4))
    assert measure([actual], [expected], None).error == 0.25


def test_a_fitted_sample_raises_the_bound_and_never_lowers_it():
    def measured(*errors):
        actual = [{"y": np.array([1 + error])} for error in errors]
        return measure(actual, [{"y": np.ones(1)}] * len(errors), None, held_out=2)

    alone = measured(0.01, 0.01)
    assert measured(0.01, 0.01, 0.009, 0.009) == alone
    error, bound = measured(0.01, 0.01, 0.009, 0.2)
    assert error == alone.error and bound > 0.1


def test_a_graph_may_have_been_through_every_pass():
    halved = nbp.quantize(nbp.with_shapes(network(), {"tokens": 24}), weights="float16").graph
    result = nbp.quantize(nbp.DfgPassManager().run(halved).graph, samples(12), tolerance=0.05)
    assert result.weights_bytes < 0.7 * result.original_weights_bytes
    assert error_of(result.graph, network(), samples(4, seed=1)) < 0.05


def test_samples_of_several_sizes_share_one_plan(monkeypatch):
    model, feeds = model_for(network(), samples(3, sizes=3)), samples(3, sizes=3)
    monkeypatch.setattr(Planner, "choose", None)
    assert [model.run(each)["y"].shape[1] for each in feeds] == [24, 32, 40]


def test_the_graph_pickles_and_saves(tmp_path):
    graph, (feeds,) = fitted(0.05).graph, samples(1, seed=2)
    expected = nbp.compile(graph, threads=1).run(feeds)["y"]
    for twin in (pickle.loads(pickle.dumps(graph)), nbp.load(nbp.save(graph, tmp_path / "q.onnx"))):
        np.testing.assert_allclose(
            nbp.compile(twin, threads=1).run(feeds)["y"], expected, atol=1e-5
        )


def test_the_display_has_the_trade_and_the_reasons():
    page = Page(fitted(0.05)._repr_html_())
    time, footprint, drawing = ("".join(image.itertext()) for image in page.images)
    assert "estimated time" in time and "footprint" in footprint and "tolerance" in time
    assert f"int8 · {layers(fitted(0.05))['sturdy'].sensitivity:.2g}" in drawing
    assert layers(fitted(0.05))["fragile"].reason in page.text


def test_the_users_own_error_decides():
    def largest(actual, expected):
        expected["y"] -= actual["y"]  # Later trials must still get the original.
        return np.abs(expected["y"]).max()

    result = nbp.quantize(network(), samples(12), tolerance=0.02, error=largest)
    model = nbp.compile(result.graph, threads=1)
    errors = [largest(model.run(each), nbp.interpret(network(), each)) for each in samples(4, 1)]
    assert 0.002 < np.mean(errors) < 0.02 and not result.estimates


def test_an_error_that_never_shows_leads_to_the_narrowest():
    result = nbp.quantize(network(), samples(2), tolerance=0, error=lambda actual, expected: 0)
    assert result.weights_bytes < 0.2 * result.original_weights_bytes


def test_it_says_so_when_nothing_can_be_narrowed():
    for options in ({"tolerance": 1e-7}, {"error": lambda actual, expected: 1.0}):
        with pytest.warns(UserWarning, match="nothing can be narrowed: .*tolerance"):
            result = nbp.quantize(network(), samples(2), **options)
        assert result.error == 0 and "nothing can be narrowed" in result._repr_html_()
        assert result.graph.op_counts() == network().op_counts()
    b = nbp.GraphBuilder()
    with pytest.warns(UserWarning, match="no layers"):
        nbp.quantize(b.build(y=b.exp(b.input("x", (3,)))), [{"x": normal(3)}] * 2)


def test_convolutions_with_uneven_channels_are_equalised_and_fitted():
    b, sizes = nbp.GraphBuilder(), np.geomspace(1, 300, 32, dtype=np.float32)[:, None, None]
    x = b.input("x", (1, 32, "height", 12))
    weight = normal(32, 32, 3, 3) / sizes
    x = b.conv2d(x, weight, padding=(1, 0, 1, 2), stride=(2, 1), dilation=(1, 2), name="dense")
    graph = b.build(y=b.conv2d(b.relu(x), normal(32, 1, 3, 3), groups=32, name="depthwise"))
    feeds = [{"x": normal(1, 32, 21, 12, seed=seed) * sizes} for seed in range(6)]
    result = nbp.quantize(graph, feeds[:4], tolerance=0.02)
    assert layers(result)["dense"].format == "int8, equalised"
    assert layers(result)["depthwise"].reason == "it has groups"
    assert error_of(result.graph, graph, feeds[4:]) < 0.02


@pytest.mark.parametrize(
    ("weights", "share", "error"),
    [
        ("float16", 0.5, 1e-3),
        ("bfloat16", 0.5, 1e-2),
        ("int8", 0.26, 2e-2),
        ("int6", 0.24, 6e-2),
        ("int4", 0.15, 0.2),
    ],
)
def test_one_format_needs_no_samples(weights, share, error):
    b = nbp.GraphBuilder()
    x = b.gather(normal(WORDS, 128), b.input("ids", (1, "tokens"), "int64"))
    graph = b.build(y=b.relu(x @ normal(128, 80)) @ normal(80, 256))
    result = nbp.quantize(graph, weights=weights)
    assert result.error is None and result.weights_bytes <= share * result.original_weights_bytes
    assert error / 10 < error_of(result.graph, graph, samples(1)) < error
    plan = nbp.compile(result.graph, threads=1).plan_for({"tokens": 24})
    assert "matmul" not in kernels_of(plan) and "reference" not in kernels_of(plan)
    with pytest.warns(UserWarning, match="already has"):
        nbp.quantize(result.graph, weights="float16")


@pytest.mark.parametrize("with_samples", [False, True])
def test_a_shared_weight_is_narrowed_and_counted_once(with_samples, tmp_path):
    b, sizes = nbp.GraphBuilder(), np.geomspace(1, 300, 128, dtype=np.float32)
    x, shared = b.input("x", (32, 128)), b.weight(normal(128, 128) / 16 / sizes[:, None])
    skip = x @ (normal(128, 128, seed=1) / 64 / sizes[:, None])
    for step in range(3):
        with b.scope("block"):
            x = b.matmul(x, shared, name=f"step{step}")
        x = b.abs(b.tanh(x) * sizes) if step < 2 else x
    graph = b.build(y=x + skip)
    feeds = [{"x": normal(32, 128, seed=seed) * sizes} for seed in range(6)]
    options = {"samples": feeds[:4], "tolerance": 0.05} if with_samples else {"weights": "int8"}
    result = nbp.quantize(graph, **options)
    assert layers(result)["step0"].sharers == ("step1", "step2")
    assert "block/step0 matmul" in (text := Page(result._repr_html_()).text) and "3 times" in text
    assert result.original_weights_bytes == 2 * 4 * 128 * 128
    held = nbp.compile(result.graph, threads=1).footprint.weights_bytes
    saved = nbp.save(result.graph, tmp_path / "shared.onnx").stat().st_size
    assert max(held, saved) < 0.35 * result.original_weights_bytes
    if with_samples:
        assert all("equalised" in layer.format for layer in result.layers)
        assert error_of(result.graph, graph, feeds[4:]) < 0.05


def test_a_vocabularys_scores_and_a_small_table_keep_bytes():
    b = nbp.GraphBuilder()
    x = b.gather(normal(16, 32), b.input("ids", (1, 4), "int64"))
    result = nbp.quantize(b.build(y=b.relu(x @ normal(32, 64)) @ normal(64, 1024)), weights="int4")
    assert [layer.format for layer in result.layers] == ["int8", "int4 × int8", "int6 × int8"]


def test_layers_in_branches_and_weights_that_do_not_fit():
    b = nbp.GraphBuilder()
    x = b.input("x", (4, 128))
    taken, other = (
        partial(b.matmul, x, normal(128, 128) * size, name=name)
        for name, size in (("taken", 1), ("huge", 1e5))
    )
    graph = b.build(y=b.cond(b.max(x) > 0, taken, other))
    halved = layers(nbp.quantize(graph, weights="float16"))
    assert halved["taken"].format == "float16" and "cannot hold" in halved["huge"].reason
    fitted = layers(nbp.quantize(graph, [{"x": normal(4, 128, seed=seed)} for seed in (0, 1)]))
    assert fitted["taken"].is_narrowed and 0.003 < fitted["taken"].sensitivity < 0.01
    assert not fitted["huge"].is_narrowed and "no sample" in fitted["huge"].reason


def test_progress_is_shown_and_erased(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    nbp.quantize(network(), weights="float16")
    shown = capsys.readouterr().err
    assert "quantising: layer 1 of 4" in shown and shown.endswith(" \r")
    nbp.quantize(network(), weights="float16", progress=False)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give either"),
        ({"samples": samples(2), "weights": "int8"}, "give either"),
        ({"weights": "int8", "tolerance": 0.1}, "give either"),
        ({"weights": "int3"}, "must be one of"),
        ({"weights": "float16", "arithmetic": "int8"}, "takes an arithmetic"),
        ({"samples": samples(1)[0]}, "list of dicts"),
        ({"samples": samples(1)}, "two samples or more"),
        ({"samples": [*samples(2), {"x": 1}]}, "sample 2: the feeds lack `ids"),
        ({"samples": [{"ids": normal(1, 4)}]}, "sample 0: .* must be int64"),
        ({"samples": [{"ids": [1, 2]}]}, "sample 0: .* must have shape"),
        ({"samples": samples(2), "tolerance": -1}, "tolerance must"),
        ({"samples": samples(2), "tolerance": float("nan")}, "tolerance must"),
        ({"samples": samples(2), "error": "cosine"}, "must be a function"),
        ({"samples": samples(2), "error": lambda actual, expected: actual["y"]}, "one number"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(nbp.InputError, match=message):
        nbp.quantize(network(), **arguments)


@pytest.mark.parametrize(
    ("last", "x", "message"),
    [
        (lambda b, y: y, np.full((2, 8), np.nan), "sample 0: the input `x` holds NaN"),
        (lambda b, y: b.sqrt(y), normal(2, 8), "makes the output `y` NaN"),
        (lambda b, y: y, np.zeros((2, 8)), "only empty or zero outputs"),
        (lambda b, y: y + b.gaussian(shape=(2, 8)), normal(2, 8), "differs from run to run"),
    ],
)
def test_samples_that_give_no_error(last, x, message):
    b = nbp.GraphBuilder()
    graph = b.build(y=last(b, b.input("x", (2, 8)) @ normal(8, 8)))
    with pytest.raises(nbp.InputError, match=message):
        nbp.quantize(graph, [{"x": x}] * 2)


def test_samples_are_for_a_graph_without_its_state():
    graph = nbp.with_state(decoders.decoder(1), "auto")
    with pytest.raises(nbp.InputError, match="before `with_state`"):
        nbp.quantize(graph, [decoders.feeds_for(graph, 4)] * 2)
