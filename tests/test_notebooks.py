"""nbval runs the tutorials. These tests guard what it cannot see."""

import re

import nbformat
import pytest

from tests.refresh_notebooks import NOTEBOOKS, WIDGET


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_tutorial_is_saved_as_run_from_top_to_bottom(path):
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    # nbval does not compare the outputs of a cell that was saved without running.
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any("assert " in cell.source for cell in cells)
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
        assert WIDGET not in output.get("data", {})
    for target in re.findall(r"\]\(([^)]+\.ipynb)\)", "".join(c.source for c in notebook.cells)):
        assert (path.parent / target).is_file()
    assert path.stat().st_size < 300_000
