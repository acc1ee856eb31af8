"""A network's error and CPU time beside other runtimes, on one thread."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import nbpasses as nbp
from benchmarks import accuracy, engines
from benchmarks.inputs import Feed
from benchmarks.ops import best_time
from benchmarks.survey import files

# The runtimes take turns, so that a busy moment does not fall on one alone.
_ROUNDS, _SECONDS_A_TURN = 3, 0.2


class Run(NamedTuple):
    #: Our time over the faster peer's.
    ratio: float
    #: Against the runtime that the file was written for.
    error: float


def compare(name: str, model: nbp.Model, feed: Feed, with_openvino: bool) -> Run:
    error = accuracy.error(model.run(feed), engines.oracle(files.path(name))(feed))
    path = files.path(name, "onnx")
    runners: list[Callable[[Feed], object]] = [model.run, engines.onnxruntime(path)]
    if with_openvino:
        runners.append(engines.openvino(path))
    rounds = [
        [best_time(partial(run, feed), _SECONDS_A_TURN) for run in runners] for _ in range(_ROUNDS)
    ]
    ours, *peers = map(min, zip(*rounds, strict=True))
    return Run(ours / min(peers), error)
