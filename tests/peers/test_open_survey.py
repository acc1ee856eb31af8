"""PyTorch's exports with open dimensions get one plan, with ONNX Runtime's answers."""

import pytest

from benchmarks import accuracy
from benchmarks.survey import open_sizes

# Each works its paddings out from the sizes, in its own way.
NAMES = ["same_padding", "padded_unet"]


@pytest.mark.parametrize("name", NAMES)
def test_one_plan_serves_the_stream(name):
    open_sizes.export_missing(NAMES)
    row = open_sizes.measure(name)
    assert (row.plans_without_hint, row.plans_with_limits) == (2, 1)
    assert row.error < accuracy.LIMIT
