"""The passes written for ONNX exports also recognise the attention of `paddle.nn`."""

import numpy as np
import paddle

import nbpasses as nbp
from benchmarks import accuracy, engines


def test_paddle_transformer_encoder(tmp_path):
    paddle.seed(0)
    encoder = paddle.nn.TransformerEncoder(paddle.nn.TransformerEncoderLayer(32, 4, 64), 2)
    encoder.eval()
    spec = paddle.static.InputSpec
    specs = [spec([None, None, 32], "float32", "x"), spec([None, 1, 1, None], "bool", "mask")]
    paddle.jit.save(encoder, str(tmp_path / "inference"), input_spec=specs)
    graph = nbp.load(tmp_path)
    assert nbp.DfgPassManager().run(graph).graph.op_counts()["attention"] == 2
    rng = np.random.default_rng(0)
    feed = {
        "x": rng.standard_normal((2, 9, 32), np.float32),
        "mask": rng.random((2, 1, 1, 9)) > 0.3,
    }
    expected = engines.oracle(tmp_path / "inference.json")(feed)
    assert accuracy.error(nbp.compile(graph).run(feed), expected) < 1e-5
