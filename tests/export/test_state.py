"""An export carries caches and recurrent state as the notebook does."""

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.program.export.records import Status
from tests.export.tools import assert_same_bits, built, imported, output_of
from tests.support import decoders
from tests.support.checks import assert_close
from tests.support.decoders import by_hand, feeds_for

MODELS = {
    "cache": (decoders.decoder, {"past": 12}),
    "merged": (decoders.merged_decoder, {"past": 12, "frames": 6, "batch": 2, "tokens": 3}),
    "recurrent": (decoders.recurrent, {"tokens": 3, "batch": 2}),
}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    graphs = {name: make() for name, (make, _) in MODELS.items()}
    models = {n: nbp.compile(graphs[n], carry="auto", up_to=MODELS[n][1]) for n in MODELS}
    root = tmp_path_factory.mktemp("state")
    return {name: (graphs[name], models[name].export(root / name)) for name in MODELS}


@pytest.mark.parametrize("name", MODELS)
def test_streams_take_turns_and_start_again(exports, name):
    graph, net = exports[name][0], imported(exports[name][1])
    states = [net.new_state(), net.new_state()]
    for batch in (1, 1 if name == "cache" else 2):
        held = [{}, {}]
        for step, tokens in enumerate([3, 1, 1, 2]):
            for which, state in enumerate(states):
                feeds = feeds_for(graph, tokens, batch, seed=2 * step + which)
                expected, held[which] = by_hand(graph, feeds, held[which])
                assert_close(net.run(feeds, state=state), expected)
        assert states[0].length == (0 if name == "recurrent" else 7)
        for state in states:
            state.reset()


def test_a_packed_cache_gives_the_answers_of_the_notebook(tmp_path):
    graph = decoders.decoder(layers=1)
    model = nbp.compile(graph, carry="auto", cache="int8", up_to={"past": 12})
    net = imported(model.export(tmp_path / "packed"))
    ours, theirs = model.new_state(), net.new_state()
    for tokens in (3, 1):
        feeds = feeds_for(graph, tokens)
        assert_close(net.run(feeds, state=theirs), model.run(feeds, state=ours), 1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_a_copy_goes_on_alone_and_a_failure_changes_nothing(exports, name):
    graph, net = exports[name][0], imported(exports[name][1])
    state, feeds = net.new_state(), feeds_for(graph, 2)
    net.run(feeds, state=state)
    twin = state.copy()
    with pytest.raises(net.Error, match="999"):
        net.run(feeds | {"input_ids": [[1, 999]]}, state=state)
    first = net.run(feeds, state=state)
    assert not np.array_equal(net.run(feeds, state=state)["logits"], first["logits"])
    assert_same_bits(net.run(feeds, state=twin), first)


def test_a_cache_is_cut_back_and_has_a_limit(exports):
    graph, net = exports["cache"][0], imported(exports["cache"][1])
    state, token = net.new_state(), feeds_for(graph, 1)
    net.run(feeds_for(graph, 12), state=state)
    first = net.run(token, state=state)
    with pytest.raises(net.Error, match="has size 13, and was exported for at most 12") as caught:
        net.run(token, state=state)
    assert caught.value.status == Status.BAD_SHAPE
    state.truncate(12)
    assert_same_bits(net.run(token, state=state), first)


def test_a_missing_or_foreign_state_is_refused(exports, original):
    net, other = (imported(exports[name][1]) for name in ("cache", "recurrent"))
    for state, message in ((None, "needs a state"), (other.new_state(), "this package's")):
        with pytest.raises(net.Error, match=message):
            net.run({"input_ids": [[1]]}, state=state)
    with pytest.raises(Exception, match="has no state"):
        imported(original).new_state()


def test_the_example_makes_a_first_run(exports):
    folder = exports["cache"][1]
    assert "[1, 1, 23]" in output_of(*built(folder), env={"LD_LIBRARY_PATH": folder})
