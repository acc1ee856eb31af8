"""The recorded answers are ONNX Runtime's, and Paddle gives them for the saved models."""

import onnx
import pytest

import nbpasses as nbp
from benchmarks import engines
from tests.formats.onnx.corners import CORNERS, UNSAVED

SAVED_OPEN = ("nearest by 1.2", "nearest to the same size", "linear to the same size")
SAVED_OPEN += ("slice from before the start", "fewer indices than data", "ties in a grid")
SAVED_OPEN += ("tall whole average", "stretched dividend")


@pytest.mark.parametrize("name", CORNERS)
def test_a_corner(name, tmp_path):
    corner, path = CORNERS[name], tmp_path / "corner.onnx"
    for open_sizes in (False, True):
        onnx.save(corner.model(open_sizes), path)
        corner.check(*engines.oracle(path)(corner.feeds))
        if name in SAVED_OPEN or not (open_sizes or name in UNSAVED):
            saved = nbp.save(nbp.load(path), tmp_path / "saved")
            for optimize in (False, True):
                corner.check(*engines.paddle(saved, optimize=optimize)(corner.feeds))
