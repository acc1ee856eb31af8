"""The explorer as a person uses it. The kernel's own figures are the oracle for what is shown."""

import re

from playwright.sync_api import expect

import nbpasses as nbp
from nbpasses.passes import DEFAULT_PIPELINE
from nbpasses.units import format_bytes
from tests.browser.lab import enter, press, settle

HOSTILE = "<img src=//example.invalid/x onerror=console.error(1)>$x$"


def arena_text(without=None, size=32):
    passes = [name for name in DEFAULT_PIPELINE if name != without]
    return format_bytes(nbp.compile(nbp.zoo.teaching(size), passes, threads=1).plan.arena_bytes)


def test_toggle_select_step_and_run(lab):
    page = lab.page
    lab.create("use.ipynb", "import nbpasses as nbp\nnbp.explore(nbp.zoo.teaching(), threads=1)")
    lab.command("notebook:run-all-cells")
    arena, ops = page.locator(".nbp-figure-arena b"), page.locator(".nbp-canvas .op")
    expect(arena).to_have_text(arena_text())
    expect(ops).to_have_count(5)

    page.get_by_label("stream_pass").uncheck()
    assert arena_text("stream_pass") != arena_text()
    expect(arena).to_have_text(arena_text("stream_pass"))
    settle(page)
    expect(page.locator('[data-name="memory_optimize_pass"]')).to_contain_text(
        re.compile("KiB|same")
    )
    expect(page.get_by_label("dead_code_pass")).to_be_hidden()
    page.locator(".nbp-family", has_text="Cleanup").get_by_role("button").click()
    expect(page.get_by_label("dead_code_pass")).to_be_checked()

    buffer = page.locator('.buffer[data-op="widen"]').first
    buffer.hover()
    expect(page.locator(".nbp-tip")).to_contain_text("256.00 KiB")
    expect(page.locator(".nbp-canvas .nbp-hovered")).to_have_attribute("data-key", "widen")
    buffer.click()
    expect(page.locator(".nbp-canvas .nbp-selected")).to_have_attribute("data-key", "widen")
    expect(page.locator(".nbp-details")).to_contain_text("1×64×32×32")
    page.locator('.nbp-canvas [data-key="pool"]').click()
    expect(page.locator(".nbp-map .nbp-selected")).to_have_attribute("data-op", "pool")

    status = page.locator(".nbp-status")
    press(page, "Step")
    expect(status).to_contain_text("Call 1,")
    first_bytes = page.locator(".nbp-run image").first.get_attribute("href")
    press(page, "Step")
    expect(status).to_contain_text("Call 2,")
    expect(page.locator(".nbp-run image").first).not_to_have_attribute("href", first_bytes)
    expect(page.locator(".nbp-canvas .nbp-running")).to_have_attribute("data-key", "stem")
    press(page, "Back")
    expect(page.locator(".nbp-run image").first).to_have_attribute("href", first_bytes)
    press(page, "Play")
    expect(status).to_contain_text("finished")
    press(page, "Run")
    expect(page.locator(".nbp-verdict")).to_contain_text("matches the reference")

    press(page, "fold_affine")
    expect(page.locator(".nbp-canvas .op.removed")).to_contain_text("batch_norm")

    enter(page, "budget", "1kB")
    expect(page.locator(".nbp-summary .nbp-error")).to_contain_text("no plan fits")
    expect(arena).to_have_text(arena_text("stream_pass"))
    press(page, "Default")
    expect(arena).to_have_text(arena_text())

    light = page.locator(".nbp-graph").evaluate("pane => getComputedStyle(pane).backgroundColor")
    lab.use_theme("Dark")
    expect(page.locator(".nbp-graph")).not_to_have_css("background-color", light)
    lab.use_theme("Light")


def test_a_large_graph_with_open_shapes_and_a_hostile_name(lab):
    page = lab.page
    graph = f"graph = nbp.zoo.mobilenet_v2('side')\ngraph.nodes[-2].name = {HOSTILE!r}"
    lab.create("large.ipynb", f"import nbpasses as nbp\n{graph}\nnbp.explore(graph)", "graph")
    lab.command("notebook:run-all-cells")
    expect(page.locator(".nbp-memory")).to_contain_text("open dimensions")
    enter(page, "x", "1x3x64x64")
    expect(page.locator(".nbp-map .buffer").first).to_be_visible()
    settle(page)

    page.locator('.nbp-canvas .block[data-key$="stage2"]').click()
    expect(page.locator('.nbp-canvas .block[data-key$="stage2/block1"]')).to_be_visible()
    enter(page, "Search", "onerror")
    expect(page.locator(".nbp-details .nbp-subject")).to_have_text(HOSTILE)
    expect(page.locator(".nbp-canvas .nbp-selected")).to_be_in_viewport()

    press(page, "Open all")
    expect(page.locator(".nbp-canvas .block")).to_have_count(0)
    press(page, "Fit")
    assert page.locator(".nbp-canvas").evaluate("box => box.scrollHeight <= box.clientHeight")

    plot = page.locator(".nbp-map .timeline")
    plot.scroll_into_view_if_needed()
    place = plot.bounding_box()
    page.mouse.move(place["x"] + place["width"] / 2, place["y"] + 10)
    page.mouse.down()
    page.mouse.move(place["x"] + place["width"] * 0.7, place["y"] + 10, steps=3)
    page.mouse.up()
    expect(plot).not_to_have_attribute("data-start", "0")

    moved, target = '[data-name="mkldnn_inplace_pass"]', '[data-name="stream_pass"]'
    page.locator(moved).drag_to(page.locator(target))
    expect(page.locator(f".nbp-entry:has({target}) + * + .nbp-entry > {moved}")).to_be_visible()


def test_saved_outputs_read_in_an_untrusted_notebook(lab):
    lab.open("01-tour.ipynb")
    outputs = lab.page.locator(".jp-OutputArea-output")
    expect(outputs.first).to_contain_text("Graph mobilenet_v2")
    expect(outputs.last).to_contain_text("arena")
    assert not lab.page.evaluate("jupyterapp.shell.currentWidget.model.cells.get(1).trusted")
    widths = outputs.locator("img").evaluate_all(
        "images => Promise.all(images.map(one => one.decode().then(() => one.naturalWidth)))"
    )
    assert len(widths) >= 3 and min(widths) > 100
