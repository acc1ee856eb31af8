"""Running an outcome's plan: whole, timed or a step at a time."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from nbpasses.ir import Array, Graph
from nbpasses.memory import Plan
from nbpasses.runtime.comparison import relative_error
from nbpasses.runtime.model import Model
from nbpasses.runtime.profile import Profile
from nbpasses.runtime.reference import interpret
from nbpasses.runtime.stepper import Stepper
from nbpasses.zoo import sample_inputs

_PREPARING = "Preparing kernels and running; the first time on a machine is the slowest"


class Sample:
    """Inputs for a graph: the user's if they fit it, else seeded ones. It outlives a toggle."""

    def __init__(self, graph: Graph, given: dict[str, Array] | None) -> None:
        self.graph = graph
        fits = given and all(given[value.name].shape == value.shape for value in graph.inputs)
        self.given = given if fits else None

    @cached_property
    def feeds(self) -> dict[str, Array]:
        return self.given or sample_inputs(self.graph)

    @cached_property
    def expected(self) -> dict[str, Array]:
        return interpret(self.graph, self.feeds)


@dataclass(frozen=True, eq=False)
class Verdict:
    """`errors` is by output: the largest difference over the largest expected magnitude."""

    outputs: dict[str, Array]
    errors: dict[str, float]
    seconds: float


class Execution:
    def __init__(self, plan: Plan, sample: Sample) -> None:
        self.model, self.sample = Model.from_plan(plan), sample
        self.stepper: Stepper | None = None
        self.verdict: Verdict | None = None
        self.profile: Profile | None = None

    def run(self, say: Callable[[str], None]) -> Verdict:
        say(_PREPARING)
        self.model.run(self.sample.feeds)
        start = time.perf_counter()
        outputs = self.model.run(self.sample.feeds)
        seconds = time.perf_counter() - start
        say("Running the NumPy reference, to compare")
        expected = self.sample.expected
        errors = {name: relative_error(outputs[name], expected[name]) for name in outputs}
        self.verdict = Verdict(outputs, errors, seconds)
        return self.verdict

    def started(self, say: Callable[[str], None]) -> Stepper:
        if self.stepper is None:
            say(_PREPARING)
            self.stepper = self.model.stepper(self.sample.feeds)
        return self.stepper

    def profiled(self, say: Callable[[str], None]) -> Profile:
        if self.profile is None:
            say(_PREPARING)
            self.profile = self.model.profile(self.sample.feeds)
        return self.profile
