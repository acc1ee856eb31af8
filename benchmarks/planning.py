"""What planning costs, in time and in memory: `python -m benchmarks.planning [--parts ...]`.

Times are of the CPU, with the kernel cache warm. Each figure of memory comes from a new process.
"""

import argparse
import math
import multiprocessing
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nbpasses as nbp
from benchmarks import inputs, models
from benchmarks.pass_scaling import chain, cpu_seconds, wide
from nbpasses.memory import make_plan

MIB = 2**20


def random_shape(name: str, rng: np.random.Generator) -> inputs.Shape:
    match name:
        case "det":
            return (1, 3, *(32 * int(side) for side in rng.integers(1, 31, 2)))
        case "rec":
            return (int(rng.integers(1, 7)), 3, 48, int(rng.integers(64, 961)))
        case _:
            return (int(rng.integers(1, 9)), int(rng.integers(8, 257)))


def table(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


LIMITS = {"det": (1, 3, 960, 960), "rec": (6, 3, 48, 960), "minilm": (8, 256)}


def new_sizes(count: int = 12) -> None:
    """A size that one plan for all has never seen, against a plan that was made for that size."""
    table("time over a fixed plan's", "median", "most", "sizes over 10% and 0.3 ms", "arena, most")
    for name, largest in LIMITS.items():
        graph, rng = nbp.load(models.path(name)), np.random.default_rng(0)
        up_to = {value.name: largest for value in graph.inputs}
        one, fixed = nbp.compile(graph, threads=1, up_to=up_to), nbp.compile(graph, threads=1)
        ratios, arenas, misses = [], [], 0
        for shape in dict.fromkeys(random_shape(name, rng) for _ in range(count)):
            feed, other = inputs.make(name, shape), inputs.make(name, (1, *shape[1:-1], 32))
            plan = fixed.plan_for({key: array.shape for key, array in feed.items()})
            fixed.run(feed)
            seconds = np.zeros((5, 2))
            for trial, column in np.ndindex(seconds.shape):
                one.run(other)  # It keeps nothing of a size once it has met another.
                seconds[trial, column] = cpu_seconds(partial((one, fixed)[column].run, feed))
            opened, planned = seconds.min(axis=0)
            one.run(feed)
            ratios.append(opened / planned)
            arenas.append(one.plan.arena_bytes / plan.arena_bytes)
            misses += opened > planned + max(0.1 * planned, 3e-4)
        summary = (f"{figure:.2f}" for figure in (statistics.median(ratios), max(ratios)))
        row(name, *summary, f"{misses} of {len(ratios)}", f"{max(arenas):.2f}")


def status_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def _serve(count: int) -> tuple[int, int]:
    page = inputs.make("det")["x"]
    model = nbp.compile(nbp.load(models.path("det")), threads=1)
    model.run({"x": page})
    first, rng = status_bytes("VmRSS"), np.random.default_rng(0)
    for _ in range(count):
        # A view, so that what the caller's own arrays leave in the heap is not counted.
        shape = random_shape("det", rng)
        model.run({"x": page.reshape(-1)[: math.prod(shape)].reshape(shape)})
    return first, status_bytes("VmRSS")


def service(count: int = 1000) -> None:
    table("resident MiB", "after 960x960", f"after {count:,} sizes", "ratio")
    first, last = in_new_process(_serve, count)
    row("det", f"{first / MIB:.1f}", f"{last / MIB:.1f}", f"{last / first:.3f}")


def _private_growth(path: Path) -> int:
    feed = inputs.make("resnet50")
    # A small model of the same format brings in the libraries.
    small = models.path("cls", "onnx" if path.suffix == ".onnx" else "pdmodel")
    nbp.compile(nbp.load(small), threads=1).run(inputs.make("cls"))
    before = status_bytes("RssAnon")
    graph = nbp.load(path, shapes=inputs.shapes(feed))
    model = nbp.compile(graph, threads=1)
    model.run(feed)
    return status_bytes("RssAnon") - before


def weights() -> None:
    table("resnet50, MiB", "weights file", "private memory added", "ratio")
    for format in ("pdmodel", "onnx"):
        path = models.path("resnet50", format)
        size = (path if format == "onnx" else path.with_suffix(".pdiparams")).stat().st_size
        added = in_new_process(_private_growth, path)
        row(format, f"{size / MIB:.1f}", f"{added / MIB:.1f}", f"{added / size:.2f}")


def _planning_row(label: str, graph: nbp.Graph) -> None:
    passes = cpu_seconds(nbp.DfgPassManager().transform, graph)
    row(label, f"{1000 * passes:,.0f}", f"{1000 * cpu_seconds(make_plan, graph):,.0f}")


def ops() -> None:
    table("ms, by ops", "passes", "plan")
    for shape in (chain, wide):
        for count in (100, 1_000, 10_000):
            _planning_row(f"{shape.__name__} {count:,}", shape(count))


def heights() -> None:
    table("ms, det by height", "passes", "plan")
    for height in (320, 1_280, 5_120, 20_480):
        graph = nbp.load(models.path("det"), shapes={"x": (1, 3, height, 960)})
        _planning_row(f"{height:,}", graph)


def main() -> None:
    every: list[Callable[[], None]] = [new_sizes, service, weights, ops, heights]
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
