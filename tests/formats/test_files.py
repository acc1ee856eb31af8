"""Finding a model, refusing what is not one, and reading weights when they are needed."""

import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.formats import file_weight, limits
from nbpasses.formats.file_weight import FileWeight, OpenFile
from nbpasses.formats.paddle.blocks import Typed
from nbpasses.formats.paddle.schema import ProgramDesc
from tests.formats.paddle.graphs import MATRIX, X, op, program

LINEAR = program(op("mul", "y", X="x", Y="w"), weights={"w": MATRIX})
NUMBERS = np.arange(100_000, dtype=np.float32)


@pytest.mark.parametrize("tail", ["", "/", "/m.v1", "/m.v1.pdmodel", "/m.v1.pdiparams"])
def test_a_model_is_found_from_its_folder_a_file_or_the_prefix(tail, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    LINEAR.save("~/我的 模型/m.v1")
    (tmp_path / "我的 模型" / "._m.v1.pdmodel").write_bytes(b"\0\5\26\7")
    graph = nbp.load(f"~/我的 模型{tail}")
    np.testing.assert_allclose(nbp.interpret(graph, {"x": X})["y"], X @ MATRIX)


def test_no_model_or_several(tmp_path):
    for path in (tmp_path, tmp_path / "absent", tmp_path / ("long" * 100), "a\0b"):
        with pytest.raises(nbp.FormatError, match="cannot read"):
            nbp.load(path)
    with pytest.raises(nbp.InputError, match="path"):
        nbp.load(None)
    LINEAR.save(tmp_path / "det")
    LINEAR.save(tmp_path / "rec")
    with pytest.raises(nbp.FormatError, match=r"det\.pdmodel, rec\.pdmodel"):
        nbp.load(tmp_path)


@pytest.mark.parametrize("suffix", [".pdmodel", ".pdiparams"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:-9], "cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS"),
        (lambda data: b"\n<!DOCTYPE html><html>", "web page"),
        (lambda data: pickle.dumps({"w": 1}), "checkpoint"),
        (lambda data: b"PK\3\4" + data, "zip"),
        (lambda data: b"\xff" * 64, "damaged"),
    ],
)
def test_a_spoilt_file_is_named_with_the_cause(suffix, spoil, cause, tmp_path):
    path = LINEAR.save(tmp_path / "m").with_suffix(suffix)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(nbp.FormatError, match=rf"^cannot read [^:]*m\{suffix}: .*{cause}"):
        nbp.load(tmp_path)


def test_a_folder_with_only_a_checkpoint(tmp_path):
    (tmp_path / "best.pdparams").write_bytes(pickle.dumps({}))
    with pytest.raises(nbp.FormatError, match=r"best\.pdparams.*checkpoint.*paddle\.jit\.save"):
        nbp.load(tmp_path)


@pytest.mark.parametrize(
    "weights", [{"w": MATRIX.reshape(2, 8)}, {"w": MATRIX.view("i4")}, {"w": MATRIX, "z": MATRIX}]
)
def test_the_weights_of_another_model_are_refused(weights, tmp_path):
    program(op("relu", "y", X="x"), weights=weights).save(tmp_path).write_bytes(LINEAR.data)
    with pytest.raises(nbp.FormatError, match="another model"):
        nbp.load(tmp_path)


@pytest.mark.parametrize("name", ["../secret", "{root}/secret", "link"])
def test_a_weight_name_cannot_leave_the_folder(name, tmp_path):
    name = name.format(root=tmp_path)
    made = program(op("mul", "y", X="x", Y=name), weights={name: MATRIX})
    model = made.save(tmp_path / "model" / "m")
    model.with_suffix(".pdiparams").rename(tmp_path / "secret")
    model.rename(model.with_name("__model__"))
    model.with_name("link").symlink_to(tmp_path / "secret")
    with pytest.raises(nbp.FormatError, match="leaves the model's folder"):
        nbp.load(model.parent)


def nest(depth):
    def loop(index):
        return op("while", "x", {"sub_block": Typed("block_idx", index)}, Condition="x")

    return program(loop(1), fetch="x", blocks=[[loop(depth(index))] for index in range(1, 40)])


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        (program(op("relu", "t", X="y"), op("relu", "y", X="t")), "cycle"),
        (nest(lambda index: index), "contains itself"),
        (nest(lambda index: index + 1), "nested past the limit"),
        (program(op("relu", "y", X="x"), fetch=""), "training program"),
    ],
)
def test_a_malformed_program_is_refused(made, cause, tmp_path):
    with pytest.raises(nbp.FormatError, match=cause):
        nbp.load(made.save(tmp_path))


def test_limits(tmp_path, monkeypatch):
    path, message = LINEAR.save(tmp_path), ProgramDesc.FromString(LINEAR.data)
    message.blocks[0].vars[-1].type.lod_tensor.tensor.dims[:] = [2**30, 2**30]
    path.write_bytes(message.SerializeToString())
    with pytest.raises(nbp.FormatError, match=r"`w`.*past the limit"):
        nbp.load(path)
    monkeypatch.setattr(limits, "MAX_OPS", 2)
    with pytest.raises(nbp.FormatError, match="limit of 2 ops"):
        nbp.load(path)


def weight_in(path):
    NUMBERS.tofile(path)
    os.utime(path, (0, 0))
    return FileWeight(OpenFile(path), 40, NUMBERS.dtype, (99_990,))


def test_a_weight_outlives_its_file_and_pickles_by_value(tmp_path):
    weight = weight_in(tmp_path / "w")
    (tmp_path / "other").write_bytes(b"other")
    (tmp_path / "other").replace(tmp_path / "w")
    np.testing.assert_array_equal(weight.array(), NUMBERS[10:])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(weight)).array(), NUMBERS[10:])


@pytest.mark.parametrize("new", [NUMBERS + 1, NUMBERS[:5]])
def test_a_file_rewritten_in_place_is_an_error(new, tmp_path):
    weight = weight_in(tmp_path / "w")
    new.tofile(tmp_path / "w")
    with pytest.raises(nbp.FormatError, match="rewritten"):
        weight.array()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_a_forked_process_share_a_file(tmp_path):
    weight = weight_in(tmp_path / "w")

    def check(_=None):
        for _ in range(50):
            assert np.array_equal(weight.array(), NUMBERS[10:])

    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, range(3)))
    child.join()
    assert child.exitcode == 0


def test_many_files_do_not_use_up_the_descriptors(tmp_path):
    NUMBERS.tofile(tmp_path / "w")
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    files = [OpenFile(tmp_path / "w") for _ in range(3 * file_weight.MAX_OPEN_FILES)]
    assert len(os.listdir("/dev/fd")) - before <= file_weight.MAX_OPEN_FILES  # noqa: PTH208
    assert files[-1].read(4, 4).view(np.float32) == 1
