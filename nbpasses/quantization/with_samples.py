"""A format for each layer, fitted to half of the samples and checked on the other half."""

import math
from collections.abc import Sequence

import numpy as np

from nbpasses.errors import InputError
from nbpasses.ir import Array, Graph
from nbpasses.progress import Progress
from nbpasses.quantization import calibration
from nbpasses.quantization.layers import (
    Layer,
    Narrowed,
    layers_of,
    stored_bytes,
    with_narrow_layers,
)
from nbpasses.quantization.measure import ErrorFunction, Measured, Outputs, measure
from nbpasses.quantization.pricing import Prices
from nbpasses.quantization.result import LayerReport, Point, Quantized, report_of
from nbpasses.quantization.search import (
    AS_IT_IS,
    Choice,
    Ladder,
    Option,
    cheapest_passing,
    estimated_error,
)
from nbpasses.reference.feeds import Feeds
from nbpasses.runtime.model import Model, compile
from nbpasses.tuning import quantization as tuning


def _size(sample: Feeds) -> int:
    return sum(np.size(array) for array in sample.values())


def _spread(samples: Sequence[Feeds], count: float) -> list[Feeds]:
    """At most `count` of them, at least one, evenly spaced."""
    count = int(min(max(count, 1), len(samples)))
    return [samples[index * len(samples) // count] for index in range(count)]


def _figures(model: Model, sample: Feeds) -> tuple[float, int]:
    """The estimated seconds and the footprint, for one sample."""
    model.run(sample)
    seconds = sum(plan.seconds for plan in (model.plan, *model.later_plans))
    return seconds, model.footprint.total_bytes


class Fitting:
    """`graph` is `original` with its weights folded."""

    def __init__(
        self,
        original: Graph,
        graph: Graph,
        samples: Sequence[Feeds],
        function: ErrorFunction | None,
        progress: Progress,
    ) -> None:
        self.graph, self.function, self.progress = graph, function, progress
        self.layers = layers_of(graph)
        # Neighbours are often alike, as crops or frames are, so runs of them stay on one side.
        quarters = np.array_split(np.arange(len(samples)), 4)
        fitted, held_out = ([samples[i] for i in np.concatenate(quarters[at::2])] for at in (0, 1))
        #: The sample whose sizes decide what each format costs.
        self.typical = sorted(fitted, key=_size)[len(fitted) // 2]
        model = compile(original, threads=1)
        self.seconds, self.footprint_bytes = _figures(model, self.typical)
        affordable = tuning.SWEEP_SECONDS / max(self.seconds, 1e-9)
        others = [sample for sample in fitted if sample is not self.typical]
        self.fitted = _spread([self.typical, *others], min(affordable, tuning.MOST_FITTED))
        count = min(max(affordable, tuning.LEAST_CHECKED), tuning.MOST_CHECKED)
        self.held_out = _spread(held_out, count)
        self.expected = self._expected(model)
        self.reasons: dict[Layer, str] = {}
        self.sensitivities: dict[Layer, float] = {}
        self._trials: list[tuple[Choice, Point]] = []

    def _expected(self, model: Model) -> list[Outputs]:
        runs = self.progress.over(self.held_out, "quantising: running sample")
        expected: list[Outputs] = [model.run(sample) for sample in runs]
        for name, array in (item for outputs in expected for item in outputs.items()):
            if np.isnan(array).any():
                raise InputError(f"a sample makes the output `{name}` NaN, so it has no error")
        for name, array in model.run(self.held_out[-1]).items():
            if not np.array_equal(array, expected[-1][name]):
                raise InputError(
                    f"the output `{name}` differs from run to run, so it has no error: "
                    "give samples that switch the randomness off, or use `weights=`"
                )
        return expected

    def run(self, tolerance: float) -> Quantized:
        ladder = Ladder(self._options())
        aim = tuning.FIRST_AIM if self.function else tolerance * (1 - tuning.LEAST_MARGIN)
        rungs = ladder.rungs()
        choice = cheapest_passing(rungs, aim, tolerance, self._measure)
        is_last = not rungs or choice is rungs[-1]
        original = Point(0.0, 1.0, self.footprint_bytes)
        return Quantized(
            self._narrowed(choice or {}),
            [self._report(layer, ladder, choice or {}, is_last) for layer in self.layers],
            tolerance,
            next((point for tried, point in self._trials if tried is choice), original),
            original,
            [point for _, point in self._trials],
            self._estimates(rungs) if rungs and not self.function else [],
            len(self.fitted),
            len(self.held_out),
        )

    def _fitted_formats(
        self,
    ) -> dict[Layer, tuple[tuple[int, ...], list[tuple[Narrowed, float]]]]:
        """For each layer that can be narrowed, its input's shape and its formats."""
        for layer in self.layers:
            nested = "samples are not followed into a branch or a loop" * layer.is_nested
            if reason := layer.obstacle() or nested:
                self.reasons[layer] = reason
        if not (layers := [layer for layer in self.layers if layer not in self.reasons]):
            return {}
        inputs = calibration.layer_inputs(self.graph, layers, self.fitted, self.progress)
        for layer in layers:
            if not (layer.is_table or len(inputs[layer].rows)):
                self.reasons[layer] = "the samples give it no finite input"
                del inputs[layer]
        factors, found = calibration.shared_factors(inputs), {}
        for layer in self.progress.over(list(inputs), "quantising: fitting layer"):
            shape, rows = inputs.pop(layer)
            if formats := calibration.fitted_formats(layer, rows, factors.get(layer.source)):
                found[layer] = shape, formats
            else:
                self.reasons[layer] = "its weights are not finite"
        return found

    def _options(self) -> dict[Layer, list[Option]]:
        if not (found := self._fitted_formats()):
            return {}
        gains = self._gains({layer: formats[0] for layer, (_, formats) in found.items()})
        prices, options = Prices(), {layer: list[Option]() for layer in found}
        weights = sum(stored_bytes(layer.weight) for layer in self.layers)
        all_bytes = max(weights, self.footprint_bytes)  # A footprint has only a table's used rows.
        for layer in self.progress.over(list(found), "quantising: pricing layer"):
            shape, formats = found[layer]
            for narrowed, error in formats:
                seconds = prices.seconds(layer, shape, narrowed) - prices.seconds(
                    layer, shape, None
                )
                nbytes = narrowed.weight.stored_bytes - stored_bytes(layer.weight)
                cost = seconds / self.seconds + tuning.BYTES_WORTH * nbytes / all_bytes
                options[layer].append(Option(narrowed, gains[layer] * error, seconds, nbytes, cost))
        return options

    def _gains(self, probes: dict[Layer, tuple[Narrowed, float]]) -> dict[Layer, float]:
        """By how much each layer's own error is multiplied on its way to the outputs.

        If there is no time to probe each layer, neighbours are probed together and share a gain.
        """
        layers, runs = list(probes), tuning.PROBING_SECONDS / self.seconds
        size = math.ceil(len(layers) / max(runs, 1))
        groups = [layers[start : start + size] for start in range(0, len(layers), size)]
        samples = _spread(self.fitted, min(runs / len(groups), tuning.MOST_PROBED))
        weights = [{layer: probes[layer][0].weight for layer in group} for group in groups]
        errors = calibration.sensitivities(self.graph, weights, samples, self.progress)
        gains: dict[Layer, float] = {}
        for group, error in zip(groups, errors, strict=True):
            own = math.hypot(*(probes[layer][1] for layer in group))
            # An error that changes a shape is infinite, but a smaller one might not change it.
            gain = max(min(error, 1) / own if own else 1, tuning.LEAST_GAIN)
            gains |= dict.fromkeys(group, gain)
            shares = {layer: probes[layer][1] / own if 0 < own < math.inf else 1 for layer in group}
            self.sensitivities |= {layer: min(error, 1) * shares[layer] for layer in group}
        return gains

    def _narrowed(self, choice: Choice) -> Graph:
        chosen = {layer: option.narrowed for layer, option in choice.items() if option.narrowed}
        return with_narrow_layers(self.graph, chosen)

    def _measure(self, choice: Choice) -> Measured:
        model = compile(self._narrowed(choice), threads=1)
        seconds, footprint_bytes = _figures(model, self.typical)
        task = f"quantising: trial {len(self._trials) + 1}, sample"
        actual = map(model.run, self.progress.over(self.held_out, task))
        measured = measure(actual, self.expected, self.function)
        self._trials.append(
            (choice, Point(measured.error, seconds / self.seconds, footprint_bytes))
        )
        return measured

    def _estimates(self, rungs: Sequence[Choice]) -> list[Point]:
        def changes(choice: Choice) -> Array:
            sums = np.sum([(option.seconds, option.nbytes) for option in choice.values()], axis=0)
            return np.array([estimated_error(choice), *sums])

        # Layers are priced alone, so the curve is scaled to pass through the last measurement.
        start, (tried, point) = np.array(Point(0, 1, self.footprint_bytes)), self._trials[-1]
        with np.errstate(all="ignore"):
            scale = np.nan_to_num((point - start) / changes(tried), posinf=0, neginf=0)
        rows = (start + scale * changes(choice) for choice in rungs)
        return [Point(float(error), float(time), int(nbytes)) for error, time, nbytes in rows]

    def _report(self, layer: Layer, ladder: Ladder, choice: Choice, is_last: bool) -> LayerReport:
        """`is_last` if the tolerance held nothing back."""
        option, hull = choice.get(layer, AS_IT_IS), ladder.hulls.get(layer, [])
        reason = self.reasons.get(layer, "" if option.narrowed else "no format would save anything")
        following = next((other for other in hull if other.cost < option.cost), None)
        if following and following.narrowed:
            harm = "save too little" if is_last else f"move the outputs by {following.error:.2g}"
            reason = f"{following.narrowed.format.name} would {harm}"
        return report_of(layer, option.narrowed, reason, self.sensitivities.get(layer))
