"""What ONNX Runtime's quantiser writes, in each of its forms, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import nbpasses as nbp
from tests.formats.onnx.models import floats, model_from, saved
from tests.memory.plans import kernels_of
from tests.runtime.test_integers import integers

NETWORK = """g (float[2, 3, 32, 30] x) => (float[2, 40] y, float[2, 40] shares) {
    a = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, stem, bias)
    b = Relu(a)
    c = MaxPool<kernel_shape=[2, 2]>(b)
    d = Conv<group=24, pads=[1, 1, 1, 1]>(c, depthwise)
    e = LeakyRelu<alpha=0.2>(d)
    f = Conv<group=2, pads=[1, 1, 1, 1]>(e, grouped, bias)
    h = Add(c, f)
    i = Sigmoid(h)
    j = Mul(h, i)
    k = Concat<axis=1>(j, c)
    l = AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(k)
    m = GlobalAveragePool(l)
    n = Flatten(m)
    o = Gemm<transB=1>(n, dense, bias)
    y = MatMul(o, last)
    shares = Softmax(y)
}"""
SHAPES = {
    "stem": (24, 3, 3, 3),
    "bias": (24,),
    "depthwise": (24, 1, 3, 3),
    "grouped": (24, 12, 3, 3),
    "dense": (24, 48),
    "last": (24, 40),
}
FEEDS = {"x": floats(2, 3, 32, 30)}


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [FEEDS]

    def get_next(self):
        return self.left.pop() if self.left else None


def static(form, activations, weights, per_channel):
    options = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    # In seven bits, the products cannot saturate ONNX Runtime's kernel for CPUs without VNNI.
    return lambda *paths: quantization.quantize_static(
        *paths, Samples(), quant_format=form, reduce_range=True, **options
    )


def dynamic(*paths):
    quantization.quantize_dynamic(*paths, weight_type=QuantType.QUInt8)


def dynamic_and_fused(source, target):
    between = source.with_name("between.onnx")
    quantization.quantize_dynamic(source, between, ["MatMul"], per_channel=True, reduce_range=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(
        between, options, disabled_optimizers=["ConvActivationFusion", "QuickGeluFusion"]
    )
    assert b"DynamicQuantizeMatMul" in target.read_bytes()


FORMS = {
    "qdq signed": static(QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, True),
    "qdq unsigned": static(QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, False),
    "operators": static(QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8, True),
    "operators signed": static(QuantFormat.QOperator, QuantType.QInt8, QuantType.QInt8, False),
    "dynamic": dynamic,
    "dynamic and fused": dynamic_and_fused,
}


def test_a_long_product_of_two_activations_has_a_kernel(tmp_path):
    text = """g (uint8[5, n] x, uint8[n, 20] z) => (uint8[5, 20] y)
        <float step = {0.01}, float wide = {0.1}, uint8 zero = {128}> {
        y = QLinearMatMul(x, step, zero, z, step, zero, wide, zero)
    }"""
    path = saved(model_from(text), tmp_path)
    feeds = {"x": integers(np.uint8, 5, 700), "z": integers(np.uint8, 700, 20)}
    model = nbp.compile(nbp.load(path, shapes={name: x.shape for name, x in feeds.items()}))
    (expected,) = onnxruntime.InferenceSession(path).run(None, feeds)
    assert "reference" not in kernels_of(model.plan) and len(np.unique(expected)) > 50
    assert np.abs(model.run(feeds)["y"].astype(int) - expected).max() <= 1


@pytest.mark.parametrize("form", FORMS)
def test_each_form_runs_on_integer_kernels_and_agrees(form, tmp_path):
    weights = {name: floats(*shape) / 5 for name, shape in SHAPES.items()}
    path = tmp_path / "quantized.onnx"
    FORMS[form](saved(model_from(NETWORK, **weights), tmp_path), path)
    expected = onnxruntime.InferenceSession(path).run(None, FEEDS)
    graph = nbp.load(path)
    model = nbp.compile(graph, threads=1)
    assert "integer_matmul" in kernels_of(model.plan) and "reference" not in kernels_of(model.plan)
    for outputs in (model.run(FEEDS), nbp.interpret(graph, FEEDS)):
        for actual, wanted in zip(outputs.values(), expected, strict=True):
            # A last digit can move a rounding, so a few results may be a step or two of 255 off.
            steps = np.abs(actual - wanted) / (np.ptp(wanted) / 255)
            assert steps.mean() < 0.3 and steps.max() < 4
