"""Where a model comes from: memory, a folder, or Hugging Face's cache."""

import os
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import nbpasses as nbp
from tests.formats.onnx.models import floats, model_from, saved

PRODUCT = "g (float[batch, 64] x) => (float[batch, 80] y) { y = MatMul(x, w) }"
X, W = floats(3, 64), floats(64, 80)


def check_product(graph):
    np.testing.assert_allclose(nbp.interpret(graph, {"x": X})["y"], X @ W, rtol=1e-6)


@pytest.mark.parametrize(
    "form",
    [
        lambda model: model,
        lambda model: model.SerializeToString(),
        lambda model: memoryview(model.SerializeToString()),
        lambda model: SimpleNamespace(model_proto=model),
    ],
)
def test_a_model_in_memory_is_read_and_not_kept(form):
    model = model_from(PRODUCT, w=W)
    graph = nbp.load(form(model), shapes={"batch": 3})
    assert model == model_from(PRODUCT, w=W)
    model.graph.initializer[0].raw_data = bytes(W.nbytes)
    assert graph.name == "g" and graph.inputs[0].shape == (3, 64)
    check_product(graph)


def test_what_is_no_model_in_memory():
    whole = model_from(PRODUCT, w=W).SerializeToString()
    for given, cause in [
        (b"", "empty"),
        (whole[:-20], "cut short"),
        (b"<!DOCTYPE html>", "web page"),
        (onnx.ModelProto(), "no outputs"),
    ]:
        with pytest.raises(nbp.FormatError, match=f"^cannot read the .*{cause}"):
            nbp.load(given)
    for given in (None, onnx.GraphProto(), SimpleNamespace(model_proto=1)):
        with pytest.raises(nbp.InputError, match=r"torch\.onnx\.export"):
            nbp.load(given)


def test_a_model_in_memory_reads_no_file(tmp_path, monkeypatch):
    path = saved(model_from(PRODUCT, w=W), tmp_path, save_as_external_data=True, location="data")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nbp.Error, match=r"'data'.*the model's path"):
        check_product(nbp.load(path.read_bytes()))


def test_metadata_is_kept_through_passes(tmp_path):
    model = model_from(PRODUCT, w=W)
    model.producer_name, model.doc_string, model.model_version = "maker", "Reads 字.", 3
    onnx.helper.set_model_props(model, {"labels": "cat\ndog"})
    for given in (model, saved(model, tmp_path)):
        assert nbp.compile(nbp.load(given, {"batch": 3})).graph.attrs["metadata"] == {
            "producer_name": "maker",
            "producer_version": "",
            "domain": "",
            "model_version": 3,
            "doc_string": "Reads 字.",
            "graph_name": "g",
            "graph_doc_string": "",
            "metadata_props": {"labels": "cat\ndog"},
        }


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("minilm/detector.onnx", "detector"),
        ("minilm/onnx/model.onnx", "minilm"),
        ("minilm/inference_model/Model.onnx", "minilm"),
        ("models--owner--tiny-v2/snapshots/0abc/onnx/model.onnx", "tiny-v2"),
        ("models--owner--tiny-v2/snapshots/0abc/unet/model.onnx", "tiny-v2-unet"),
        ("models--owner--tiny-v2/snapshots/0abc/onnx/model_int8.onnx", "tiny-v2-model_int8"),
    ],
)
def test_a_graph_gets_a_telling_name(path, name, tmp_path):
    (tmp_path / path).parent.mkdir(parents=True)
    onnx.save(model_from(PRODUCT, w=W), tmp_path / path)
    assert nbp.load(tmp_path / path).name == name


def move_and_link(file, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    file.rename(target)
    file.symlink_to(os.path.relpath(target, file.parent))
    return target


def cached(cache, shared):
    """The files named in `shared` are in the blobs that all repositories share."""
    repository = cache / "models--owner--tiny"
    folder = repository / "snapshots" / "0abc" / "onnx"
    folder.mkdir(parents=True)
    path = saved(model_from(PRODUCT, w=W), folder, save_as_external_data=True, location="data")
    for index, file in enumerate([path, folder / "data"]):
        blob = move_and_link(file, repository / "blobs" / f"etag{index}")
        if file.name in shared:
            move_and_link(blob, cache / "blobs" / f"0{index}" / "hash")
    return path


@pytest.mark.parametrize("shared", [(), ("data",), ("model.onnx",), ("model.onnx", "data")])
def test_external_data_in_the_hub_cache(shared, tmp_path):
    check_product(nbp.load(cached(tmp_path, shared)))


@pytest.mark.parametrize("moved", ["models--owner--tiny/blobs/etag1", "blobs/01/hash", "blobs"])
def test_a_link_out_of_the_hub_cache_is_refused(moved, tmp_path):
    path = cached(tmp_path / "cache", ["data"] if moved.startswith("blobs") else [])
    move_and_link(tmp_path / "cache" / moved, tmp_path / "private")
    with pytest.raises(nbp.FormatError, match="leaves the model's folder"):
        nbp.load(path)
