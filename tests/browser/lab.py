"""A real JupyterLab on the loopback address, driven in headless Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
from playwright.sync_api import expect, sync_playwright

# A first run compiles kernels, on a machine that may be busy.
PATIENCE_MS = 60_000
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


class Lab:
    """`problems` collects console errors, and requests to anywhere but the server."""

    def __init__(self, folder, server, page):
        self.folder, self.server, self.page = folder, server, page
        self.problems = []
        page.on("pageerror", lambda error: self.problems.append(error.stack or str(error)))
        page.on("console", self._on_console)
        page.context.route(lambda url: not url.startswith(server["url"]), self._refuse)

    def _on_console(self, message):
        if message.type == "error":
            self.problems.append(f"{message.text} {message.location['url']}")

    def _refuse(self, route):
        self.problems.append(f"a request to {route.request.url}")
        route.abort()

    def open(self, name):
        self.page.goto(f"{self.server['url']}lab/tree/{name}?reset&token={self.server['token']}")
        self.page.wait_for_function(
            "() => window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus"
            " === 'idle'"
        )
        self.page.evaluate(
            "async () => { await jupyterapp.restored; jupyterapp.shell.collapseLeft() }"
        )

    def create(self, name, *cells):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, self.folder / name)
        self.open(name)

    def command(self, name, **arguments):
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def run_cell(self, index, source=None):
        """With `source`, the cell is edited first."""
        script = """([index, source]) => {
            const notebook = jupyterapp.shell.currentWidget.content;
            notebook.activeCellIndex = index;
            if (source) notebook.activeCell.model.sharedModel.setSource(source);
        }"""
        self.page.evaluate(script, [index, source])
        self.command("notebook:run-cell")

    def use_theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-name", f"JupyterLab {name}"
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)


def settle(page):
    """Panes are redrawn one by one, and the answer to an action comes after the last of them."""
    expect(page.locator('.nbp-pane[aria-busy="true"]')).to_have_count(0)


def press(page, name):
    page.locator(".nbp-pane").get_by_role("button", name=name, exact=True).click()
    settle(page)


def field(page, label):
    return page.locator(".nbp-pane").get_by_label(label, exact=True)


def enter(page, label, text):
    field(page, label).click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type(text)  # Real keys, which the notebook must not take as shortcuts.
    page.keyboard.press("Enter")


def _server_file(runtime, process):
    for _ in range(PATIENCE_MS // 100):
        assert process.poll() is None, "JupyterLab has stopped"
        # The page is written after the description, so that one is whole by then.
        if any(runtime.glob("jpserver-*-open.html")):
            return json.loads(next(runtime.glob("jpserver-*.json")).read_text())
        time.sleep(0.1)
    raise TimeoutError("JupyterLab did not start")


@contextmanager
def running_lab(home, width=1400, height=1300, scale=1, python=sys.executable):
    """Started by `nbpasses lab`, with all its files and settings under `home`."""
    for plugin, settings in SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    places = {
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "IPYTHONDIR": "ipython",
    }
    environment = os.environ | {name: str(home / place) for name, place in places.items()}
    environment["JUPYTER_TOKEN"] = secrets.token_hex()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--log-level=ERROR"]
    options += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    command = [python, "-m", "nbpasses", "lab", str(home / "work"), *options]
    expect.set_options(timeout=PATIENCE_MS)
    with subprocess.Popen(command, env=environment, cwd=home) as process, sync_playwright() as play:
        try:
            server = _server_file(home / "runtime", process)
            browser = play.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(
                viewport={"width": width, "height": height}, device_scale_factor=scale
            )
            page.set_default_timeout(PATIENCE_MS)
            yield Lab(home / "work", server, page)
        finally:
            process.terminate()
