"""Outputs in the caller's arrays, and outputs that are dropped or sliced."""

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ops import flops
from nbpasses.runtime.loader import LoadedProgram
from tests.support import decoders
from tests.support.checks import assert_close, random_array

X = random_array(6, 6)


@pytest.fixture(scope="module")
def graph():
    b = nbp.GraphBuilder()
    x = b.input("x", (6, 6))
    return b.build(y=b.transpose(x, (1, 0)) * 2, z=x @ random_array(6, 6, seed=1))


@pytest.fixture(scope="module")
def model(graph):
    return nbp.compile(graph)


def test_kernels_write_straight_into_the_array(graph, model, monkeypatch):
    y, run, seen = np.zeros_like(X), LoadedProgram.run, []
    monkeypatch.setattr(LoadedProgram, "run", lambda *given: (run(*given), seen.append(y.copy())))
    results = model.run({"x": X}, out={"y": y})
    assert results["y"] is y
    np.testing.assert_array_equal(seen[0], 2 * X.T)
    assert_close(results, nbp.interpret(graph, {"x": X}))


@pytest.mark.parametrize(
    "target",
    [
        lambda x: np.zeros((6, 12), np.float32)[:, ::2],
        lambda x: np.zeros_like(x)[::-1],
        lambda x: np.zeros_like(x, order="F"),
        lambda x: np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1),
        lambda x: x,
        lambda x: x.base[3:],
    ],
    ids=["gaps", "reversed", "columns", "unaligned", "the input", "part of the input"],
)
def test_any_layout_or_overlap_with_an_input_is_right(graph, model, target):
    x = np.zeros((9, 6), np.float32)[:6]
    x[...] = X
    results = model.run({"x": x}, out={"y": (y := target(x))})
    assert results["y"] is y
    assert_close(results, nbp.interpret(graph, {"x": X}))


def test_wrong_arrays_are_refused_before_anything_is_written(model):
    good = np.zeros_like(X)
    for message, bad in {
        r"must be float32\[6, 6\], not float32\[36\]": {"z": np.zeros(36, np.float32)},
        "not float64": {"z": np.zeros((6, 6))},
        "can be written to": {"z": np.frombuffer(X.tobytes(), np.float32).reshape(6, 6)},
        "a NumPy array": {"z": X.tolist()},
        "is broadcast": {"z": np.ndarray((6, 6), np.float32, bytearray(24), 0, (0, 4))},
        "share memory": {"z": good.T},
        "the outputs are y, z": {"w": X.copy()},
    }.items():
        with pytest.raises(nbp.InputError, match=message):
            model.run({"x": X}, out={"y": good, **bad})
    with pytest.raises(nbp.InputError, match="must be a dict"):
        model.run({"x": X}, out=good)
    assert not good.any()


def test_an_output_whose_shape_depends_on_data():
    b = nbp.GraphBuilder()
    model = nbp.compile(b.build(at=b.reshape(b.nonzero(b.input("x", (3,))), (-1,))))
    at = np.zeros(2, np.int64)
    assert model.run({"x": [1.0, 0.0, 1.0]}, out={"at": at})["at"] is at
    with pytest.raises(nbp.InputError, match=r"must be int64\[1\]"):
        model.run({"x": [0.0, 1.0, 0.0]}, out={"at": at})
    assert at.tolist() == [0, 2]


def test_what_only_a_dropped_output_needs_is_not_computed(graph):
    model = nbp.compile(graph, outputs=["y"])
    assert_close(model.run({"x": X}), {"y": 2 * X.T})
    assert "matmul" not in model.plan.graph.op_counts()
    assert list(graph.outputs) == ["y", "z"]


@pytest.mark.parametrize("index", [-1, np.s_[:, 1:3], np.s_[..., [4, 0]], np.s_[None, ::-2, 2]])
def test_an_index_means_what_it_does_in_numpy(graph, index):
    whole = nbp.interpret(graph, {"x": X})
    results = nbp.compile(graph, outputs={"z": index, "y": ...}).run({"x": X})
    assert_close(results, {"z": whole["z"][index], "y": whole["y"]})


@pytest.mark.parametrize("make", [decoders.decoder, decoders.merged_decoder])
def test_the_last_token_s_logits_skip_the_other_tokens_from_the_last_attention_on(make):
    graph = make()
    model = nbp.compile(graph, carry="auto", outputs={"logits": np.s_[:, -1]})
    state, held = model.new_state(), {}
    for tokens in (30, 11, 19):
        feeds = decoders.feeds_for(graph, tokens)
        expected, held = decoders.by_hand(graph, feeds, held)
        assert_close(model.run(feeds, state=state), {"logits": expected["logits"][:, -1]})
        work = [step for step in model.plan.steps if flops(step.node)]
        last = max(at for at, step in enumerate(work) if step.node.op == "attention")
        assert all(tokens not in step.output.shape for step in work[last:])


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["w"], "`w` is not an output; the outputs are y, z"),
        ([], "at least one"),
        (3, "must be names"),
        ({"y": np.s_[6]}, "out of range"),
        ({"y": np.s_[0, 0, 0]}, "too many indices"),
        ({"y": "last"}, "cannot take the index"),
    ],
)
def test_wrong_choices_are_refused(graph, outputs, message):
    with pytest.raises(nbp.InputError, match=message):
        nbp.compile(graph, outputs=outputs)
