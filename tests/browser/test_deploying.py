"""From the explorer towards a deployment: what fits, and an export."""

import runpy

import numpy as np
from playwright.sync_api import expect

import nbpasses as nbp
from tests.browser.lab import enter, press

GRAPH = """b = nbp.GraphBuilder("soft")
graph = b.build(y=b.softmax(b.input("x", ("rows", 64))))"""


def test_growth_and_export(lab):
    page, scope = lab.page, {"nbp": nbp}
    exec(GRAPH, scope)
    explore = "nbp.explore(graph, shapes={'rows': 4}, threads=1)"
    lab.create("deploy.ipynb", f"import nbpasses as nbp\n{GRAPH}\n{explore}")
    lab.run_cell(0)
    enter(page, "fits in", "lots")
    expect(page.locator(".nbp-growth .nbp-error")).to_contain_text("not a size")
    enter(page, "fits in", "1MiB")
    found = nbp.growth(scope["graph"], None, "1MiB", shapes={"rows": 4}, threads=1)
    expect(page.locator(".nbp-answer")).to_have_text(found.answer.replace("`", ""))
    expect(page.locator(".nbp-growth svg")).to_be_visible()

    press(page, "Export")
    enter(page, "folder", ".")
    expect(page.locator(".nbp-summary .nbp-error")).to_contain_text("already holds files")
    page.get_by_label("smaller sizes too").check()
    enter(page, "folder", "out/soft")
    expect(page.locator(".nbp-summary .nbp-printed")).to_contain_text("Exported to")
    run = runpy.run_path(str(lab.folder / "out/soft/__init__.py"))["run"]
    x = np.random.default_rng(0).standard_normal((3, 64), np.float32)
    np.testing.assert_allclose(run({"x": x})["y"], np.exp(x) / np.exp(x).sum(1)[:, None], rtol=1e-5)
