"""Time single ops against OpenVINO and ONNX Runtime: `python -m benchmarks.ops [patterns]`."""

import argparse
import fnmatch
import math
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx

import nbpasses as nbp
from benchmarks import accuracy, engines
from benchmarks.inputs import Feed
from benchmarks.op_cases import CASES
from benchmarks.op_graphs import Writer

BAR = 1.3
_ROUNDS = 3
_HEADER = """\
| case | nbpasses, ms | OpenVINO | ONNX Runtime | ratio | on NumPy |
|---|--:|--:|--:|--:|---|"""


class Row(NamedTuple):
    name: str
    seconds: list[float]  # ours, then each peer's
    error: float
    on_numpy: list[str]

    @property
    def ratio(self) -> float:
        return self.seconds[0] / min(self.seconds[1:])

    def __str__(self) -> str:
        times = " | ".join(f"{1e3 * own:.3f}" for own in self.seconds)
        wrong = [f"WRONG by {self.error:.1e}"] * (self.error > accuracy.LIMIT)
        return f"| {self.name} | {times} | {self.ratio:.2f} | {', '.join(self.on_numpy + wrong)} |"


def best_time(run: Callable[[], object], seconds: float) -> float:
    """The process's CPU time, which other processes disturb less than they do the clock."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times)


def write_case(name: str, folder: Path) -> tuple[Path, Feed]:
    """The case's file, and its inputs."""
    writer, path = Writer(), folder / f"{name}.onnx"
    results = CASES[name](writer)
    onnx.save(writer.model(*([results] if isinstance(results, str) else results)), path)
    return path, writer.feeds


def measure(name: str, folder: Path, seconds: float) -> Row:
    path, feeds = write_case(name, folder)
    return compare(path, nbp.compile(nbp.load(path), threads=1), feeds, seconds)


def compare(path: Path, model: nbp.Model, feeds: Feed, seconds: float) -> Row:
    """Time a model of an ONNX file beside the peers, for about `seconds` each."""
    error = accuracy.error(model.run(feeds), engines.oracle(path)(feeds))
    runs = [
        partial(run, feeds)
        for run in (model.run, engines.openvino(path), engines.onnxruntime(path))
    ]
    rounds = [[best_time(run, seconds / _ROUNDS) for run in runs] for _ in range(_ROUNDS)]
    on_numpy = {step.node.op for step in model.plan.steps if step.kernel == "reference"}
    return Row(path.stem, list(map(min, zip(*rounds, strict=True))), error, sorted(on_numpy))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ops", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names, or such as 'resize*'")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each case and runtime")
    options = parser.parse_args()
    names: list[str] = []
    for pattern in options.patterns:
        if not (found := fnmatch.filter(CASES, pattern)):
            parser.error(f"no case matches {pattern!r}; there are {', '.join(CASES)}")
        names += found
    print(_HEADER)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in dict.fromkeys(names):
            rows.append(measure(name, Path(folder), options.seconds))
            print(rows[-1], flush=True)
    mean = math.exp(sum(math.log(row.ratio) for row in rows) / len(rows))
    slow = ", ".join(row.name for row in rows if row.ratio > BAR) or "none"
    print(f"\nGeometric mean of {len(rows)} ratios: {mean:.2f}. Above {BAR}: {slow}.")
    return int(any(row.error > accuracy.LIMIT for row in rows))


if __name__ == "__main__":
    sys.exit(main())
