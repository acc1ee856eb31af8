"""A format for each layer, fitted to half of the samples and checked on the other half."""

from collections.abc import Sequence

import numpy as np

from nbpasses.errors import InputError
from nbpasses.ir import Array, Graph
from nbpasses.plan.cost import CALL
from nbpasses.progress import Progress
from nbpasses.quantization.layers import (
    Layer,
    layers_of,
    with_narrow_layers,
)
from nbpasses.quantization.measure import ErrorFunction, Measured, Outputs, measure
from nbpasses.quantization.options import Options, spread
from nbpasses.quantization.result import LayerReport, Point, Quantized, report_of
from nbpasses.quantization.sample_models import model_for
from nbpasses.quantization.search import (
    AS_IT_IS,
    Choice,
    Ladder,
    cheapest_passing,
    estimated_error,
)
from nbpasses.reference.feeds import Feeds
from nbpasses.runtime.model import Model
from nbpasses.tuning import quantization as tuning


def _size(sample: Feeds) -> int:
    return sum(np.size(array) for array in sample.values())


def _figures(model: Model, sample: Feeds) -> tuple[float, int]:
    """The estimated seconds and the footprint, for one sample."""
    model.run(sample)
    seconds = sum(plan.seconds for plan in (model.plan, *model.later_plans))
    return max(seconds, CALL), model.footprint.total_bytes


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
        self.layers, self._samples = layers_of(graph), samples
        # Neighbours are often alike, as crops or frames are, so runs of them stay on one side.
        quarters = np.array_split(np.arange(len(samples)), 4)
        fitted, held_out = ([samples[i] for i in np.concatenate(quarters[at::2])] for at in (0, 1))
        #: The sample whose sizes decide what each format costs.
        self.typical = sorted(fitted, key=_size)[len(fitted) // 2]
        model = model_for(original, samples)
        self.seconds, self.footprint_bytes = _figures(model, self.typical)
        affordable = tuning.SWEEP_SECONDS / self.seconds
        others = [sample for sample in fitted if sample is not self.typical]
        self.fitted = spread([self.typical, *others], min(affordable, tuning.MOST_SAMPLES))
        count = min(max(affordable, tuning.LEAST_CHECKED), tuning.MOST_SAMPLES)
        self.held_out = spread(held_out, count)
        self.expected = self._expected(model)
        figures = self.seconds, self.footprint_bytes
        self.options = Options(graph, self.layers, self.fitted, *figures, progress)
        self._trials: list[tuple[Choice, Point]] = []

    def _expected(self, model: Model) -> list[Outputs]:
        runs = self.progress.over(self.held_out + self.fitted, "quantising: running sample")
        expected: list[Outputs] = [model.run(sample) for sample in runs]
        for name, array in (item for outputs in expected for item in outputs.items()):
            if np.isnan(array).any():
                raise InputError(f"a sample makes the output `{name}` NaN, so it has no error")
        held_out = expected[: len(self.held_out)]
        if not any(array.any() for outputs in held_out for array in outputs.values()):
            raise InputError(
                "the held-out samples give only empty or zero outputs, which show no error: "
                "give samples like the real inputs"
            )
        for name, array in model.run(self.held_out[-1]).items():
            if not np.array_equal(array, held_out[-1][name]):
                raise InputError(
                    f"the output `{name}` differs from run to run, so it has no error: "
                    "give samples that switch the randomness off, or use `weights=`"
                )
        return expected

    def run(self, tolerance: float) -> Quantized:
        ladder = Ladder(self.options.by_layer)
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

    def _narrowed(self, choice: Choice) -> Graph:
        chosen = {layer: option.narrowed for layer, option in choice.items() if option.narrowed}
        return with_narrow_layers(self.graph, chosen)

    def _measure(self, choice: Choice) -> Measured:
        model = model_for(self._narrowed(choice), self._samples)
        seconds, footprint_bytes = _figures(model, self.typical)
        task = f"quantising: trial {len(self._trials) + 1}, sample"
        actual = map(model.run, self.progress.over(self.held_out + self.fitted, task))
        measured = measure(actual, self.expected, self.function, len(self.held_out))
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
        reason = self.options.reasons.get(
            layer, "" if option.narrowed else "no format would save anything"
        )
        following = next((other for other in hull if other.cost < option.cost), None)
        if following and following.narrowed:
            harm = "save too little" if is_last else f"move the outputs by {following.error:.2g}"
            reason = f"{following.narrowed.format.name} would {harm}"
        return report_of(layer, option.narrowed, reason, self.options.sensitivities.get(layer))
