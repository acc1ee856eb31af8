"""A quantised network comes back from a saved program as the same ops, with the same numbers."""

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.formats.paddle.schema import ProgramDesc
from tests.formats.onnx.models import floats, model_from
from tests.formats.paddle.graphs import op, program

QUANTISED = ("quantize", "dequantize", "choose_quantization", "integer_matmul", "integer_conv2d")
QUANTISED += ("round",)
BODIES = {
    "dynamic": """q, s, z = DynamicQuantizeLinear(x) t = MatMulInteger(q, matrix, z, zeros)
        f = Cast<to = 1>(t) y = Mul(f, s)""",
    "convolution": """q = QuantizeLinear(x, scale, zero)
        c = QLinearConv<pads = [1, 0, 1, 0]>(
            q, scale, zero, filters, scales, zeros, scale, zero, bias)
        y = DequantizeLinear(c, scale, zero)""",
    "gemm": """r = Flatten<axis = 3>(x) q = QuantizeLinear(r, scale, zero)
        y = com.microsoft.QGemm(q, scale, zero, matrix, scales, zeros, bias)""",
    "weights": "w = DequantizeLinear<axis = 0>(filters, scales, zeros) c = Conv(x, w) y = Round(c)",
}


@pytest.mark.parametrize("count", [1, 4, 80], ids="{} filters".format)
@pytest.mark.parametrize("name", BODIES)
def test_a_quantised_network_comes_back_whole(name, count, tmp_path):
    weights = {
        "matrix": (floats(6, count) * 30).astype(np.int8),
        "filters": (floats(count, 4, 3, 1) * 30).astype(np.int8),
        "zeros": (floats(count) * 3).astype(np.int8),
        "bias": (floats(count) * 900).astype(np.int32),
        "scales": np.abs(floats(count)) / 99,
        "scale": np.float32(0.05),
        "zero": np.uint8(131),
    }
    model = model_from(f"g (float[n, 4, 5, 6] x) => (y) {{ {BODIES[name]} }}", **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    graph, feeds = nbp.load(model), {"x": floats(2, 4, 5, 6)}
    again = nbp.load(nbp.save(graph, tmp_path))
    nbp.verify(again)
    before, after = graph.op_counts(), again.op_counts()
    assert {kind: after[kind] for kind in QUANTISED} == {kind: before[kind] for kind in QUANTISED}
    assert not any(value.dtype == np.float64 for value in again.values)
    np.testing.assert_array_equal(
        nbp.interpret(again, feeds)["y"], nbp.interpret(graph, feeds)["y"]
    )


@pytest.mark.parametrize(("zero", "high", "whole"), [(1, 127, 1), (1.5, 127, 0), (1, 100, 0)])
def test_the_form_of_0_2_is_read_and_what_is_only_like_it_stays(zero, high, whole, tmp_path):
    ops = [
        op("elementwise_div", "a", X="x", Y="scale"),
        op("round", "b", X="a"),
        op("elementwise_add", "c", X="b", Y="zero"),
        op("clip", "d", {"min": -128.0, "max": float(high)}, X="c"),
        op("cast", "y", {"out_dtype": 21}, X="d"),
    ]
    weights = {"scale": np.array(0.5, np.float32), "zero": np.array(zero, np.float32)}
    path = program(*ops, shape=(4,), weights=weights).save(tmp_path)
    message = ProgramDesc.FromString(path.read_bytes())
    message.ClearField("op_version_map")
    path.write_bytes(message.SerializeToString())
    graph = nbp.load(path)
    assert graph.op_counts()["quantize"] == whole
    y = nbp.interpret(graph, {"x": np.float32([0.25, 0.75, 1.25, 99])})["y"]
    assert y.tolist() == [1, 3, 3, high]
