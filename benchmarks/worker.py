"""ENGINE MODEL FOLDER THREADS: one runtime on one model, in a process of its own.

It reads FOLDER/feed.npz and reports in lines of JSON: first the seconds to its first answer, then
a round of timings for each number of seconds sent to it. After an empty line it writes its answer
to FOLDER/ENGINE.npz and reports its memory.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import engines

Sizes = Callable[[], dict[str, int]]


def load(
    engine: str, path: Path, feed: dict[str, NDArray[Any]], threads: int
) -> tuple[engines.Runner, Sizes]:
    """A function that runs the model, and one for the sizes that the engine itself declares."""
    shapes = {name: array.shape for name, array in feed.items()}
    match engine:
        case "nbpasses":
            import nbpasses as nbp

            model = nbp.compile(nbp.load(path, shapes=shapes), threads=threads)

            def sizes() -> dict[str, int]:
                return {
                    "arena": model.plan.arena_bytes,
                    "weights": model.footprint.weights_bytes,
                    "footprint": model.footprint.total_bytes,
                }

            return lambda feed: list(model.run(feed).values()), sizes
        case "export":
            sys.path.insert(0, str(path.parent))
            package = __import__(path.name)
            return lambda feed: list(package.run(feed).values()), dict
        case "ncnn" | "ncnn-without-winograd":
            return engines.ncnn(path, threads=threads, winograd=engine == "ncnn"), dict
        case "openvino":
            return engines.openvino(path, threads=threads, shapes=shapes), dict
        case "onnxruntime":
            return engines.onnxruntime(path, threads=threads), dict
        case "paddle":
            return engines.paddle(path, threads=threads), dict
        case _:
            return engines.oracle(path), dict


def peak_resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def timed(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main(engine: str, path: Path, folder: Path, threads: int) -> None:
    # Runtimes print from C++, so reports keep the real stdout to themselves.
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def report(message: object) -> None:
        print(json.dumps(message), file=reports, flush=True)

    feed = dict(np.load(folder / "feed.npz"))
    baseline = peak_resident_bytes()
    start = time.perf_counter()
    run, sizes = load(engine, path, feed, threads)
    run(feed)
    report(time.perf_counter() - start)

    while line := sys.stdin.readline().strip():
        times = [timed(lambda: run(feed))]
        while sum(times) < float(line):
            times.append(timed(lambda: run(feed)))
        # The other engines have had the caches since the last round, which slows the first run.
        # That is nothing to a run that outlasts the round.
        report(times[1:] or times)

    outputs = run(feed)
    added = peak_resident_bytes() - baseline
    np.savez(folder / f"{engine}.npz", *outputs)
    report({"added": added, **sizes()})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
