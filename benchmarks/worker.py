"""ENGINE MODEL FOLDER THREADS: one runtime on one model, in a process of its own.

It reads FOLDER/feed.npz and writes FOLDER/ENGINE.npz. It reports in lines of JSON: the first
answer, then its memory, then a round of timings for each number of seconds sent to it.
"""

import ctypes
import json
import mmap
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import engines

_MEMORY_RUNS = 3


def load(
    engine: str, path: Path, feed: dict[str, NDArray[Any]], threads: int
) -> tuple[engines.Runner, int | None]:
    """A function that runs the model, and the size of its arena where that is known."""
    shapes = {name: array.shape for name, array in feed.items()}
    match engine:
        case "nbpasses":
            import nbpasses as nbp

            model = nbp.compile(nbp.load(path, shapes=shapes), threads=threads)
            return lambda feed: list(model.run(feed).values()), model.plan.arena_bytes
        case "openvino":
            return engines.openvino(path, threads=threads, shapes=shapes), None
        case "onnxruntime":
            return engines.onnxruntime(path, threads=threads), None
        case "paddle":
            return engines.paddle(path, threads=threads), None
        case _:
            return engines.oracle(path), None


def peak_resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def reset_peak() -> None:
    # Memory that loading has freed but the heap still holds would hide what running needs.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def main(engine: str, path: Path, folder: Path, threads: int) -> None:
    # Runtimes print from C++, so reports keep the real stdout to themselves.
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def report(message: object) -> None:
        print(json.dumps(message), file=reports, flush=True)

    feed = dict(np.load(folder / "feed.npz"))
    run, arena = load(engine, path, feed, threads)
    loading_peak = peak_resident_bytes()
    reset_peak()
    loaded = peak_resident_bytes()
    run(feed)
    report("answered")

    for _ in range(_MEMORY_RUNS - 1):
        run(feed)
    outputs = run(feed)
    peak = peak_resident_bytes()
    np.savez(folder / f"{engine}.npz", *outputs)
    growth = max(peak - loaded, mmap.PAGESIZE)  # the kernel counts nothing finer
    report({"arena": arena, "growth": growth, "peak": max(peak, loading_peak)})

    for line in sys.stdin:
        run(feed)  # the other engines have had the caches since the last round
        times: list[float] = []
        end = time.perf_counter() + float(line)
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            run(feed)
            times.append(time.perf_counter() - start)
        report(times)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
