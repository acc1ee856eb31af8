"""How long the explorer takes to answer, in a real JupyterLab: `python -m benchmarks.explorer`.

Each figure is wall time in the browser, from the click to the first frame that shows its result.
The server, the kernel and Chromium share the cores that this process may use.
"""

import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import models
from tests.browser.lab import running_lab

REPEATS = 6

_TIMER = """async ([selector, watched]) => {
    const read = () => document.querySelector(watched)?.textContent ?? "";
    const [before, start] = [read(), performance.now()];
    if (selector) document.querySelector(selector).click();
    else jupyterapp.commands.execute("notebook:run-cell");
    do await new Promise(requestAnimationFrame); while (read() === before);
    await new Promise(setTimeout);
    return performance.now() - start;
}"""
_STEP = '.nbp-run button[title="Go on"]'


def graphs() -> dict[str, str]:
    det, minilm = (str(models.path(name)) for name in ("det", "minilm"))
    return {
        "det": f"nbp.load({det!r}, {{'x': (1, 3, 960, 960)}})",
        "minilm": f"nbp.load({minilm!r}, {{'batch_size': 8, 'sequence_length': 256}})",
        "3000 ops": "nbp.zoo.transformer(64, width=64, layers=100)",
    }


def measure(lab: Any, name: str, source: str) -> dict[str, float]:
    page = lab.page

    def settle() -> None:
        page.wait_for_function("!document.querySelector('.nbp-passes').textContent.includes('…')")

    def median(selector: str, watched: str) -> float:
        times = []
        for _ in range(REPEATS):
            settle()
            times.append(page.evaluate(_TIMER, [selector, watched]))
        return float(statistics.median(times))

    def toggle(name: str) -> float:
        return median(f'input[aria-label="{name}"]', f'[data-name="{name}"]')

    lab.create(f"{name}.ipynb", f"import nbpasses as nbp\ngraph = {source}", "nbp.explore(graph)")
    lab.command("notebook:run-cell-and-select-next")
    figures = {"first paint": page.evaluate(_TIMER, ["", "body:has(.nbp-map svg) .nbp-canvas"])}
    figures["toggle in place"] = toggle("mkldnn_inplace_pass")
    figures["toggle fusion"] = toggle("fuse_elementwise_pass")
    page.evaluate(_TIMER, [_STEP, ".nbp-status"])  # The first step loads the kernels.
    figures["step"] = median(_STEP, ".nbp-status")
    lab.command("kernelmenu:shutdown")
    return figures


def main() -> None:
    with tempfile.TemporaryDirectory() as home, running_lab(Path(home)) as lab:
        for name, source in graphs().items():
            figures = measure(lab, name, source).items()
            print(f"{name}: {', '.join(f'{what} {ms:.0f} ms' for what, ms in figures)}", flush=True)


if __name__ == "__main__":
    main()
