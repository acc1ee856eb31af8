"""Files in which DynamicQuantizeLinear finds one scale for a whole activation."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.formats.onnx.models import floats, model_from

BLOCKS, WIDTH, WIDE = 7, 32, 256


def _codes(*shape, dtype=np.int8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype)


def _dense(x, y, weight):
    return f"""
        {y}_q, {y}_s, {y}_z = DynamicQuantizeLinear({x})
        {y}_i = MatMulInteger({y}_q, {weight}, {y}_z)
        {y}_f = Cast<to=1>({y}_i)
        {y}_t = Mul({y}_s, {weight}_scale)
        {y} = Mul({y}_f, {y}_t)"""


def feed_forward():
    """More blocks than recomputation has patience for, were it to wait for the peak to fall."""
    body = "".join(
        f"""{_dense(f"x{n}", f"a{n}", "up")}
        b{n} = Relu(a{n}) {_dense(f"b{n}", f"c{n}", "down")}
        x{n + 1} = Add(x{n}, c{n})"""
        for n in range(BLOCKS)
    )
    weights = {"up": _codes(WIDTH, WIDE), "up_scale": (1 + np.abs(floats(WIDE))) / 1000}
    weights |= {"down": _codes(WIDE, WIDTH), "down_scale": np.float32(0.001)}
    shape = f"float[4, 128, {WIDTH}]"
    graph = nbp.load(model_from(f"g ({shape} x0) => ({shape} x{BLOCKS}) {{ {body} }}", **weights))
    return graph, {"x0": floats(4, 128, WIDTH)}, weights


def convolution(result="y"):
    """Newer quantisers round the bias to steps of the product, at run time."""
    text = f"""g (float[1, 16, 50] x) => (float[1, 24, 50] {result}) {{
        q, s, z = DynamicQuantizeLinear(x)
        i = ConvInteger<pads=[1, 1]>(q, w, z, zero)
        t = Mul(s, scale)
        steps = Div(bias, t)
        whole = Floor(steps)
        b = Cast<to=6>(whole)
        shaped = Reshape(b, shape)
        total = Add(i, shaped)
        f = Cast<to=1>(total)
        y = Mul(f, t)
        unscaled = Mul(f, scale)
    }}"""
    weights = {"w": _codes(24, 16, 3, dtype=np.uint8), "zero": np.uint8(120), "bias": floats(24)}
    weights |= {"scale": np.float32(0.002), "shape": np.array([1, -1, 1])}
    return nbp.load(model_from(text, **weights)), {"x": floats(1, 16, 50)}, weights


def _error(model, feeds, wanted):
    (actual,) = model.run(feeds).values()
    return np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)


def test_a_budget_recomputes_the_wide_tensors_and_changes_no_bit():
    graph, feeds, _ = feed_forward()
    wide_bytes = 4 * feeds["x0"].size // WIDTH * WIDE
    default = nbp.compile(graph, threads=1)
    assert wide_bytes < default.plan.arena_bytes < 1.2 * wide_bytes  # Its bytes are never whole.
    tight = nbp.compile(graph, threads=1, budget=wide_bytes // 2)
    np.testing.assert_equal(tight.run(feeds), default.run(feeds))


@pytest.mark.parametrize(("arithmetic", "tolerance"), [(None, 0.03), ("float32", 1e-5)])
def test_quantize_keeps_the_codes_and_streams(arithmetic, tolerance):
    graph, feeds, weights = feed_forward()
    result = nbp.quantize(graph, weights="int8", arithmetic=arithmetic)
    held = [node.inputs[1].weight for node in result.graph.nodes if node.op == "matmul"]
    for weight, name in zip(held, ["up", "down"] * BLOCKS, strict=True):
        np.testing.assert_array_equal(weight.codes.array(), weights[name])
        assert weight.arithmetic == (arithmetic or "int8")
    x, (up, down) = feeds["x0"], (weights[n] * weights[f"{n}_scale"] for n in ("up", "down"))
    for _ in range(BLOCKS):
        x = x + np.maximum(x @ up, 0) @ down
    model = nbp.compile(result.graph, threads=1)
    assert _error(model, feeds, x) < tolerance
    assert model.plan.arena_bytes < 4 * x.size // WIDTH * WIDE / 2


def test_quantize_gives_a_convolution_its_float_bias_again():
    graph, feeds, weights = convolution()
    narrow = nbp.quantize(graph, weights="int8", arithmetic="float32").graph
    assert "choose_quantization" not in narrow.op_counts()
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(feeds["x"][0], ((0, 0), (1, 1))), 3, 1
    )
    filters = (weights["w"] - 120.0) * weights["scale"]
    wanted = np.einsum("ctk,fck->ft", windows, filters) + weights["bias"][:, None]
    assert _error(nbp.compile(narrow, threads=1), feeds, wanted) < 1e-5


def test_a_product_that_is_not_scaled_back_stays():
    with pytest.warns(UserWarning, match="nothing can be narrowed"):
        assert (
            "integer_conv2d"
            in nbp.quantize(convolution("unscaled")[0], weights="int8").graph.op_counts()
        )
