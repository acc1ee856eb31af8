import errno
import pickle
from pathlib import Path

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.formats.paddle.schema import ProgramDesc
from tests.formats.paddle.graphs import MATRIX, X, op, program
from tests.support.cases import numbered_case
from tests.support.checks import assert_close

UNKNOWN_FIELD = b"\xfa\x06\x03abc"  # Field 111, three bytes long.


def linear(matrix=MATRIX):
    b = nbp.GraphBuilder()
    return b.build(y=b.relu(b.input("x", ("batch", 4)) @ matrix))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_untouched_program_keeps_what_we_do_not_know(tmp_path):
    path = program(op("mul", "y", X="x", Y="w"), weights={"w": MATRIX}).save(tmp_path / "a/")
    path.write_bytes(UNKNOWN_FIELD + path.read_bytes())
    params = path.with_suffix(".pdiparams")
    lod = (1).to_bytes(8, "little") + (16).to_bytes(8, "little") + np.array([0, 4]).tobytes()
    params.write_bytes(bytes(4) + lod + params.read_bytes()[12:])
    again = pickle.loads(pickle.dumps(nbp.Program.load(path))).save(tmp_path / "b")
    assert again.read_bytes() == path.read_bytes()
    assert again.with_suffix(".pdiparams").read_bytes() == params.read_bytes()


def test_versions_share_storage_and_are_ordered_by_control_variables():
    graph = program(
        op("relu", "t", X="x"),
        op("exp", "u", X="t"),
        op("tanh", "t", X="x"),
        op("elementwise_sub", "y", X="u", Y="t"),
    ).to_graph()
    assert [(v.name, v.storage) for v in graph.values[1:4:2]] == [("t", "t"), ("t@1", "t")]
    assert graph.attrs["control_vars"] == (
        ("__control_var@0", "relu_0", "tanh_0"),
        ("__control_var@1", "exp_0", "tanh_0"),
    )
    ops = nbp.Program.from_graph(graph).blocks[0].ops
    assert [each.writes for each in ops[1:-1]] == [["t"], ["u"], ["t"], ["y"]]


def test_a_name_that_cannot_be_overwritten_here_gets_its_own_storage():
    ops = op("relu", "y", X="x"), op("matmul_v2", "y", X="y", Y="w")
    graph = program(*ops, weights={"w": MATRIX}).to_graph()
    nbp.verify(graph)
    np.testing.assert_allclose(
        nbp.compile(graph, []).run({"x": X})["y"], np.maximum(X, 0) @ MATRIX, rtol=1e-5
    )


def test_an_opaque_op_is_written_back_unchanged(tmp_path):
    twist = op("twist", {"Out": "t", "Extra": "e"}, {"by": 2.0, "sides": (1, 2)}, X="x", Y="w")
    path = program(twist, op("relu", "y", X="t"), weights={"w": MATRIX}).save(tmp_path / "a")
    message = ProgramDesc.FromString(path.read_bytes())
    message.blocks[0].ops[1].MergeFromString(UNKNOWN_FIELD)
    path.write_bytes(message.SerializeToString())
    saved = nbp.save(nbp.DfgPassManager().run(nbp.load(path)).graph, tmp_path / "b")
    assert message.blocks[0].ops[1].SerializeToString() in saved.read_bytes()


def test_outputs_keep_their_names_whatever_else_is_called_so(tmp_path):
    b = nbp.GraphBuilder()
    x = b.input("x", (3, 4))
    y = x @ b.weight(MATRIX, "w")
    again = nbp.load(nbp.save(b.build(y=y, w=y, same=x), tmp_path))
    results = nbp.interpret(again, {"x": X})
    assert list(results) == ["y", "w", "same"]
    np.testing.assert_allclose(list(results.values()), [X @ MATRIX, X @ MATRIX, X])


def test_every_op_that_cannot_be_written_is_named(tmp_path):
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 4, 3, 3))
    graph = b.build(y=b.cumprod(b.lrn(x, size=3)))
    with pytest.raises(nbp.UnsupportedError, match=r"lrn.*cumprod"):
        nbp.save(graph, tmp_path)
    assert not contents(tmp_path)


@pytest.mark.parametrize("name", ["m.pdmodel", "m", "m.pdiparams"])
def test_a_model_can_be_saved_over_itself(name, tmp_path):
    matrix = np.random.default_rng(0).standard_normal((4, 10_000), np.float32)
    nbp.save(linear(matrix), tmp_path / name)
    graph = nbp.load(tmp_path)
    nbp.save(nbp.DfgPassManager().run(graph).graph, tmp_path / name)
    assert sorted(contents(tmp_path)) == ["m.pdiparams", "m.pdmodel"]
    for each in (graph, nbp.load(tmp_path)):
        np.testing.assert_allclose(nbp.interpret(each, {"x": X})["y"], np.maximum(X @ matrix, 0))


@pytest.mark.parametrize("failing_rename", range(4))
def test_a_failed_save_leaves_both_files_whole(failing_rename, tmp_path, monkeypatch):
    nbp.save(linear(), tmp_path)
    before, replace, count = contents(tmp_path), Path.replace, iter(range(99))

    def fail_once(source, target):
        if next(count) == failing_rename:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", fail_once)
    with pytest.raises(nbp.FormatError, match=r"cannot write .*inference\.pdmodel: No space"):
        nbp.save(linear(MATRIX[:, :2]), tmp_path)
    assert contents(tmp_path) == before


def test_saving_does_not_break_a_pir_model_of_the_same_name(tmp_path):
    for name in ("inference.json", "inference.pdiparams"):
        (tmp_path / name).write_text("theirs")
    with pytest.raises(nbp.FormatError, match=r"inference\.json"):
        nbp.save(linear(), tmp_path)
    assert set(contents(tmp_path).values()) == {b"theirs"}


def test_a_graph_without_its_weights_is_not_saved(tmp_path):
    nbp.save(linear(), tmp_path).with_suffix(".pdiparams").unlink()
    with pytest.raises(nbp.Error, match="pdiparams is missing"):
        nbp.save(nbp.load(tmp_path), tmp_path / "again")
    nbp.Program.load(tmp_path).save(tmp_path / "again")
    assert sorted(contents(tmp_path)) == ["again.pdmodel", "inference.pdmodel"]


@pytest.mark.parametrize("auto_pad", ["same_lower", "same_upper"])
@pytest.mark.parametrize("mode", ["max", "avg"])
def test_a_pool_with_automatic_padding_is_saved(mode, auto_pad, tmp_path):
    b, feeds = nbp.GraphBuilder(), {"x": np.arange(35, dtype=np.float32).reshape(1, 1, 5, 7)}
    graph = b.build(y=b.pool2d(b.input("x", (1, 1, 5, 7)), kernel=2, mode=mode, auto_pad=auto_pad))
    saved = nbp.load(nbp.save(graph, tmp_path))
    assert_close(nbp.interpret(saved, feeds), nbp.interpret(graph, feeds))


def test_a_saved_fmod_is_right_for_the_least_integer(tmp_path):
    numbers = np.array([-(2**31), -7, -2, 2, 7, 2**31 - 1], np.int32)
    b, feeds = nbp.GraphBuilder(), {"x": numbers[:, None], "d": numbers}
    graph = b.build(y=b.fmod(b.input("x", (6, 1), "int32"), b.input("d", (6,), "int32")))
    saved = nbp.load(nbp.save(graph, tmp_path))
    np.testing.assert_array_equal(nbp.interpret(saved, feeds)["y"], np.fmod(*feeds.values()))


@pytest.mark.parametrize("number", range(30))
def test_random_graphs_keep_their_numbers_through_a_program(number):
    case = numbered_case(number)
    graph, feeds = case.graph()
    work = nbp.DfgPassManager(case.passes).run(graph).graph
    if case.dynamic and {"interpolate", "conv2d", "pool2d"} & {*work.op_counts()}:
        work = nbp.with_shapes(work, {name: array.shape for name, array in feeds.items()})
    again = nbp.Program.from_graph(work).to_graph()
    nbp.verify(again)
    assert_close(nbp.interpret(again, feeds), nbp.interpret(graph, feeds), 1e-3)
