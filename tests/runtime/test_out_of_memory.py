"""Work that the process has no room for is refused by name, and the model stays usable."""

import subprocess
import sys

import pytest

PROGRAM = """
import resource
import numpy as np, nbpasses as nbp

def refusal(action):
    try:
        action()
    except nbp.Error as error:
        return str(error)

b = nbp.GraphBuilder()
x = b.input("x", ("n", 1))
graph = b.build(y=b.expand(x, shape=[b.shape(x)[:1], 100_000], name="wide"))
model, small = nbp.compile(graph, threads=1), {"x": np.ones((2, 1))}
model.run(small)
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
for run in (model.run, model.profile, model.stepper, lambda feeds: nbp.interpret(graph, feeds)):
    assert "wide: float32[100000, 100000], of 37.25 GiB" in refusal(
        lambda: run({"x": np.ones((100_000, 1))})
    )
    assert model.run(small)["y"].sum() == 200_000
assert "input `x`" in refusal(lambda: model.run({"x": np.broadcast_to(1.0, (10**10, 1))}))

b = nbp.GraphBuilder()
weight = b.full(shape=(100_000, 100_000), value=1, name="vast")
assert "vast" in refusal(lambda: nbp.compile(b.build(y=b.input("x", (1, 100_000)) @ weight)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_oversized_work():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
