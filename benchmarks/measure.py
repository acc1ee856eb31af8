"""Measure several engines on one case, each in its own process and one at a time."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import accuracy, inputs, models
from benchmarks.suites import Case

ENGINES = ("nbpasses", "openvino", "onnxruntime", "paddle")


@dataclass(frozen=True)
class Settings:
    engines: Sequence[str] = ENGINES
    threads: int = 1
    rounds: int = 5
    round_seconds: float = 0.3
    cold: bool = False


@dataclass(frozen=True)
class Measurement:
    seconds: float
    first_answer_seconds: float
    arena: int | None
    growth: int
    peak: int
    error: float


class WorkerError(Exception):
    """An engine's process ended before it had answered."""


def measure(case: Case, settings: Settings) -> dict[str, Measurement]:
    """A measurement for each engine that can read the model."""
    formats = {"nbpasses": models.FORMATS[case.model][0], "paddle": "pdmodel"}
    paths = {
        engine: models.path(case.model, format)
        for engine in settings.engines
        if (format := formats.get(engine, "onnx")) in models.FORMATS[case.model]
    }
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.savez(folder / "feed.npz", allow_pickle=False, **inputs.make(case.model, case.shape))
        with closing(_Worker("oracle", models.path(case.model), folder, settings)) as oracle:
            oracle.warm_up()
        workers = {}
        for engine, path in paths.items():
            # A first process fills the file and kernel caches; the second is the one that counts.
            with closing(_Worker(engine, path, folder, settings)) as primer:
                primer.receive()
            workers[engine] = stack.enter_context(closing(_Worker(engine, path, folder, settings)))
            workers[engine].warm_up()
        # Taking turns spreads the machine's drift over all engines alike.
        for _ in range(settings.rounds):
            for worker in workers.values():
                worker.time_round(settings.round_seconds)
        return {
            engine: Measurement(
                seconds=statistics.median(worker.times),
                first_answer_seconds=worker.first_answer_seconds,
                error=accuracy.error(worker.outputs, oracle.outputs),
                **worker.memory,
            )
            for engine, worker in workers.items()
        }


class _Worker:
    """A `benchmarks.worker` process. It is stopped between turns, or its threads would spin."""

    def __init__(self, engine: str, path: Path, folder: Path, settings: Settings) -> None:
        self.times: list[float] = []
        self._engine = engine
        self._folder = folder
        self._log = folder / f"{engine}.log"
        environment = dict(os.environ)
        if settings.cold:
            environment["NBPASSES_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
        arguments = [engine, str(path), str(folder), str(settings.threads)]
        self._started = time.perf_counter()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", *arguments],
                cwd=Path(__file__).parent.parent,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def warm_up(self) -> None:
        self.receive()
        self.first_answer_seconds = time.perf_counter() - self._started
        self.memory = self.receive()
        self._process.send_signal(signal.SIGSTOP)
        with np.load(self._folder / f"{self._engine}.npz") as outputs:
            self.outputs = list(outputs.values())

    def time_round(self, seconds: float) -> None:
        self._process.send_signal(signal.SIGCONT)
        print(seconds, file=self._process.stdin, flush=True)
        self.times += self.receive()
        self._process.send_signal(signal.SIGSTOP)

    def receive(self) -> Any:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return json.loads(line)
        status = self._process.wait()
        log = self._log.read_text(errors="replace")[-2000:]
        raise WorkerError(f"{self._engine} ended with status {status}:\n{log}")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
