"""Run a tutorial's cells in this process, as a reader who has edited them would."""

import nbformat

from tests.refresh_notebooks import NOTEBOOKS

EXAMPLE = "nbp.zoo.mobilenet_v2()"


def code_cells(number):
    notebook = nbformat.read(NOTEBOOKS[number - 1], as_version=4)
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def run_cells(cells, **names):
    """The names that the cells leave. What they pass to `display` is in `shown`."""
    shown = []
    names |= {"display": shown.append, "shown": shown}
    for number, source in enumerate(cells):
        exec(compile(source, f"cell {number}", "exec"), names)
    return names


def take_the_tour(graph):
    first, *rest = code_cells(1)
    assert first.count(EXAMPLE) == 1
    return run_cells([first.replace(EXAMPLE, "own_model"), *rest], own_model=graph)
