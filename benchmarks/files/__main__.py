"""Downloaded files against ONNX Runtime, on one thread: `python -m benchmarks.files [CASE ...]`.

Every input has a new length. The first two, which are planned for, are timed apart.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

import nbpasses as nbp
from benchmarks import engines
from benchmarks.files import differences
from benchmarks.files.cases import CASES
from benchmarks.files.differences import Array, Cut, nudged, plain_runner, relative_error
from benchmarks.inputs import Feed
from benchmarks.planning import MIB, row, table

_LAYERS = ("conv", "matmul", "attention", "norm", "softmax", "lstm", "gru", "rnn", "quantiz")
_FIRST = 2


def _report(name: str, clock: Callable[[], float]) -> None:
    path, feeds = CASES[name].path(), list(CASES[name].feeds())
    model, optimised = nbp.compile(nbp.load(path), threads=1), engines.onnxruntime(path)
    runners: list[engines.Runner] = [lambda feed: list(model.run(feed).values()), optimised]
    seconds, arena = np.zeros((len(feeds), 2)), 0
    results: list[list[Array]] = [[], []]
    for index, feed in enumerate(feeds):
        for side, runner in enumerate(runners):
            start = clock()
            results[side].append(runner(feed)[0])
            seconds[index, side] = clock() - start
        plans = model.plan, *model.later_plans
        arena = max(arena, *(plan.arena_bytes for plan in plans))
    steps = [step for plan in plans for step in plan.map.steps]
    in_numpy = [step.label for step in steps if step.kernel == "reference"]
    in_layers = [op for op in in_numpy if any(word in op for word in _LAYERS)]
    source = onnx.load(path)
    plain, moved = (
        [run(feed)[0] for feed in feeds] for run in map(plain_runner, (source, nudged(source)))
    )
    ours, theirs = seconds[_FIRST:].mean(axis=0)
    row(
        name,
        f"{len(in_layers)}, {len(in_numpy) - len(in_layers)}",
        *(f"{relative_error(each, plain):.2g}" for each in (*results, moved)),
        f"{ours * 1e3:.0f}",
        f"{ours / theirs:.2f}",
        f"{seconds[:_FIRST, 0].sum():.1f}",
        f"{arena / MIB:.1f}",
    )


def _report_speech(path: Path, feed: Feed) -> None:
    """Waveforms of different lengths say little, so these hold ONNX Runtime's durations fixed."""
    timed, layers = Cut(path, ["Round"], feed), Cut(path, differences.ROUNDING_OPS, feed)
    sound, durations = timed.names
    figures = "durations", "spectrum, dB", "loudness", "layers: median", "over 1e-4"
    table("Kokoro against the plain run", *figures)
    for label, runner in (
        ("nbpasses", differences.our_runner),
        ("ONNX Runtime, last bits moved", lambda model: plain_runner(nudged(model))),
    ):
        results, parts = timed.results(runner), layers.results(runner)
        a, b = results[sound], timed.expected[sound]
        decibels = np.abs(differences.band_levels(a) - differences.band_levels(b)).mean()
        errors = [layers.error(parts, name) for name in layers.names]
        row(
            label,
            f"{timed.error(results, durations):.2g}",
            f"{decibels:.2f}",
            f"{a.std() / b.std():.2f}",
            f"{np.median(errors):.0e}",
            f"{sum(error > 1e-4 for error in errors)} of {len(errors)}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    names = options.names or list(CASES)
    errors = "our error", "its optimised run's", "its own, last bits moved"
    times = "ms", "over ONNX Runtime's", "first two calls, s"
    table("file", "NumPy steps: in layers, others", *errors, *times, "arena, MiB")
    for name in names:
        _report(name, time.process_time if options.cpu_time else time.perf_counter)
    if "kokoro" in names:
        _report_speech(CASES["kokoro"].path(), list(CASES["kokoro"].feeds())[1])


if __name__ == "__main__":
    main()
