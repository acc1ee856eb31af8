"""ENGINE MODEL STREAM FOLDER THREADS CALLS: one runtime on one stream, in a process of its own.

It writes each call's first output to FOLDER/N.npy, and the calls' times to FOLDER/times.json.
"""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks import engines
from benchmarks.streams import STREAMS


def load(engine: str, path: Path, threads: int) -> engines.Runner:
    """No engine is told anything of the sizes to come."""
    if engine == "onnxruntime":
        return engines.onnxruntime(path, threads=threads)
    if engine == "openvino":
        return engines.openvino(path, threads=threads)
    import nbpasses as nbp

    model = nbp.compile(nbp.load(path), threads=threads)
    return lambda feed: list(model.run(feed).values())


def main(engine: str, path: Path, stream: str, folder: Path, threads: int, most: int) -> None:
    run, calls = load(engine, path, threads), STREAMS[stream].calls(np.random.default_rng(0))
    times: dict[str, list[float]] = {"wall": [], "cpu": []}
    feed = next(calls)
    with suppress(StopIteration):
        for number in range(most):
            wall, cpu = time.perf_counter(), time.process_time()
            outputs = run(feed)
            times["wall"].append(time.perf_counter() - wall)
            times["cpu"].append(time.process_time() - cpu)
            np.save(folder / f"{number}.npy", outputs[0])
            feed = calls.send(outputs)
    (folder / "times.json").write_text(json.dumps(times))


if __name__ == "__main__":
    _, engine, path, stream, folder, threads, most = sys.argv
    main(engine, Path(path), stream, Path(folder), int(threads), int(most))
