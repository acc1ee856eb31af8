"""Fused attention ops whose cache is carried, beside ONNX Runtime with the cache fed back."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import nbpasses as nbp
from nbpasses.kernels.kinds.extend import Keep
from tests.formats.onnx.models import floats

MODEL = """<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
layer (float[batch, tokens, 64] q, float[batch, tokens, 32] k, float[batch, tokens, 32] v,
       float[batch, 2, past, 16] past_key, float[batch, 2, past, 16] past_value,
       int32[batch] last, int32 total)
=> (float[batch, tokens, 64] y,
    float[batch, 2, all, 16] present_key, float[batch, 2, all, 16] present_value)
{{ y, present_key, present_value = {} }}"""
OPS = {
    "Attention": "Attention<is_causal = 1, q_num_heads = 4, kv_num_heads = 2>"
    "(q, k, v, , past_key, past_value)",
    "GroupQueryAttention": "com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>"
    "(q, k, v, past_key, past_value, last, total)",
}


@pytest.mark.parametrize("op", OPS)
def test_the_cache_of_a_fused_op_grows_in_place(op):
    data = onnx.parser.parse_model(MODEL.format(OPS[op])).SerializeToString()
    peer, model = ort.InferenceSession(data), nbp.compile(nbp.load(data), carry="auto")
    state, cache = model.new_state(), dict.fromkeys(("past_key", "past_value"), floats(2, 2, 0, 16))
    for tokens in (5, *[1] * 8):
        total = state.length + tokens
        feeds = {
            name: floats(2, tokens, width, seed=3 * total + index)
            for index, (name, width) in enumerate({"q": 64, "k": 32, "v": 32}.items())
        }
        feeds |= {"last": np.full(2, total - 1, np.int32), "total": np.array(total, np.int32)}
        expected, *presents = peer.run(None, feeds | cache)
        cache = dict(zip(cache, presents, strict=True))
        np.testing.assert_allclose(model.run(feeds, state=state)["y"], expected, atol=1e-5)
    np.testing.assert_array_equal(state["past_key"], cache["past_key"])
    assert sum(isinstance(step.kind, Keep) for step in model.plan.steps) == 2
    assert (len(model._plans.first.open.executors), model._plans.first.plans) == (2, [])
