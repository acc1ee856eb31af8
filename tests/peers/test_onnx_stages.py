"""A small two-stage detector, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import nbpasses as nbp
from tests.formats.onnx.models import floats, model_from, saved
from tests.memory.plans import kernels_of

DETECTOR = """g (float[1, 3, 40, 48] x, float[1, 60, 4] boxes, float[1, 1, 60] scores, float least)
    => (float[N, 5] classes, float[N, 4] kept) {
    features = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, stem)
    rows = NonMaxSuppression(boxes, scores, limit, overlap, least)
    chosen = Gather<axis=1>(rows, two)
    images = Gather<axis=1>(rows, zero)
    all = Gather(boxes, zero)
    kept = Gather(all, chosen)
    crops = RoiAlign<output_height=5, output_width=4, spatial_scale=0.5>(features, kept, images)
    inner = Conv(crops, head)
    active = Relu(inner)
    flat = Flatten(active)
    classes = MatMul(flat, last)
}"""


@pytest.mark.parametrize("least", [-9, 1, 9])
def test_the_box_head_runs_on_kernels_for_any_number_of_boxes(least, tmp_path):
    numbers = {"limit": [50], "overlap": np.float32([0.4]), "zero": 0, "two": 2}
    weights = {"stem": floats(16, 3, 3, 3), "head": floats(20, 16, 3, 3), "last": floats(120, 5)}
    path = saved(model_from(DETECTOR, **weights, **numbers), tmp_path)
    corners = np.abs(floats(1, 60, 4)) * 12
    corners[..., 2:] += corners[..., :2] + 2
    feeds = {"x": floats(1, 3, 40, 48), "boxes": corners - 3, "scores": floats(1, 1, 60)}
    feeds["least"] = np.array(least, np.float32)
    expected = onnxruntime.InferenceSession(path).run(None, feeds)
    model = nbp.compile(nbp.load(path))
    for actual, wanted in zip(model.run(feeds).values(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5 * np.abs(wanted).max(initial=0))
    assert (len(expected[0]) > 0) == (least < 9)
    if least < 9:
        assert {"conv", "matmul"} <= set(kernels_of(model.later_plans[0]))
