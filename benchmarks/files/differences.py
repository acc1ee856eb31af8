"""Measures that tell a wrong op from a network that magnifies last digits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

import nbpasses as nbp
from benchmarks import engines
from benchmarks.inputs import Feed

Array = NDArray[Any]
# Each of these turns a last digit of its input into a whole step.
ROUNDING_OPS = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "Round")


def relative_error(actual: Iterable[Array], expected: Iterable[Array]) -> float:
    """The L2 norm of all differences over that of all expected values. Zeros extend the shorter."""
    squares = np.zeros(2)
    for pair in zip(actual, expected, strict=True):
        size = max(array.size for array in pair)
        a, b = (np.pad(array.ravel().astype(np.float64), (0, size - array.size)) for array in pair)
        squares += (a - b) @ (a - b), b @ b
    return float(np.sqrt(squares[0] / squares[1]))


def nudged(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with each float32 weight moved up or down by its last bit. Small constants stay."""
    twin, rng = onnx.ModelProto(), np.random.default_rng(0)
    twin.CopyFrom(model)
    for weight in twin.graph.initializer:
        if weight.data_type == TensorProto.FLOAT and np.prod(weight.dims) > 32:
            array = numpy_helper.to_array(weight)
            towards = rng.choice(np.array([-np.inf, np.inf], np.float32), array.shape)
            weight.CopyFrom(numpy_helper.from_array(np.nextafter(array, towards), weight.name))
    return twin


def plain_runner(model: onnx.ModelProto) -> engines.Runner:
    return engines.onnxruntime(model.SerializeToString(), optimize=False)


def our_runner(model: onnx.ModelProto) -> engines.Runner:
    compiled = nbp.compile(nbp.load(model), threads=1)
    return lambda feed: list(compiled.run(feed).values())


class Cut:
    """A model in which the first operands of some ops are outputs, and are fed in again.

    Every runtime is fed ONNX Runtime's values, so no difference passes such an op.
    """

    def __init__(self, path: Path, ops: Sequence[str], feed: Feed) -> None:
        self.model = onnx.load(path)
        graph = self.model.graph
        found = dict.fromkeys(node.input[0] for node in graph.node if node.op_type in ops)
        cuts = [name for name in found if name not in feed]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
        self.names, run = [value.name for value in graph.output], plain_runner(self.model)
        self.expected = dict(zip(self.names, run(feed), strict=True))
        fed = {f"{name} fed": self.expected[name] for name in cuts}
        self.feed = feed | fed
        for node in graph.node:
            node.input[:] = [f"{name} fed" if name in cuts else name for name in node.input]
        for name, array in fed.items():
            graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape))

    def results(self, runner: Callable[[onnx.ModelProto], engines.Runner]) -> dict[str, Array]:
        return dict(zip(self.names, runner(self.model)(self.feed), strict=True))

    def error(self, results: Mapping[str, Array], name: str) -> float:
        return relative_error([results[name]], [self.expected[name]])


def band_levels(sound: Array) -> Array:
    """In decibels: 32 bands of equal width, in frames of 1,024 samples."""
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 1024)[::256]
    power = np.abs(np.fft.rfft(frames * np.hanning(1024))[:, 1:]) ** 2
    return np.asarray(10 * np.log10(power.reshape(len(frames), 32, -1).mean(2) + 1e-6))
