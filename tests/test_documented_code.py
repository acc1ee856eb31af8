"""A page's Python blocks run in order, in an empty folder.

The reader brings two things: the model that `nbp.load` names, for which a small Paddle model with
an image input `x` stands in, and an image `page` of the shape that `load` is given.
"""

import re
from pathlib import Path

import pytest

import nbpasses as nbp

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "name", ["README.md", "docs/api.md", "docs/explorer.md", "docs/displays.md", "docs/sizes.md"]
)
def test_the_code_runs(name, tmp_path, monkeypatch):
    text = (ROOT / name).read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert blocks
    monkeypatch.chdir(tmp_path)
    stand_in = nbp.zoo.unet(("height", "width"), batch="batch", channels=4, levels=1)
    for folder in re.findall(r"nbp\.load\(\s*\"([^\"]+)\"", "".join(blocks)):
        nbp.save(stand_in, Path(folder) / "inference.pdmodel")
    names, real_load = {}, nbp.load

    def load(*arguments, **options):
        graph = real_load(*arguments, **options)
        if graph.inputs[0].is_static:
            names.setdefault("page", nbp.zoo.sample_inputs(graph)["x"])
        return graph

    monkeypatch.setattr(nbp, "load", load)
    for block in blocks:
        exec(compile(block, name, "exec"), names)
