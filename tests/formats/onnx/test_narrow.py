"""Weights of 16 and 4 bits in each place that a file can hold them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import nbpasses as nbp
from tests.formats.onnx.models import floats, model_from, saved

X, SCALES = floats(3, 97), floats(4, 101)
HALVES = floats(97, 101).astype(ml_dtypes.bfloat16)
NIBBLES = (floats(97, 101) * 4).clip(-8, 7).astype(np.int8).astype(ml_dtypes.int4)
FORMS = {
    "bfloat16": ("v = Cast<to = 1>(w)", HALVES, HALVES.astype(np.float32)),
    "int4": (
        "v = DequantizeLinear<axis = 0, block_size = 32>(w, s)",
        NIBBLES,
        NIBBLES.astype(np.float32) * SCALES.repeat(32, 0)[:97],
    ),
}


def product(line, codes):
    text = f"g (float[3, 97] x) => (float[3, 101] y) {{ {line} y = MatMul(x, v) }}"
    return model_from(text, 21, w=codes, s=SCALES)


@pytest.mark.parametrize("place", ["memory", "fields", "file", "external"])
@pytest.mark.parametrize("format", FORMS)
def test_a_weight_stays_narrow(format, place, tmp_path):
    line, codes, wide = FORMS[format]
    model = product(line, codes)
    if place == "fields":
        tensor = model.graph.initializer[0]
        tensor.CopyFrom(helper.make_tensor("w", tensor.data_type, codes.shape, codes.ravel()))
    if place in ("file", "external"):
        model = saved(model, tmp_path, save_as_external_data=place == "external")
    graph = nbp.load(model)
    assert [value.weight.format for value in graph.weights] == [format]
    np.testing.assert_allclose(nbp.interpret(graph, {"x": X})["y"], X @ wide, atol=1e-4)


def test_a_bfloat16_network_takes_and_gives_float32():
    text = "g (bfloat16[3, 97] x) => (bfloat16[3, 101] y) { y = MatMul(x, w) }"
    graph = nbp.load(model_from(text, w=HALVES))
    expected = X @ HALVES.astype(np.float32)
    np.testing.assert_allclose(nbp.interpret(graph, {"x": X})["y"], expected, atol=1e-4)


def test_a_cut_tensor_of_nibbles_is_a_format_error(tmp_path):
    model = product(*FORMS["int4"][:2])
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:-1]
    onnx.save(model, tmp_path / "cut.onnx")
    with pytest.raises(nbp.FormatError, match="does not fit"):
        nbp.load(tmp_path / "cut.onnx")
