"""Export what the explorer shows, and replace nothing that the user did not ask to."""

import itertools
import os
import re
from pathlib import Path

from nbpasses.errors import InputError
from nbpasses.formats.files import blaming, user_path
from nbpasses.ops.binding import reopened
from nbpasses.runtime.model import compile
from nbpasses.widgets.outcome import Outcome


def usual_folder(graph_name: str) -> str:
    """Python imports an export by its folder's name, which so must not hide another module's."""
    stem = re.sub(r"\W+", "_", graph_name, flags=re.ASCII).strip("_").lstrip("0123456789_")
    return f"{stem[:60] or 'model'}_export"


def export(outcome: Outcome, folder: str, target: str | None, replace: bool, smaller: bool) -> Path:
    """With no `folder` it takes the usual one, numbered if that is taken and must stay.

    With `smaller`, the shapes are limits, up to which the export takes any size.
    """
    outcome.require_plan()
    path = user_path(folder or usual_folder(outcome.graph.name))
    if not replace and not folder:
        numbered = (Path(f"{path}_{number}") for number in itertools.count(2))
        path = next(each for each in itertools.chain([path], numbered) if not os.path.lexists(each))
    with blaming(path, "export to"):
        if not replace and path.is_dir() and any(path.iterdir()):
            raise InputError(
                'it already holds files. Choose another folder, or tick "replace an earlier '
                'export"; files that no export wrote stay even then'
            )
    arena, total = outcome.budgets.arena, outcome.budgets.total
    graph, up_to = outcome.graph, None
    if smaller:
        graph, up_to = reopened(graph), {value.name: value.dims for value in graph.inputs}
    model = compile(graph, outcome.passes, arena, outcome.threads, total_budget=total, up_to=up_to)
    return model.export(path, target)
