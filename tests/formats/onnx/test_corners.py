import pytest

import nbpasses as nbp
from tests.formats.onnx.corners import CORNERS, UNSAVED


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize("name", CORNERS)
def test_a_corner_is_read_as_onnxruntime_runs_it(name, open_sizes):
    corner = CORNERS[name]
    graph = nbp.load(corner.model(open_sizes))
    corner.check(nbp.interpret(graph, corner.feeds)["y"])
    corner.check(nbp.compile(graph, threads=1).run(corner.feeds)["y"])


@pytest.mark.parametrize("name", [name for name in CORNERS if name not in UNSAVED])
def test_a_corner_survives_saving(name, tmp_path):
    """`to_graph` takes each op as Paddle 2 does, and `load` also puts ours back together."""
    corner = CORNERS[name]
    path = nbp.save(nbp.load(corner.model(open_sizes=False)), tmp_path)
    for graph in (nbp.Program.load(path).to_graph(), nbp.load(path)):
        corner.check(nbp.interpret(graph, corner.feeds)["y"])
