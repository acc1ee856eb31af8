"""Each layer's formats, with the error that each adds at the outputs and what it saves."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TypeVar

import numpy as np

from nbpasses.ir import Graph
from nbpasses.progress import Progress
from nbpasses.quantization import calibration
from nbpasses.quantization.layers import Layer, Narrowed, stored_bytes
from nbpasses.quantization.pricing import Prices
from nbpasses.quantization.search import Option
from nbpasses.reference.feeds import Feeds
from nbpasses.tuning.quantization import BYTES_WORTH, LEAST_GAIN, MOST_PROBED, PROBING_SECONDS

Item = TypeVar("Item")


def spread(items: Sequence[Item], count: float) -> list[Item]:
    """At most `count` of them, at least one, evenly spaced from the first."""
    count = int(min(max(count, 1), len(items)))
    return [items[index * len(items) // count] for index in range(count)]


class Options:
    """`seconds` and `footprint_bytes` are the graph's on the first sample, whose sizes count."""

    def __init__(
        self,
        graph: Graph,
        layers: Sequence[Layer],
        samples: Sequence[Feeds],
        seconds: float,
        footprint_bytes: int,
        progress: Progress,
    ) -> None:
        self._graph, self._samples, self._progress = graph, samples, progress
        self._seconds = seconds
        # A footprint has only the rows of a table that are in use.
        self._bytes = max(footprint_bytes, sum(stored_bytes(layer.weight) for layer in layers))
        #: Why a layer has no options.
        self.reasons = {layer: reason for layer in layers if (reason := layer.obstacle())}
        self.sensitivities: dict[Layer, float] = {}
        #: The shape of each use's input. Those in a branch or a loop cannot be seen.
        self._shapes: dict[Layer, Mapping[Layer, tuple[int, ...]]] = {}
        #: Each with the layer's own error.
        self._formats: dict[Layer, list[tuple[Narrowed, float]]] = {}
        #: By how much a layer's own error is multiplied on its way to the outputs.
        self._gains: dict[Layer, float] = {}
        self._fit([layer for layer in layers if layer not in self.reasons])
        for region, members in groupby(self._formats, lambda layer: layer.region):
            (self._probe_region if region else self._probe_each)(list(members))
        prices, reached = Prices(), progress.over(list(self._gains), "quantising: pricing layer")
        self.by_layer = {layer: self._priced(layer, prices) for layer in reached}

    def _fit(self, layers: Sequence[Layer]) -> None:
        seen = [layer for layer in layers if not layer.region]
        inputs = calibration.layer_inputs(self._graph, seen, self._samples, self._progress)
        factors = calibration.shared_factors(inputs)
        for layer in self._progress.over(layers, "quantising: fitting layer"):
            rows = np.zeros(0)
            if layer in inputs:
                self._shapes[layer], rows = inputs.pop(layer)
            if formats := calibration.fitted_formats(layer, rows, factors.get(layer)):
                self._formats[layer] = formats
            else:
                self.reasons[layer] = "its weights are not finite"

    def _probes(self, layers: Sequence[Layer]) -> Mapping[Layer, Narrowed]:
        return {layer: self._formats[layer][0][0] for layer in layers}

    def _probe_each(self, layers: Sequence[Layer]) -> None:
        """If there is no time to probe each layer, neighbours are probed together."""
        runs = PROBING_SECONDS / self._seconds
        size = math.ceil(len(layers) / max(runs, 1))
        groups = [layers[start : start + size] for start in range(0, len(layers), size)]
        samples = spread(self._samples, min(runs / len(groups), MOST_PROBED))
        probes = list(map(self._probes, groups))
        errors = calibration.sensitivities(self._graph, probes, samples, self._progress)
        for group, error in zip(groups, errors, strict=True):
            self._share(group, error)

    def _probe_region(self, layers: Sequence[Layer]) -> None:
        probes = self._probes(layers)
        if error := calibration.joint_error(self._graph, probes, self._samples, self._progress):
            self._share(layers, error)
        else:
            self.reasons |= dict.fromkeys(layers, "no sample showed the effect of its branch")

    def _share(self, group: Sequence[Layer], error: float) -> None:
        """The layers share one gain, since `error` is that of them all."""
        # An error that changes a shape is infinite, but a smaller one might not change it.
        error, own = min(error, 1), [min(self._formats[layer][0][1], 1) for layer in group]
        gain = error / math.hypot(*own) if any(own) else 1
        for layer, own_error in zip(group, own, strict=True):
            self._gains[layer], self.sensitivities[layer] = max(gain, LEAST_GAIN), gain * own_error

    def _priced(self, layer: Layer, prices: Prices) -> list[Option]:
        options, shapes = [], self._shapes.get(layer, {})
        for narrowed, error in self._formats[layer]:
            seconds = sum(prices.change(use, shape, narrowed) for use, shape in shapes.items())
            nbytes = narrowed.weight.stored_bytes - stored_bytes(layer.weight)
            cost = seconds / self._seconds + BYTES_WORTH * nbytes / self._bytes
            options.append(Option(narrowed, self._gains[layer] * error, seconds, nbytes, cost))
        return options
