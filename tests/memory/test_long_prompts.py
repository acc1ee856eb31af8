"""A decoder's prompt holds its residual stream, and little else that grows with the tokens."""

import numpy as np

import nbpasses as nbp
from nbpasses.memory.rematerialise.tradeoffs import tradeoffs
from nbpasses.tuning.planner import REMATERIALISATION_PATIENCE
from tests.support.checks import assert_close, random_array

HEADS, DEPTH, WIDTH, LIMIT = 4, 16, 64, 1500


def causal_decoder(layers):
    b = nbp.GraphBuilder()
    x = b.gather(random_array(30, WIDTH), b.input("ids", (1, "tokens"), "int64"))
    asked, told = b.input("positions", (1, 1, "tokens", 1)), b.input("keys", ("past + tokens",))
    mask, presents = b.where(b.less_equal(told, asked), np.float32(0), np.float32(-np.inf)), {}
    for layer in range(layers):
        normed = b.layer_norm(x, np.ones(WIDTH, np.float32))
        matrices = [random_array(WIDTH, WIDTH, seed=4 * layer + at) / 8 for at in range(4)]
        query, *new = (
            b.transpose(b.reshape(normed @ matrix, (0, 0, HEADS, DEPTH)), (0, 2, 1, 3))
            for matrix in matrices[:3]
        )
        pasts = (b.input(f"past.{layer}.{part}", (1, HEADS, "past", DEPTH)) for part in "kv")
        key, value = (b.concat(*pair, axis=2) for pair in zip(pasts, new, strict=True))
        presents |= {f"present.{layer}.k": key, f"present.{layer}.v": value}
        mixed = b.softmax(query @ b.transpose(key, (0, 1, 3, 2)) / 4 + mask) @ value
        x = x + b.reshape(b.transpose(mixed, (0, 2, 1, 3)), (0, 0, WIDTH)) @ matrices[3]
    return b.build(y=x, **presents)


def prompt(start, stop):
    positions = np.arange(stop, dtype=np.float32)
    ids = np.random.default_rng(0).integers(0, 30, (1, LIMIT))[:, start:stop]
    return {"ids": ids, "positions": positions[start:].reshape(1, 1, -1, 1), "keys": positions}


def test_no_mask_is_whole_and_new_rows_stream_into_the_cache():
    graph, last = causal_decoder(3), {"y": np.s_[:, -1]}
    model = nbp.compile(graph, threads=1, carry="auto", up_to={"past": LIMIT}, outputs=last)
    assert model.footprint.arena_bytes < LIMIT * 2 * LIMIT / 2  # Half a mask of bytes.
    in_loops = {model.plan.steps[at].node.op for loop in model.plan.loops for at in loop.indices}
    assert "extend" in in_loops
    state, empty = model.new_state(), np.zeros((1, HEADS, 0, DEPTH), np.float32)
    for cut in [(0, 7), (7, 290), (290, 291), (291, 600)]:
        got = model.run(prompt(*cut), state=state) | dict(state)
    expected = nbp.interpret(graph, prompt(0, 600) | dict.fromkeys(state.keys(), empty))
    assert_close({"y": got["y"]}, {"y": expected["y"][:, -1]})
    for name in state.keys():  # noqa: SIM118
        assert_close({name: got[name]}, {name: expected[name.replace("past", "present")]})


def test_any_number_of_identical_blocks_are_rematerialised_in_one_round():
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", (1, 3, 40, 20)), random_array(4, 3, 1, 1))
    for _ in range(2 * REMATERIALISATION_PATIENCE):
        wide = b.relu(b.conv2d(x, random_array(64, 4, 1, 1)))
        x = b.conv2d(wide * b.sigmoid(b.adaptive_pool2d(wide)), random_array(4, 64, 1, 1) / 8)
    whole, first, *_ = tradeoffs(b.build(y=x), with_twins=True)
    assert first.rematerialised <= 3 and first.held_bytes < whole.held_bytes / 4
