"""Run the tutorials and save their outputs: `python -m tests.refresh_notebooks [NOTEBOOK ...]`.

It needs the `peers` extra, for the section on PyTorch.
"""

import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"
KERNEL_PROGRESS = re.compile(r"(\s*nbpasses: compil[^\r\n]*)+\s*")
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def refresh(path):
    notebook = nbformat.read(path, as_version=4)
    notebook.metadata = nbformat.from_dict(METADATA)
    NotebookClient(
        notebook, record_timing=False, store_widget_state=False, coalesce_streams=True
    ).execute()
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        if "NBVAL_IGNORE_OUTPUT" in cell.source:
            cell.outputs = []
        # Such a cell's results are kept for readers, but not the warnings of other libraries.
        varies = "nbval-ignore-output" in cell.metadata.get("tags", ())
        for output in list(cell.get("outputs", ())):
            is_stderr = output.get("name") == "stderr"
            if is_stderr and (varies or KERNEL_PROGRESS.fullmatch(output.text)):
                cell.outputs.remove(output)
            # A saved widget has no kernel behind it; without this entry, readers see its HTML.
            output.get("data", {}).pop(WIDGET, None)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for notebook_path in map(Path, sys.argv[1:] or NOTEBOOKS):
        refresh(notebook_path)
        sys.stdout.write(f"{notebook_path.name}: {notebook_path.stat().st_size // 1024} KiB\n")
