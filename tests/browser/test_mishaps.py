"""The explorer off its happy path: restarts, fast typing, faulty passes and loops."""

import re

import nbformat
from playwright.sync_api import expect

import nbpasses as nbp
from nbpasses.passes import DEFAULT_PIPELINE
from nbpasses.units import format_bytes
from tests.browser.lab import enter, field, press, settle

START = "import sys, time\nimport nbpasses as nbp\n"
EXPLORE = "nbp.explore(nbp.zoo.teaching('side'), shapes={'side': 32}, threads=1)"
UNSTREAMED = [name for name in DEFAULT_PIPELINE if name != "stream_pass"]
# The pass list measures only while the pointer rests. Timers fire in order, so once REST has ended,
# the list has tried to.
FIDGET = "setInterval(() => document.dispatchEvent(new Event('pointermove')), 50)"
REST = "timer => { clearInterval(timer); return new Promise(done => setTimeout(done, 700)) }"
# The copy ends some time after the click.
PASTE = """async () => {
    for (const end = Date.now() + 60_000; Date.now() < end; ) {
        const text = await navigator.clipboard.readText();
        if (text) return text;
    }
}"""


def arena_text(size=32, passes=None, budget=None):
    model = nbp.compile(nbp.zoo.teaching(size), passes, budget, threads=1)
    return format_bytes(model.plan.arena_bytes)


def started(lab, name, *cells):
    lab.create(name, START + cells[0], *cells[1:])
    lab.run_cell(0)
    expect(lab.page.locator(".nbp-map svg")).to_be_visible()
    settle(lab.page)
    return lab.page, lab.page.locator(".nbp-figure-arena b")


def test_run_save_restart_and_reopen(lab):
    page, arena = started(lab, "kept.ipynb", EXPLORE)
    page.get_by_label("stream_pass").uncheck()
    expect(page.locator(".nbp-still")).to_contain_text(arena_text(32, UNSTREAMED))
    lab.command("docmanager:save")
    lab.open("kept.ipynb")  # The kernel runs on, and the picture must still follow it.
    fidget = page.evaluate(FIDGET)  # So that passes are still unmeasured at the restart.
    enter(page, "x", "1x3x48x48")
    expect(arena).to_have_text(last := arena_text(48, UNSTREAMED))
    press(page, "Run")
    expect(page.locator(".nbp-still")).to_contain_text("matches the reference")
    expect(page.locator(".nbp-still")).to_be_hidden()
    lab.command("docmanager:save")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(page.locator(".nbp-explorer.jupyter-widgets-disconnected")).to_contain_text(last)
    expect(page.locator(".nbp-passes")).to_contain_text("…")
    page.evaluate(REST, fidget)
    expect(page.locator(".nbp-error:visible")).to_have_count(0)
    page.get_by_label("stream_pass").click()
    expect(page.locator(".nbp-passes .nbp-error")).to_contain_text("Run the cell again")
    expect(page.get_by_label("stream_pass")).not_to_be_checked()
    lab.command("docmanager:save")

    notebook = nbformat.read(lab.folder / "kept.ipynb", 4)
    notebook.cells[0].source += "\n# Edited elsewhere, so no longer signed."
    nbformat.write(notebook, lab.folder / "sent.ipynb")
    for name, trusted in (("kept.ipynb", True), ("sent.ipynb", False)):
        lab.open(name)
        assert page.evaluate("jupyterapp.shell.currentWidget.model.cells.get(0).trusted") == trusted
        output = page.locator(".jp-OutputArea:visible")
        if trusted:
            expect(output).to_contain_text("model not found")  # It is there, and must not be seen.
        expect(page.locator(".nbp-still img")).to_be_visible()
        text = output.inner_text()
        assert text.strip().startswith("Explorer teaching: footprint") and f"arena {last}" in text
        assert "1×3×48×48" in text and "stream_pass" in text and arena_text() not in text
    lab.problems = [text for text in lab.problems if "widget model not found" not in text]


def test_typing_through_both_fields_at_speed(lab):
    slow = "def slow(graph):\n    time.sleep(0.2)\n"
    explore = EXPLORE.replace("threads", "passes=[slow, *nbp.passes.DEFAULT_PIPELINE], threads")
    page, arena = started(lab, "typing.ipynb", slow + explore)
    shape, budget, keys = field(page, "x"), field(page, "budget"), page.keyboard
    for size, limit, delay in ((64, "1000KiB", 0), (40, "123456", 90)):
        shape.click(click_count=3)
        keys.type(f"1x3x{size}x{size}")
        keys.press("Tab")
        keys.type(limit, delay=delay)  # The shape's answer comes in the middle of the slow one.
        keys.press("Enter")
        expect(arena).to_have_text(arena_text(size, budget=limit))
        expect(page.locator(".nbp-edited")).to_have_count(0)
        expect(budget).to_have_value(limit)
        expect(budget).to_be_focused()

    enter(page, "x", "1x3x512x512")
    expect(page.locator(".nbp-summary .nbp-error")).to_contain_text("no plan fits")
    expect(shape).to_have_class("nbp-edited")
    enter(page, "budget", "64MiB")
    expect(arena).to_have_text(arena_text(512, budget="64MiB"))
    expect(page.locator(".nbp-edited, .nbp-error:visible")).to_have_count(0)
    enter(page, "budget", "lots")
    expect(page.locator(".nbp-summary .nbp-error")).to_contain_text("not a size")
    keys.press("Escape")
    expect(budget).to_have_value("64MiB")

    enter(page, "budget", " ")
    expect(arena).to_have_text(arena_text(512))
    page.get_by_label("stream_pass").focus()
    for passes in (UNSTREAMED, None):
        keys.press("Space")
        expect(arena).to_have_text(arena_text(512, passes))


def test_a_faulty_pass(lab):
    def mine(body):
        return f"@nbp.register_pass\ndef mine(node):\n    {body}"

    page, arena = started(lab, "faulty.ipynb", f"explorer = {EXPLORE}\nexplorer", "pass")
    tick, error = page.get_by_label("mine", exact=True), page.locator(".nbp-passes .nbp-error")
    lab.run_cell(1, mine("print('looking'); sys.exit(1)"))
    tick.click()
    expect(error).to_contain_text(re.compile("`mine` failed.*line 3.*`stem`", re.DOTALL))
    expect(page.locator(".nbp-passes .nbp-printed")).to_contain_text("looking")
    expect(tick).not_to_be_checked()
    expect(arena).to_have_text(arena_text())

    lab.run_cell(1, mine("node.hints['mine'] = 1"))
    expect(error).to_be_hidden()
    tick.check()
    lab.run_cell(1, "explorer.session.move('mine', 99)")
    expect(page.locator(".nbp-pass").last).to_have_attribute("data-name", "mine")
    lab.run_cell(1, mine("node.hints.pop('stream', None)"))
    expect(arena).to_have_text(arena_text(passes=UNSTREAMED))
    lab.run_cell(1, mine("1 / 0"))
    expect(page.locator(".nbp-cautions")).to_contain_text("ZeroDivisionError")
    tick.uncheck()
    expect(arena).to_have_text(arena_text())

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for _ in range(2):
        page.evaluate("navigator.clipboard.writeText('')")
        press(page, "Copy code")
        assert "nbp.compile(" in page.evaluate(PASTE)


def test_stepping_in_a_loop(lab):
    graph = """b = nbp.GraphBuilder()
body = lambda count, t: (count + 1, b.softmax(t, name="mix"))
_, y = b.while_loop(lambda count, t: count < 5, body, (0, b.input("x", (4, 8))))
nbp.explore(b.build(y=b.tanh(y)), threads=1)"""
    page, _ = started(lab, "loop.ipynb", graph)
    status = page.locator(".nbp-status")
    page.get_by_label("How far a step goes").select_option("op")
    page.locator('.nbp-canvas [data-key$="mix"]').click()
    for turn in (1, 2, 3):
        press(page, "To selected op")
        expect(status).to_contain_text(f"mix (softmax), iteration {turn} of while_0")
    press(page, "Back")
    expect(status).to_contain_text("iteration 2 of")
    press(page, "Step")
    expect(status).to_contain_text("mix (softmax), iteration 3 of")
    page.locator('.nbp-canvas [data-key="while_0"]').click()
    expect(page.locator(".nbp-details h4")).to_have_text("while")
    press(page, "To selected op")
    expect(status).to_have_text(re.compile(r"while_0 \(while\)$"))
