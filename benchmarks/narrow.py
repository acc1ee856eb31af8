"""Time, size and error of quantised models: `python -m benchmarks.narrow [MODEL ...]`.

Each is quantised on one stream of `benchmarks.lifelike`, and judged on another. The quantised files
are cached; `--refresh` makes them again.
"""

import argparse
import itertools
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import nbpasses as nbp
from benchmarks import cache, engines, inputs, lifelike, models
from benchmarks.inputs import Feed
from benchmarks.planning import MIB, row, table

Arrays = Sequence[NDArray[Any]]
_ROUNDS, _RUNS = 5, 3


def _text_overlap(actual: Arrays, expected: Arrays, feeds: Sequence[Feed]) -> str:
    found, wanted = (np.stack(maps) > 0.3 for maps in (actual, expected))  # PaddleOCR's threshold
    return f"text masks overlap {(found & wanted).sum() / (found | wanted).sum():.1%}"


def _lines_read(actual: Arrays, expected: Arrays, feeds: Sequence[Feed]) -> str:
    def read(batches: Arrays) -> list[list[int]]:
        lines = np.concatenate([batch.argmax(-1) for batch in batches])
        return [[letter for letter, _ in itertools.groupby(line) if letter] for line in lines]

    same = [a == b for a, b in zip(read(actual), read(expected), strict=True)]
    return f"{sum(same)} of {len(same)} lines read the same"


def _cosine(actual: Arrays, expected: Arrays, feeds: Sequence[Feed]) -> str:
    mask = np.concatenate([feed["attention_mask"] for feed in feeds])[..., None]
    a, b = ((np.concatenate(states) * mask).sum(1) for states in (actual, expected))
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return f"embedding cosine {cosines.mean():.4f}, least {cosines.min():.4f}"


def _top_class(actual: Arrays, expected: Arrays, feeds: Sequence[Feed]) -> str:
    same = np.concatenate(actual).argmax(1) == np.concatenate(expected).argmax(1)
    return f"{same.sum()} of {len(same)} have the same top class"


class Case(NamedTuple):
    stream: Callable[[bool], Iterator[Feed]]
    samples: int
    tests: int
    agreement: Callable[[Arrays, Arrays, Sequence[Feed]], str]


CASES = {
    "det": Case(lifelike.pages, 16, 8, _text_overlap),
    "rec": Case(lifelike.lines, 32, 25, _lines_read),
    "minilm": Case(lifelike.passages, 8, 4, _cosine),
    "resnet50-trained": Case(lifelike.photographs, 32, 40, _top_class),
}


def _quantize(name: str, tolerance: float, folder: Path) -> None:
    samples = list(itertools.islice(CASES[name].stream(True), CASES[name].samples))
    graph, start = nbp.load(models.path(name)), time.process_time()
    result = nbp.quantize(graph, samples, tolerance=tolerance)
    (folder / "seconds").write_text(f"{time.process_time() - start:.0f}")
    nbp.save(result.graph, folder / "model.onnx")


def _ours(path: Path, feed: Feed) -> tuple[engines.Runner, int]:
    model = nbp.compile(nbp.load(path, shapes=inputs.shapes(feed)), threads=1)
    return lambda feed: list(model.run(feed).values()), model.footprint.weights_bytes


def least_times(
    runners: Sequence[Callable[[Feed], object]], feed: Feed, clock: Callable[[], float]
) -> list[float]:
    """The engines take turns, so that a slow spell of the machine meets them all."""
    times: list[list[float]] = [[] for _ in runners]
    for _, (runner, own), _ in itertools.product(
        range(_ROUNDS), zip(runners, times, strict=True), range(_RUNS)
    ):
        start = clock()
        runner(feed)
        own.append(clock() - start)
    return list(map(min, times))


def _report(name: str, folder: Path, clock: Callable[[], float]) -> list[float]:
    """Print the model's row, and give its three ratios."""
    case, path = CASES[name], models.path(name)
    feeds = list(itertools.islice(case.stream(False), case.tests))
    (narrow, narrow_bytes), (wide, _) = (_ours(p, feeds[0]) for p in (folder / "model.onnx", path))
    wide_bytes = sum(value.nbytes for value in nbp.load(path).weights)
    openvino = partial(engines.openvino, path, shapes=inputs.shapes(feeds[0]))
    bfloat16 = openvino(precision="bf16")
    peers = [engines.onnxruntime(models.path(name, "onnx")), openvino()]
    peers += [engines.paddle(path)] if path.suffix == ".pdmodel" else []
    expected, actual, theirs = ([run(f)[0] for f in feeds] for run in (peers[0], narrow, bfloat16))
    errors = [
        np.linalg.norm(np.subtract(a, expected)) / np.linalg.norm(expected)
        for a in (actual, theirs)
    ]
    ours, ours_wide, halves, *others = least_times(
        [narrow, wide, bfloat16, *peers], feeds[0], clock
    )
    ratios = [ours / min(others), ours / halves, narrow_bytes / wide_bytes]
    row(
        name,
        *(f"{seconds * 1e3:.1f}" for seconds in (ours, ours_wide, min(others))),
        f"{halves * 1e3:.1f} ({errors[1]:.3f})",
        f"{narrow_bytes / MIB:.1f}",
        *(f"{ratio:.2f}" for ratio in ratios),
        f"{errors[0]:.3f}",
        case.agreement(actual, expected, feeds),
        (folder / "seconds").read_text(),
    )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(CASES))
    parser.add_argument("--tolerance", type=float, default=0.05)
    parser.add_argument("--refresh", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options, folders = parser.parse_args(), {}
    for name in options.names or CASES:
        key = f"quantized-{name}-{options.tolerance}"
        if options.refresh:
            shutil.rmtree(cache.folder(key, lambda folder: None))
        folders[name] = cache.folder(key, partial(_quantize, name, options.tolerance))
    times = "quantised, ms", "float32", "fastest float32 peer", "OpenVINO bfloat16 (error)"
    shares = "over the peer", "over bfloat16", "over float32 weights"
    table("model", *times, "weights, MiB", *shares, "error", "agreement", "quantising, s")
    clock = time.process_time if options.cpu_time else time.perf_counter
    ratios = [_report(name, folder, clock) for name, folder in folders.items()]
    means = (f"**{geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True))
    row("**geometric mean**", *[""] * 5, *means, *[""] * 3)


if __name__ == "__main__":
    main()
