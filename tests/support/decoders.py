"""Small models with state, and the loop in which a caller feeds that state back by hand."""

import numpy as np

import nbpasses as nbp
from tests.support.checks import random_array

VOCABULARY, HEADS, DEPTH = 23, 2, 8
WIDTH = HEADS * DEPTH


def _heads(b, x, seed):
    projected = x @ (random_array(WIDTH, WIDTH, seed=seed) / 4)
    return b.transpose(b.reshape(projected, (0, 0, HEADS, DEPTH)), (0, 2, 1, 3))


def _attend(b, x, keys, values, seed):
    scores = _heads(b, x, seed) @ b.transpose(keys, (0, 1, 3, 2))
    mixed = b.transpose(b.softmax(scores * DEPTH**-0.5) @ values, (0, 2, 1, 3))
    return x + b.reshape(mixed, (0, 0, WIDTH))


def _tokens(b):
    ids = b.input("input_ids", ("batch", "tokens"), "int64")
    return b.gather(random_array(VOCABULARY, WIDTH), ids)


def _cache(b, name, rows="past"):
    shape = ("batch", HEADS, rows, DEPTH)
    return [b.input(f"past_key_values.{name}.{part}", shape) for part in ("key", "value")]


def _logits(b, x):
    return b.layer_norm(x, np.ones(WIDTH, np.float32)) @ random_array(WIDTH, VOCABULARY)


def decoder(layers=2):
    """It has no mask, so a token also sees the later ones of its call."""
    b = nbp.GraphBuilder("decoder")
    x, presents = _tokens(b), {}
    for layer in range(layers):
        keys, values = (
            b.concat(past, _heads(b, x, 3 * layer + index), axis=2)
            for index, past in enumerate(_cache(b, layer))
        )
        presents |= {f"present.{layer}.key": keys, f"present.{layer}.value": values}
        x = _attend(b, x, keys, values, 3 * layer + 2)
    return b.build(logits=_logits(b, x), **presents)


def merged_decoder():
    """As optimum writes one: with a cache, the outputs for the encoder's are empty dummies."""
    b = nbp.GraphBuilder("merged")
    x, source = _tokens(b), b.input("encoded", ("batch", "frames", WIDTH))
    own, cross = _cache(b, "0.decoder"), _cache(b, "0.encoder", "frames")

    def branch(has_cache):
        mine = [_heads(b, x, seed) for seed in (0, 1)]
        if has_cache:
            mine = [b.concat(past, new, axis=-2) for past, new in zip(own, mine, strict=True)]
        theirs = cross if has_cache else [_heads(b, source, seed) for seed in (2, 3)]
        logits = _logits(b, _attend(b, _attend(b, x, *mine, 4), *theirs, 5))
        dummies = [b.weight(np.zeros((0, HEADS, 1, DEPTH), np.float32)) for _ in cross]
        return logits, *mine, *(dummies if has_cache else theirs)

    flag = b.input("use_cache_branch", (1,), "bool")
    logits, *presents = b.cond(flag, lambda: branch(True), lambda: branch(False))
    names = [past.name.replace("past_key_values", "present") for past in own + cross]
    return b.build(logits=logits, **dict(zip(names, presents, strict=True)))


def recurrent(with_cache=False):
    b = nbp.GraphBuilder("recurrent")
    x, old = _tokens(b), b.input("state", ("batch", WIDTH))
    new = b.tanh(old @ (random_array(WIDTH, WIDTH) / 4) + b.mean(x, axes=(1,)))
    outputs = {"stateN": new}
    if with_cache:
        seen = b.concat(b.input("past_x", ("batch", "past", WIDTH)), x, axis=1)
        new, outputs["present_x"] = new + b.mean(seen, axes=(1,)), seen
    return b.build(logits=_logits(b, new), **outputs)


def feeds_for(graph, tokens, batch=1, seed=0):
    feeds = {"input_ids": np.random.default_rng(seed).integers(0, VOCABULARY, (batch, tokens))}
    if graph.name == "merged":
        feeds["encoded"] = random_array(batch, 5, WIDTH)
    return feeds


def by_hand(graph, feeds, held):
    """The logits and the next `held`, from the reference interpreter. `held` starts as {}."""
    sizes, first = {"batch": len(feeds["input_ids"]), "past": 0, "frames": 1}, not held
    held = held or {
        value.name: np.zeros([sizes.get(dim, dim) for dim in value.shape], np.float32)
        for value in graph.inputs
        if value.name.startswith(("past", "state"))
    }
    flag = {"use_cache_branch": np.array([not first])} if graph.name == "merged" else {}
    results = nbp.interpret(graph, feeds | held | flag)
    names = {"stateN": "state", "present_x": "past_x"}
    logits = results.pop("logits")
    made = {
        names.get(name, name.replace("present", "past_key_values")): array
        for name, array in results.items()
        if array.size
    }
    return {"logits": logits}, held | made
