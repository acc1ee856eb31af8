"""Compiled models with state, and streams of calls that are checked as they go."""

from functools import cache

import nbpasses as nbp
from tests.support import decoders
from tests.support.checks import assert_close
from tests.support.decoders import by_hand, feeds_for

GRAPHS = {
    "decoder": decoders.decoder(),
    "merged": decoders.merged_decoder(),
    "recurrent": decoders.recurrent(),
    "hybrid": decoders.recurrent(with_cache=True),
}


@cache
def model_of(name):
    return nbp.compile(GRAPHS[name], carry="auto", threads=2)


def advanced(name, *counts, model=None):
    graph, model = GRAPHS[name], model or model_of(name)
    state, held = model.new_state(), {}
    for seed, tokens in enumerate(counts):
        feeds = feeds_for(graph, tokens, seed=seed)
        expected, held = by_hand(graph, feeds, held)
        assert_close(model.run(feeds, state=state), expected)
    assert_holds(state, held)
    return state, held


def assert_holds(state, held):
    assert sorted(state) == sorted(held)
    assert_close({name: state[name] for name in held}, held)
    assert state.nbytes == sum(array.nbytes for array in held.values())
