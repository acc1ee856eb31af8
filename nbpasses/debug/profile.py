"""Where the time goes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.debug.walk import Walk
from nbpasses.display import Displayed
from nbpasses.memory import Plan

if TYPE_CHECKING:
    from nbpasses.runtime.executor import Executor
    from nbpasses.runtime.frame import Frame


@dataclass(frozen=True)
class Row:
    """One step, summed over its bands and slices."""

    name: str
    label: str
    kernel: str
    seconds: float
    flops: int
    bytes: int

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


@dataclass(frozen=True, repr=False)
class Profile(Displayed):
    """Each band is timed from Python, which adds a fraction of a microsecond to it."""

    plan: Plan
    rows: list[Row]

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    def __repr__(self) -> str:
        work = sum(row.flops for row in self.rows) / 1e6
        return f"<Profile of {self.plan.graph.name}: {len(self.rows)} steps, {work:.1f} MFLOP>"


def profile_rows(executor: Executor, frame: Frame, runs: int) -> list[Row]:
    flat = executor.plan.map
    seconds = np.zeros((max(1, runs), len(flat.steps)))
    for run in seconds:
        for event in Walk(executor, frame):
            run[flat.index_of[event.step]] += event.seconds
    return [
        Row(step.name, step.label, step.kernel, float(least), step.flops, step.bytes)
        for step, least in zip(flat.steps, seconds.min(axis=0), strict=True)
    ]
