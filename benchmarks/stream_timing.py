"""Time the engines on streams whose sizes change, and check their answers."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import accuracy, models, tables
from benchmarks.measure import WorkerError
from benchmarks.streams import STREAMS

ENGINES = ("nbpasses", "onnxruntime", "openvino")
#: The first calls are reported apart.
WARM_UP = 5
# One rounding that falls the other way changes a quantised model's answers as much as quantising
# did, even between ONNX Runtime's own settings. So they are compared with the float32 model's, and
# may be this many times as far off as ONNX Runtime's.
_QUANTIZED_SLACK = 1.5


@dataclass(frozen=True)
class Timing:
    """The wall and CPU seconds of each call. An answer is wrong from an error of `limit`."""

    wall: list[float]
    cpu: list[float]
    error: float
    limit: float

    @property
    def mean(self) -> float:
        return statistics.fmean(self.wall[WARM_UP:])

    @property
    def is_right(self) -> bool:
        return self.error < self.limit


Results = Mapping[str, Mapping[str, Timing]]


def measure(stream: str, engines: Sequence[str], threads: int, calls: int) -> dict[str, Timing]:
    """At most `calls` calls. Each engine starts afresh, so it has seen no size before."""
    with tempfile.TemporaryDirectory() as root:

        def play(engine: str, model: str = stream) -> Path:
            folder = Path(tempfile.mkdtemp(dir=root))
            path = models.path(model, None if engine == "nbpasses" else "onnx")
            arguments = map(str, (engine, path, stream, folder, threads, calls))
            command = [sys.executable, "-m", "benchmarks.stream_worker", *arguments]
            project = Path(__file__).parent.parent
            done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
            if done.returncode:
                status = f"{engine} ended with status {done.returncode}"
                raise WorkerError(f"{status}:\n{done.stderr[-2000:]}")
            return folder

        unquantized = STREAMS[stream].unquantized
        expected = play("onnxruntime", unquantized or stream)

        def error(folder: Path) -> float:
            pairs = ((folder / file.name, file) for file in expected.glob("*.npy"))
            errors = [accuracy.error(*map(np.load, pair)) for pair in pairs]
            return statistics.fmean(errors) if unquantized else max(errors)

        limit = _QUANTIZED_SLACK * error(play("onnxruntime")) if unquantized else accuracy.LIMIT
        timings = {}
        for engine in engines:
            if engine == "nbpasses":
                play(engine)  # It fills the cache of kernels on disk. Plans are never kept there.
            folder = play(engine)
            times = json.loads((folder / "times.json").read_text())
            timings[engine] = Timing(**times, error=error(folder), limit=limit)
        return timings


def ratio(timings: Mapping[str, Timing]) -> float | None:
    """Our time over the faster peer's. A peer whose answer is wrong sets no standard."""
    peers = [each.mean for name, each in timings.items() if name != "nbpasses" and each.is_right]
    return timings["nbpasses"].mean / min(peers) if peers and "nbpasses" in timings else None


def means_table(results: Results) -> str:
    engines = list(next(iter(results.values())))
    ratios = {stream: found for stream, each in results.items() if (found := ratio(each))}
    rows = [
        [
            STREAMS[stream].title,
            *(tables.rounded(1000 * each.mean) for each in timings.values()),
            f"{ratios[stream]:.2f}" if stream in ratios else "",
        ]
        for stream, timings in results.items()
    ]
    if ratios:
        mean = statistics.geometric_mean(ratios.values())
        rows.append(["**geometric mean**", *[""] * len(engines), f"**{mean:.2f}**"])
    header = ["a call, ms", *map(tables.NAMES.__getitem__, engines), "nbpasses / faster peer"]
    return tables.markdown(header, rows, text_columns=1)


def calls_table(results: Results) -> str:
    """Where a mean comes from: a few calls that plan show as a slowest far above the median."""
    rows = []
    for stream, timings in results.items():
        for position, (engine, each) in enumerate(timings.items()):
            later = each.wall[WARM_UP:]
            times = statistics.median(later), max(later), statistics.fmean(each.cpu[WARM_UP:])
            figures = [tables.rounded(1000 * time) for time in (*times, sum(each.wall[:WARM_UP]))]
            error = f"{each.error:.0e}" + ("" if each.is_right else " **wrong**")
            names = ["" if position else stream, tables.NAMES[engine]]
            rows.append([*names, str(len(each.wall)), *figures, error])
    header = ["stream", "engine", "calls", "median, ms", "slowest", "mean CPU time"]
    return tables.markdown([*header, f"first {WARM_UP} together", "error"], rows, text_columns=2)
