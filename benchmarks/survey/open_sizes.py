"""Run networks with open dimensions over a stream of sizes, beside plans made for each size."""

import argparse
import random
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import nbpasses as nbp
from benchmarks import accuracy, cache, engines
from benchmarks.inputs import Feed, shapes
from benchmarks.ops import best_time
from benchmarks.survey import files
from benchmarks.survey.open_manifest import OPEN_NETWORKS, Open
from nbpasses.runtime.machine import Machine

_STREAM_LENGTH = 10
_ROUNDS, _SECONDS_A_TURN = 3, 0.05


class Row(NamedTuple):
    plans_without_hint: int
    plans_with_limits: int
    #: These two are over those of a plan that was made for the middle sizes.
    time: float
    arena: float
    error: float


def path(name: str) -> Path:
    root = cache.folder("survey", lambda empty: None).parent
    return root / OPEN_NETWORKS[name].folder_name / files.FILE_NAME


def export_missing(names: Iterable[str]) -> None:
    if missing := [name for name in names if not path(name).exists()]:
        command = [sys.executable, "-m", "benchmarks.export.open_sizes", *missing]
        subprocess.run(command, cwd=files.ROOT, stdout=subprocess.DEVNULL, check=True)


def feed_at(own: Open, sizes: Mapping[int, int]) -> Feed:
    rng = np.random.default_rng(0)
    feed: Feed = {}
    for name, usual in own.network.inputs.items():
        shape = tuple(sizes.get(axis, size) for axis, size in enumerate(usual))
        if name.endswith("_ids"):
            feed[name] = rng.integers(3, 1000, shape)
        elif name.endswith("_mask"):  # The later items of a batch are padded.
            feed[name] = 1 * (np.arange(shape[1]) < np.maximum(1, shape[1] - np.c_[: shape[0]]))
        else:
            feed[name] = rng.standard_normal(shape, np.float32)
    return feed


def stream(own: Open) -> list[Feed]:
    """Random sizes, and then the least and the largest."""
    chooser = random.Random(0)
    picks = [chooser.choice] * (_STREAM_LENGTH - 2) + [min, max]
    return [feed_at(own, {a: pick(sizes) for a, sizes in own.axes.items()}) for pick in picks]


def measure(name: str) -> Row:
    own, graph, oracle = OPEN_NETWORKS[name], nbp.load(path(name)), engines.oracle(path(name))
    feeds = stream(own)
    expected, plans, error = list(map(oracle, feeds)), [], 0.0
    for up_to in (None, shapes(feeds[-1])):
        with mock.patch.object(Machine, "load", autospec=True, side_effect=Machine.load) as load:
            model = nbp.compile(graph, threads=1, up_to=up_to)
            error = max(error, *map(accuracy.error, map(model.run, feeds), expected))
        plans.append(load.call_count)
    middle = feed_at(own, {axis: sizes[len(sizes) // 2] for axis, sizes in own.axes.items()})
    fixed = nbp.compile(nbp.load(path(name), shapes=shapes(middle)), threads=1)
    rounds = [
        [best_time(partial(each.run, middle), _SECONDS_A_TURN) for each in (model, fixed)]
        for _ in range(_ROUNDS)
    ]
    open_time, fixed_time = map(min, zip(*rounds, strict=True))
    arena = model.plan.arena_bytes / fixed.plan.arena_bytes
    return Row(plans[0], plans[1], open_time / fixed_time, arena, error)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.survey.open_sizes", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"among {', '.join(OPEN_NETWORKS)}")
    names = parser.parse_args(arguments).names or list(OPEN_NETWORKS)
    for name in set(names).difference(OPEN_NETWORKS):
        parser.error(f"{name!r} is none of {', '.join(OPEN_NETWORKS)}")
    export_missing(names)
    print("| network | plans, no hint | plans, `up_to` | time / fixed | arena / fixed | error |")
    print("|---|--:|--:|--:|--:|--:|")
    worst = 0.0
    for name in names:
        row = measure(name)
        cells = f"{row.time:.2f} | {row.arena:.2f} | {row.error:.0e}"
        print(
            f"| {name} | {row.plans_without_hint} | {row.plans_with_limits} | {cells} |", flush=True
        )
        worst = max(worst, row.error)
    return int(worst > accuracy.LIMIT)


if __name__ == "__main__":
    sys.exit(main())
