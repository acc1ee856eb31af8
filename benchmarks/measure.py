"""Measure several engines on one case, each in its own process and one at a time."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import accuracy, inputs, models, pnnx
from benchmarks.suites import Case

#: In the notebook's process, and as a library that Python with NumPy loads.
OURS = ("nbpasses", "export")
ENGINES = (*OURS, "ncnn", "onnxruntime", "openvino", "paddle")

# Winograd trades ncnn's memory for time, so it runs both ways and gets the better of each figure.
_VARIANTS = {"ncnn": ("ncnn", "ncnn-without-winograd")}


@dataclass(frozen=True)
class Settings:
    engines: Sequence[str] = ENGINES
    threads: int = 1
    rounds: int = 5
    round_seconds: float = 0.2
    cold: bool = False


@dataclass(frozen=True)
class Measurement:
    """Sizes are in bytes. Only nbpasses declares the last three."""

    seconds: float
    first_answer_seconds: float
    error: float
    added: int
    arena: int | None = None
    weights: int | None = None
    footprint: int | None = None

    @property
    def is_right(self) -> bool:
        return self.error < accuracy.LIMIT


@dataclass(frozen=True)
class Blank:
    """Why an engine has no figures for a case."""

    reason: str


class WorkerError(Exception):
    """An engine's process ended before it had answered."""


def measure(case: Case, settings: Settings) -> dict[str, Measurement | Blank]:
    """An outcome for each engine of `settings`, in that order."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.savez(folder / "feed.npz", allow_pickle=False, **inputs.make(case.model, case.shape))
        worker_for = partial(_Worker, folder=folder, settings=settings)
        with closing(worker_for("oracle", models.path(case.model))) as oracle:
            oracle.answer_first()
            expected, _ = oracle.finish()

        def start(engine: str) -> list[_Worker] | Blank:
            if engine == "export":
                path: Path | Blank = exported(case, folder / "exported", settings.threads)
            else:
                path = _model_file(engine, case)
            if isinstance(path, Blank):
                return path
            # A first process fills the file, bytecode and kernel caches for those that count.
            with closing(worker_for(engine, path)) as primer:
                try:
                    primer.answer_first()
                except WorkerError as error:
                    if engine != "ncnn":
                        raise
                    # pnnx also writes models with layers that ncnn lacks.
                    return Blank(str(error).strip().rpartition("\n")[2])
            workers = []
            for variant in _VARIANTS.get(engine, [engine]):
                workers.append(stack.enter_context(closing(worker_for(variant, path))))
                workers[-1].answer_first()
            return workers

        started = {engine: start(engine) for engine in settings.engines}
        running = [worker for each in started.values() if isinstance(each, list) for worker in each]
        # Taking turns spreads the machine's drift over all engines alike.
        for _ in range(settings.rounds):
            for worker in running:
                worker.time_round(settings.round_seconds)
        return {
            engine: each
            if isinstance(each, Blank)
            else best_of([worker.measurement(expected) for worker in each])
            for engine, each in started.items()
        }


def best_of(variants: Sequence[Measurement]) -> Measurement:
    """The best of each figure, and the worst error, over the ways of running one engine."""
    return replace(
        variants[0],
        seconds=min(each.seconds for each in variants),
        first_answer_seconds=min(each.first_answer_seconds for each in variants),
        added=min(each.added for each in variants),
        error=max(each.error for each in variants),
    )


def exported(case: Case, folder: Path, threads: int) -> Path:
    """By the command, so that this process holds no compiler."""
    command = [
        sys.executable,
        "-m",
        "nbpasses",
        "export",
        str(models.path(case.model)),
        str(folder),
    ]
    for name, shape in inputs.shapes(inputs.make(case.model, case.shape)).items():
        command += ["--shape", f"{name}={'x'.join(map(str, shape))}"]
    done = subprocess.run([*command, f"--threads={threads}"], capture_output=True, check=False)
    if done.returncode:
        raise WorkerError(f"the export failed:\n{done.stderr.decode()[-2000:]}")
    return folder


def _model_file(engine: str, case: Case) -> Path | Blank:
    formats = models.FORMATS[case.model]
    match engine:
        case "nbpasses":
            return models.path(case.model)
        case "paddle" if "pdmodel" not in formats:
            return Blank("the model has no Paddle form")
        case "paddle":
            return models.path(case.model, "pdmodel")
        case "ncnn":
            try:
                return pnnx.converted(case)
            except pnnx.ConversionError as error:
                return Blank(str(error))
        case _:
            return models.path(case.model, "onnx")


class _Worker:
    """A `benchmarks.worker` process. It is stopped between turns, or its threads would spin."""

    def __init__(self, engine: str, path: Path, folder: Path, settings: Settings) -> None:
        self._times: list[float] = []
        self._engine = engine
        self._folder = folder
        self._log = folder / f"{engine}.log"
        environment = dict(os.environ)
        # Without `.pyc` files, an engine would pay in time and memory for compiling its Python.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        if settings.cold:
            environment["NBPASSES_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
        arguments = [engine, str(path), str(folder), str(settings.threads)]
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

    def answer_first(self) -> None:
        self._first_answer_seconds = self._receive()

    def time_round(self, seconds: float) -> None:
        self._times += self._ask(str(seconds))

    def finish(self) -> tuple[list[NDArray[Any]], dict[str, int]]:
        """The outputs of a last run, and the memory figures."""
        memory = self._ask("")
        with np.load(self._folder / f"{self._engine}.npz") as outputs:
            return list(outputs.values()), memory

    def measurement(self, expected: accuracy.Outputs) -> Measurement:
        outputs, memory = self.finish()
        seconds, error = statistics.median(self._times), accuracy.error(outputs, expected)
        return Measurement(seconds, self._first_answer_seconds, error, **memory)

    def _ask(self, line: str) -> Any:
        self._process.send_signal(signal.SIGCONT)
        print(line, file=self._process.stdin, flush=True)
        return self._receive()

    def _receive(self) -> Any:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            self._process.send_signal(signal.SIGSTOP)
            return json.loads(line)
        status = self._process.wait()
        log = self._log.read_text(errors="replace")[-2000:]
        raise WorkerError(f"{self._engine} ended with status {status}:\n{log}")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
