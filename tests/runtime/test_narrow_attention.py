"""Caches in float16 and int8, and attention that multiplies in int16."""

import pickle

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ops.caches import pack_rows, unpack_rows
from tests.runtime.attention_cases import (
    CASES,
    assert_right,
    check_attention,
    check_random_attention,
    expected_of,
    feeds_of,
    graph_of,
)
from tests.support import decoders
from tests.support.checks import assert_close, random_array
from tests.support.decoders import DEPTH, HEADS, by_hand, feeds_for

TOLERANCES = {"float16": 3e-3, "int8": 4e-2}


@pytest.mark.parametrize("name", CASES)
def test_each_form_gives_the_plain_answer(name):
    check_attention(name, threads=2)


@pytest.mark.parametrize("name", ["int8 in int16", "float32 in int16"])
def test_integer_sums_do_not_overflow_and_a_nan_shows(name):
    model, feeds = check_attention(name), feeds_of(name)
    feeds |= {key: np.full_like(feeds[key], -3) for key in "qkv"}
    feeds["q"][0, 1, 7, 2] = feeds["k"][1, 0, 90, 5] = feeds["v"][1, 1, 90] = np.nan
    expected = expected_of(name, feeds)
    assert 0.5 < np.isnan(expected).mean() < 0.6
    assert_right(name, model.run(feeds)["y"], expected)


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes_masks_and_threads(seed):
    check_random_attention(seed)


@pytest.mark.parametrize("width", [1, 20, 64, 192])
def test_a_packed_number_is_within_half_a_step_of_its_block(width):
    x = random_array(3, 5, width) * np.float32([0, 1e-20, 1, 1e3, 1e30])[:, None]
    b = nbp.GraphBuilder()
    packed = b.op("pack_rows", b.input("x", x.shape))
    model = nbp.compile(b.build(y=b.op("unpack_rows", packed, width=width)), [])
    step = np.abs(x).max(-1, keepdims=True) / 127
    for y in (model.run({"x": x})["y"], unpack_rows(pack_rows(x), width=width)):
        assert (np.abs(y - x) <= 0.501 * step).all()


@pytest.mark.parametrize("cache", TOLERANCES)
@pytest.mark.parametrize("make", [decoders.decoder, decoders.merged_decoder])
def test_a_narrow_cache_is_read_where_it_lies(make, cache):
    graph, held = make(), {}
    model = nbp.compile(graph, carry="auto", cache=cache)
    state = model.new_state()
    for seed, tokens in enumerate([20, 1, 1, 24]):
        feeds = feeds_for(graph, tokens, batch=2, seed=seed)
        expected, held = by_hand(graph, feeds, held)
        assert_close(model.run(feeds, state=state), expected, TOLERANCES[cache])
    assert_close({name: state[name] for name in held}, held, TOLERANCES[cache])
    assert state.nbytes <= 0.63 * sum(array.nbytes for array in held.values())
    read = {node.inputs[1].dtype for node in model.plan.graph.nodes if node.op == "attention"}
    assert [dtype.itemsize for dtype in read] == [1 if cache == "int8" else 2]
    twins = model.new_state(dict(state)), pickle.loads(pickle.dumps(state)), state
    first, *others = (model.run(feeds, state=twin) for twin in twins)
    for other in others:
        assert_close(first, other, 1e-5)


@pytest.mark.parametrize("cache", TOLERANCES)
def test_other_ops_read_a_widened_cache_and_other_state_stays_wide(cache):
    graph, held = decoders.recurrent(with_cache=True), {}
    model = nbp.compile(graph, carry="auto", cache=cache)
    state = model.new_state()
    for seed in range(3):
        expected, held = by_hand(graph, feeds := feeds_for(graph, 3, seed=seed), held)
        assert_close(model.run(feeds, state=state), expected, TOLERANCES[cache])
    assert_close({"state": state["state"]}, {"state": held["state"]}, 1e-5)
    assert not np.array_equal(state["past_x"], held["past_x"])


def test_a_cache_with_merged_heads_is_split_as_bytes():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, "tokens", 128))
    present = b.concat(b.input("past_key", (1, "past", 128)), x, axis=1)
    query, key = (b.transpose(b.reshape(y, (1, -1, 2, 64)), (0, 2, 1, 3)) for y in (x, present))
    graph = b.build(y=b.attention(query, key, key, scale=0.02), present_key=present)
    model, feeds = nbp.compile(graph, carry="auto", cache="int8"), {"x": random_array(1, 30, 128)}
    expected = nbp.interpret(graph, feeds | {"past_key": random_array(1, 0, 128)})
    assert_close(model.run(feeds, state=model.new_state()), {"y": expected["y"]}, 0.02)
    assert "unpack_rows" not in {node.op for node in model.plan.graph.nodes}


@pytest.mark.parametrize("cache", [None, "int8"])
def test_a_float16_model_reads_its_cache_where_it_lies(cache):
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 2, "tokens", 16), "float16")
    present = b.concat(b.input("past_key", (1, 2, "past", 16), "float16"), x, axis=2)
    y = b.attention(x, present, present, scale=0.05)
    model = nbp.compile(
        b.build(y=y, lost=b.op("isnan", y), present_key=present), carry="auto", cache=cache
    )
    state, feeds = model.new_state(), {"x": random_array(1, 2, 20, 16).astype(np.float16)}
    first, second = (model.run(feeds, state=state)["y"] for _ in range(2))
    assert_close({"y": second}, {"y": first}, 2e-3)  # Each key is there twice.
    assert_close({"x": state["past_key"][:, :, 20:]}, feeds, 5e-3)
    (attention,) = (node for node in model.plan.graph.nodes if node.op == "attention")
    assert attention.inputs[1].dtype == ("uint8" if cache else "float16")


def test_attention_rounds_only_where_its_queries_layer_does():
    def arithmetics(graph):
        passed = nbp.DfgPassManager().run(graph).graph
        return {node.attrs.get("arithmetic") for node in passed.nodes if node.op == "attention"}

    caches = {f"past_key_values.0.{part}": (1, HEADS, 3, DEPTH) for part in ("key", "value")}
    graph = nbp.with_shapes(decoders.decoder(1), {"input_ids": (1, 30), **caches})
    assert arithmetics(graph) == arithmetics(nbp.quantize(graph, weights="float16").graph) == {None}
    assert arithmetics(nbp.quantize(graph, weights="int8").graph) == {"int16"}


def test_a_passed_graph_with_float16_keys_is_saved(tmp_path):
    name = "float16, a prompt"
    feeds, loaded = feeds_of(name), nbp.load(nbp.save(graph_of(name), tmp_path / "model.onnx"))
    assert_right(name, nbp.interpret(loaded, feeds)["y"], expected_of(name, feeds))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (decoders.decoder, {"cache": "int8"}, 'pass carry="auto"'),
        (decoders.decoder, {"cache": "int4", "carry": "auto"}, "not 'int4'"),
        (decoders.recurrent, {"cache": "int8", "carry": "auto"}, "no cache to keep in int8"),
    ],
)
def test_what_cannot_be_narrow_is_refused(make, options, message):
    with pytest.raises(nbp.InputError, match=message):
        nbp.compile(make(), **options)


def test_an_unknown_arithmetic_is_refused():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 1, 2, 4))
    with pytest.raises(nbp.ShapeError, match="not 'int8'"):
        b.attention(x, x, x, arithmetic="int8")
