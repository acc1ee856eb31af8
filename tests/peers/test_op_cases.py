"""The graphs of `benchmarks.ops` give ONNX Runtime's answers, and stay on kernels."""

import pytest

import nbpasses as nbp
from benchmarks import accuracy, engines
from benchmarks.op_cases import CASES
from benchmarks.ops import write_case
from tests.memory.plans import kernels_of

ON_NUMPY = ("tan", "stft", "dft", "nms", "compress")


@pytest.mark.parametrize("name", CASES)
def test_a_common_op(name, tmp_path):
    path, feeds = write_case(name, tmp_path)
    model = nbp.compile(nbp.load(path), threads=2)
    assert accuracy.error(model.run(feeds), engines.oracle(path)(feeds)) < 1e-4
    assert ("reference" in kernels_of(model.plan)) == (name in ON_NUMPY)
