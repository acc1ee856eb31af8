"""How threads share each step.

Where two threads' parts meet, each one's prefetcher takes cache lines from the other, which is slow
if the cores are on different dies. So parts are whole rows where they can be: that has one seam.
"""

from collections import defaultdict

import numpy as np

from nbpasses.ir.sizes import typical, typical_sizes
from nbpasses.kernels.launch import Split
from nbpasses.plan.cost import weight_bytes, whole_seconds
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Kernel, Step
from nbpasses.tuning import runtime as tuning


class Sharing:
    @typical_sizes()
    def __init__(self, plan: Plan) -> None:
        #: The cost model's time for each step.
        self.seconds = [whole_seconds(step) for step in plan.steps]
        self.total_seconds = sum(self.seconds)
        #: By the shape of their results.
        self.depthwise_seconds: dict[tuple[int, ...], float] = defaultdict(float)
        for step, seconds in zip(plan.steps, self.seconds, strict=True):
            if step.kernel is Kernel.DEPTHWISE:
                self.depthwise_seconds[step.output.shape] += seconds
        self._threads = plan.threads
        self._call_seconds = dict(zip(plan.steps, self.seconds, strict=True))
        self._bands: dict[Step, int] = {}
        for loop in plan.loops:
            body = plan.steps[loop.first : loop.last + 1]
            seconds = sum(self.seconds[loop.first : loop.last + 1]) / loop.iterations / len(body)
            # Its steps use the same threads, so that their rows stay in the same caches.
            self._call_seconds |= dict.fromkeys(body, seconds)
            self._bands.update(zip(body, np.diff(loop.bounds).max(axis=1).tolist(), strict=True))

    def band(self, step: Step) -> int:
        """The most rows that the step computes at a time."""
        return self._bands.get(step, step.rows)

    def parts(self, step: Step) -> int:
        return max(1, min(self._threads, int(self._call_seconds[step] / tuning.LEAST_PART_SECONDS)))

    def window_axis(self, step: Step) -> int | None:
        """The axis that must stay the kernel's rows. Otherwise rows may merge with columns."""
        return step.axis if step in self._bands else None

    @typical_sizes()
    def split(self, step: Step, rows: int, columns: int, channels: int) -> Split:
        """The sizes count the units in which the call's box can be cut."""
        parts, band = self.parts(step), self.band(step)
        data = (step.inputs[0].nbytes + step.output.nbytes) * band / step.rows
        heavy = weight_bytes(step) > tuning.HEAVY_WEIGHTS_RATIO * data
        wide = columns >= tuning.LINES_PER_THREAD * parts
        by_columns = tuning.WIDE_COLUMNS_SPEED if wide else tuning.NARROW_COLUMNS_SPEED
        by_channels = tuning.HEAVY_CHANNELS_SPEED if heavy else tuning.LIGHT_CHANNELS_SPEED

        def busy(units: int) -> float:
            units = max(1, typical(units))  # With open sizes, a call for a remainder may be idle.
            return units / (-(-units // parts) * parts)

        merits = {
            Split.ROWS: busy(-(-rows * band // step.rows)),
            Split.COLUMNS: busy(columns) * by_columns,
            Split.CHANNELS: busy(channels) * by_channels,
        }
        return max(merits, key=merits.__getitem__)
