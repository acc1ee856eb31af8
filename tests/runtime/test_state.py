"""Models that carry state, against the reference interpreter fed by hand."""

import copy
import mmap
import pickle
import random
import re
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.kernels.arrays import address_of
from nbpasses.kernels.kinds.extend import Keep
from nbpasses.runtime.loader import LoadedProgram
from tests.support.checks import assert_close, random_array
from tests.support.decoders import DEPTH, HEADS, VOCABULARY, WIDTH, by_hand, feeds_for
from tests.support.states import GRAPHS, advanced, assert_holds, model_of

KEY = "past_key_values.0.key"


def addresses(state):
    return {name: address_of(array) for name, array in state._held.items()}


def interrupted_after_the_last_step():
    run = LoadedProgram.run

    def interrupted(self, frame):
        run(self, frame)
        raise KeyboardInterrupt

    return patch.object(LoadedProgram, "run", interrupted)


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("seed", range(2))
def test_random_calls_on_several_states(name, seed):
    graph, model, chooser = GRAPHS[name], model_of(name), random.Random(seed)
    streams = [(model.new_state(), {}, 1 + index) for index in range(2)]
    for _ in range(30):
        state, held, batch = streams[at := chooser.randrange(len(streams))]
        feeds = feeds_for(graph, chooser.choice([1, 1, 1, 2, 5]), batch, chooser.randrange(99))
        match chooser.choice([*["run"] * 5, "cut", "copy", "select", "reset", "fail", "interrupt"]):
            case "run":
                expected, held = by_hand(graph, feeds, held)
                assert_close(model.run(feeds, state=state, poison=chooser.random() < 0.2), expected)
            case "cut" if name in ("decoder", "merged"):
                state.truncate(length := chooser.randint(0, state.length))
                cut = {k: v if "encoder" in k else v[:, :, :length] for k, v in held.items()}
                held = cut if length else {}
            case "copy":
                ways = [nbp.State.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
                streams.append((chooser.choice(ways)(state), held, batch))
            case "select" if held:
                state.select(items := chooser.choices(range(batch), k=chooser.randint(1, 2)))
                held, batch = {name: array[items] for name, array in held.items()}, len(items)
            case "reset":
                state.reset()
                held, batch = {}, chooser.randint(1, 2)
            case "fail":
                feeds["input_ids"][-1, -1] = VOCABULARY
                with pytest.raises(nbp.InputError):
                    model.run(feeds, state=state)
            case "interrupt":
                with interrupted_after_the_last_step(), pytest.raises(KeyboardInterrupt):
                    model.run(feeds, state=state)
        streams[at] = state, held, batch
        for state, held, _ in streams:
            assert_holds(state, held)


@pytest.mark.parametrize("name", ["decoder", "merged"])
def test_a_cache_stays_where_it_is_and_only_new_rows_are_written(name):
    model, (state, _) = model_of(name), advanced(name, 7)
    before = addresses(state)
    model.run(feeds_for(GRAPHS[name], 1), state=state)
    assert addresses(state) == before
    kept = [step for step in model.plan.steps if isinstance(step.kind, Keep)]
    assert {step.output.buffer for step in kept} == {out.buffer for out in model.plan.outputs[1:]}
    others = [step for step in model.plan.steps if step not in kept]
    assert not any({5, 7, 8} & set(step.output.shape[:-1]) for step in others)


def test_a_cache_that_outgrows_its_addresses_moves(monkeypatch):
    monkeypatch.setattr("nbpasses.runtime.cache_memory.LEAST_CACHE_BYTES", 1)
    state, held = advanced("decoder", 1)
    before, feeds = addresses(state), feeds_for(GRAPHS["decoder"], 8)
    with interrupted_after_the_last_step(), pytest.raises(KeyboardInterrupt):
        model_of("decoder").run(feeds, state=state)
    assert addresses(state) == before
    model_of("decoder").run(feeds, state=state)
    assert addresses(state)[KEY] != before[KEY]
    assert_holds(state, by_hand(GRAPHS["decoder"], feeds, held)[1])


def test_cutting_back_keeps_the_rows_that_share_a_page_with_dropped_ones():
    held = {
        value.name: random_array(1, HEADS, 500, DEPTH) for value in GRAPHS["decoder"].inputs[1:]
    }
    state = model_of("decoder").new_state(held)
    for length in (499, 256, 129, 1):
        state.truncate(length)
        assert_holds(state, {name: array[:, :, :length] for name, array in held.items()})


@pytest.mark.parametrize("name", ["merged", "hybrid"])
def test_state_needs_no_pass(name):
    advanced(name, 3, 1, model=nbp.compile(GRAPHS[name], [], carry="auto"))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the page table in /proc")
def test_only_the_rows_that_are_held_are_resident():
    def resident_bytes():
        with Path("/proc/self/pagemap").open("rb") as table:
            table.seek(addresses(state)[KEY] // mmap.PAGESIZE * 8)
            entries = np.frombuffer(table.read(8 * (4 * 2**20 // mmap.PAGESIZE)), np.uint64)
        return np.count_nonzero(entries >> 62) * mmap.PAGESIZE  # In memory, or swapped out.

    rows = np.ones((1, HEADS, 2**14, DEPTH), np.float32)
    state = model_of("decoder").new_state({v.name: rows for v in GRAPHS["decoder"].inputs[1:]})
    assert resident_bytes() == rows.nbytes
    state.truncate(2**12)
    assert resident_bytes() == rows.nbytes // 4


def test_a_merged_decoder_that_is_fed_by_hand_runs_in_kernels(monkeypatch):
    monkeypatch.setattr("nbpasses.runtime.stages.LEAST_STAGE_WEIGHTS", 1)
    graph, (_, held) = GRAPHS["merged"], advanced("merged", 3)
    model, feeds = nbp.compile(graph), feeds_for(graph, 1) | held
    for flag in (True, False, True):
        feeds["use_cache_branch"] = np.array([flag])
        assert_close(model.run(feeds), nbp.interpret(graph, feeds))
        assert model.later_plans[0].graph.op_counts()["attention"] == 2


def test_the_graph_with_state_is_a_plain_function():
    graph, (_, held) = GRAPHS["decoder"], advanced("decoder", 3)
    feeds, rows = feeds_for(graph, 2), {name: np.moveaxis(x, 2, 0) for name, x in held.items()}
    expected, held = by_hand(graph, feeds, held)
    results = nbp.interpret(nbp.with_state(graph, "auto"), feeds | rows)
    np.testing.assert_array_equal(results["present.0.key"], np.moveaxis(held[KEY], 2, 0))
    assert_close({"logits": results["logits"]}, expected)


def test_a_state_can_start_from_given_arrays():
    model, (_, held) = model_of("merged"), advanced("merged", 3)
    state, feeds = model.new_state(held), feeds_for(GRAPHS["merged"], 1)
    expected, _ = by_hand(GRAPHS["merged"], feeds, held)
    for array in held.values():
        array[...] = np.nan
    assert_close(model.run(feeds | {"use_cache_branch": [True]}, state=state), expected)


def test_the_stepper_and_the_profiler_leave_the_state_alone():
    model, (state, held) = model_of("decoder"), advanced("decoder", 7)
    feeds = feeds_for(GRAPHS["decoder"], 1)
    assert model.profile(feeds, state=state).rows
    logits = model.stepper(feeds, state=state).finish()["logits"]
    assert_close({"logits": logits}, by_hand(GRAPHS["decoder"], feeds, held)[0])
    assert_holds(state, held)


def test_a_sliding_window_is_replaced_and_may_change_its_shape():
    b = nbp.GraphBuilder()
    seen = b.concat(b.input("past", (1, "past_length")), b.input("x", (1, 2)), axis=1)
    model = nbp.compile(b.build(y=b.sum(seen), present=seen[:, -3:]), carry="auto")
    state = model.new_state()
    sums = [model.run({"x": [[n, 10.0 * n]]}, state=state)["y"].item() for n in (1, 2, 3)]
    assert sums == [11, 33, 65]


def test_state_whose_shape_depends_on_data():
    b = nbp.GraphBuilder()
    x = b.input("x", (3,))
    kept = b.concat(b.input("past", ("n",)), b.gather(x, b.reshape(b.nonzero(x > 0), (-1,))))
    model = nbp.compile(b.build(total=b.sum(kept), present=kept), carry="auto")
    state = model.new_state()
    for row in ([1, -1, 2], [-1, -1, -1], [-5, 3, -5]):
        total = model.run({"x": np.array(row, np.float32)}, state=state)["total"]
    assert (total, state.length, state["past"].tolist()) == (6, 3, [1, 2, 3])


def test_a_half_precision_cache_grows_in_place():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 4), "float16")
    seen = b.concat(b.input("past", ("n", 4), "float16"), x @ np.eye(4, dtype=np.float16))
    model = nbp.compile(b.build(y=b.sum(seen), present=seen), carry="auto")
    state, ones = model.new_state(), {"x": np.ones((1, 4), np.float16)}
    assert [model.run(ones, state=state)["y"] for _ in range(3)] == [4, 8, 12]
    assert any(isinstance(step.kind, Keep) for step in model.plan.steps)


def test_a_first_shape_is_not_guessed():
    b = nbp.GraphBuilder()
    total = b.input("memory", ("slots",)) + b.sum(b.input("x", ("n",)))
    model = nbp.compile(b.build(y=total * 2, after=total), carry={"after": "memory"})
    with pytest.raises(nbp.InputError, match="first shape of `memory`"):
        model.run({"x": [1.0]}, state=model.new_state())
    state = model.new_state({"memory": [1.0, 2.0]})
    assert model.run({"x": [1.0]}, state=state)["y"].tolist() == [4, 6]


def test_misuse_is_explained_and_changes_nothing():
    model, (state, held) = model_of("merged"), advanced("merged", 3)
    feeds, name = feeds_for(GRAPHS["merged"], 1), next(iter(held))
    plain = nbp.compile(GRAPHS["merged"])
    for message, call in {
        r"pass state=model.new_state\(\)": lambda: model.run(feeds),
        "no state: compile": lambda: plain.run(feeds, state=state),
        "has no state": plain.new_state,
        "carries other tensors": lambda: model_of("decoder").run(feeds, state=state),
        "is carried: leave it out": lambda: model.run(feeds | held, state=state),
        "contradicts": lambda: model.run(feeds | {"use_cache_branch": [False]}, state=state),
        r"the feeds lack `encoded: float32\[batch, frames, 16\]`$": lambda: model.run(
            {"input_ids": [[1]]}, state=model.new_state()
        ),
        "all of the caches or none": lambda: model.new_state({name: held[name]}),
        r"must have shape \[batch, 2, past, 8\]": lambda: model.new_state({name: np.zeros(3)}),
        "not all in a batch of 1": lambda: state.select([0, 1]),
        "from 0 to 3": lambda: state.truncate(4),
        "cannot be cut back": lambda: advanced("hybrid", 3)[0].truncate(1),
        r"must be float32\[1, 1, 23\]": lambda: model.run(
            feeds, state=state, out={"logits": np.zeros(WIDTH, np.float32)}
        ),
    }.items():
        with pytest.raises(nbp.InputError, match=message):
            call()
    with pytest.raises(nbp.ShapeError, match="After `reset` it takes any batch"):
        model.run(feeds_for(GRAPHS["merged"], 1, batch=2), state=state)
    assert_holds(state, held)


def test_the_documented_code_runs(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/state.md").read_text(encoding="utf-8")
    for loader in ("nbpasses.load", "nbpasses.runtime.session.load"):
        monkeypatch.setattr(loader, lambda path: GRAPHS["decoder"])
    names = {}
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), names)
    assert names["state"].length == 8 and names["names"][0] == "input_ids"


def test_a_mask_that_forgets_the_cache_is_told_its_length():
    b = nbp.GraphBuilder()
    present = b.concat(b.input("past", (1, "past", 4)), b.input("x", (1, "new", 4)), axis=1)
    graph = b.build(y=present * b.input("mask", (1, "all", 1)), present=present)
    model = nbp.compile(graph, carry="auto")
    state, feeds = model.new_state(), {"x": random_array(1, 3, 4), "mask": random_array(1, 3, 1)}
    model.run(feeds, state=state)
    with pytest.raises(nbp.ShapeError, match="A mask must cover its 3 rows and the new ones"):
        model.run(feeds, state=state)
