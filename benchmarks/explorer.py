"""How long the explorer takes to answer, in a real JupyterLab: `python -m benchmarks.explorer`.

Each figure runs from the click to the first frame that shows its result. CPU time is summed over
the kernel, Graphviz, the server and Chromium, so it is about the wait on one idle core.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks import models
from tests.browser.lab import running_lab

REPEATS = 4
Times = tuple[float, float]

_TIMER = """async ([selector, watched]) => {
    const read = () => document.querySelector(watched)?.textContent ?? "";
    const before = read();
    const changed = new Promise((resolve) => {
        const observer = new MutationObserver(() => read() !== before && resolve(observer));
        observer.observe(document.body, { subtree: true, childList: true });
    });
    if (selector) document.querySelector(selector).click();
    else jupyterapp.commands.execute("notebook:run-cell");
    (await changed).disconnect();
    await new Promise(requestAnimationFrame);
    await new Promise(setTimeout);
}"""
_STEP = '.nbp-run button[title="Go on"]'


def graphs() -> dict[str, str]:
    det, minilm = (str(models.path(name)) for name in ("det", "minilm"))
    return {
        "det": f"nbp.load({det!r}, {{'x': (1, 3, 960, 960)}})",
        "minilm": f"nbp.load({minilm!r}, {{'batch_size': 8, 'sequence_length': 256}})",
        "3000 ops": "nbp.zoo.transformer(64, width=64, layers=104)",
    }


def cpu_seconds() -> float:
    return float(sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(True)))


def timed(page: Any, selector: str, watched: str) -> Times:
    """Click `selector`, or with none run the cell, and wait for the text of `watched` to change."""
    cpu, wall = cpu_seconds(), time.perf_counter()
    page.evaluate(_TIMER, [selector, watched])
    return cpu_seconds() - cpu, time.perf_counter() - wall


def measure(lab: Any, name: str, source: str) -> dict[str, Times]:
    page = lab.page

    def settle() -> None:
        page.wait_for_function(
            "!document.querySelector('.nbp-passes').textContent.includes('…')",
            polling=200,
            timeout=0,
        )

    def median(selector: str, watched: str) -> Times:
        times = []
        for _ in range(REPEATS):
            settle()
            times.append(timed(page, selector, watched))
        cpu, wall = map(statistics.median, zip(*times, strict=True))
        return cpu, wall

    def toggle(name: str) -> Times:
        return median(f'input[aria-label="{name}"]', f'[data-name="{name}"]')

    lab.create(f"{name}.ipynb", f"import nbpasses as nbp\ngraph = {source}", "nbp.explore(graph)")
    lab.command("notebook:run-cell-and-select-next")
    page.wait_for_timeout(3000)  # JupyterLab goes on starting for a while.
    figures = {"first paint": timed(page, "", "body:has(.nbp-map svg) .nbp-canvas")}
    if name in ("det", "minilm"):
        figures["toggle in place"] = toggle("mkldnn_inplace_pass")
        figures["toggle fusion"] = toggle("fuse_elementwise_pass")
        timed(page, _STEP, ".nbp-status")  # The first step loads the kernels.
        figures["step"] = median(_STEP, ".nbp-status")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    return figures


def main() -> None:
    with tempfile.TemporaryDirectory() as home, running_lab(Path(home)) as lab:
        for name, source in graphs().items():
            for what, (cpu, wall) in measure(lab, name, source).items():
                print(f"{name}, {what}: {cpu:.2f} s of CPU, {wall:.2f} s of wall time", flush=True)


if __name__ == "__main__":
    main()
