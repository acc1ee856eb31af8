"""What a plan is run on, and how its outputs compare with the reference's."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from nbpasses.debug.comparison import output_errors, tolerance_for
from nbpasses.ir import Array, Graph
from nbpasses.ops import op_of
from nbpasses.ops.carried import carried_by
from nbpasses.ops.registry import is_builtin
from nbpasses.reference.evaluation import interpret
from nbpasses.reference.feeds import Feeds
from nbpasses.render.runs import outputs_verdict
from nbpasses.rewrite.interface.cache_form import restored_array
from nbpasses.runtime.model import Model
from nbpasses.runtime.state import Advance, State
from nbpasses.units import format_seconds
from nbpasses.zoo import sample_inputs

PREPARING = "Preparing kernels and running; the first time on a machine is the slowest"
COMPARING = "Running the NumPy reference, to compare"


def with_carried(graph: Graph, inputs: Feeds) -> Feeds:
    """All of the graph's inputs. Carried ones come as for `new_state`, or start as its zeros."""
    if not (carried := carried_by(graph)) or not isinstance(inputs, Mapping):
        return inputs
    held = {each.input: inputs[each.input] for each in carried if each.input in inputs}
    others = {name: array for name, array in inputs.items() if name not in held}
    arrays = Advance(State.of(graph, held), carried).inputs(graph, others)
    return {value.name: array for value, array in zip(graph.inputs, arrays, strict=True)}


class Sample:
    """Inputs for a graph without passes: a copy of the user's if they fit it, else seeded ones."""

    def __init__(self, graph: Graph, given: Mapping[str, Array]) -> None:
        self.graph = graph
        given = given if all(given[v.name].shape == v.shape for v in graph.inputs if given) else {}
        self.is_given = bool(given)
        self.feeds = {name: array.copy() for name, array in given.items()} or sample_inputs(graph)
        self._expected: dict[str, Array] | None = None

    def is_current(self, graph: Graph, given: Mapping[str, Array]) -> bool:
        """A cell may have changed the user's arrays in place."""
        copied = self.feeds if self.is_given else {}
        same = (
            np.array_equal(array, given[name], equal_nan=True) for name, array in copied.items()
        )
        return graph is self.graph and all(same)

    def start(self) -> tuple[dict[str, Array], State | None]:
        """The feeds as a model takes them: with the carried ones in a new state."""
        if not (carried := carried_by(self.graph)):
            return self.feeds, None
        held = {each.input: restored_array(each, self.feeds[each.input]) for each in carried}
        feeds = {name: array for name, array in self.feeds.items() if name not in held}
        return feeds, State.of(self.graph, held)

    def expected(self) -> dict[str, Array]:
        """Kept through toggles, unless the graph has a user's op, which may have been edited."""
        ops = (op_of(node) for block in self.graph.walk() for node in block.nodes)
        if self._expected is None or not all(op and is_builtin(op) for op in ops):
            self._expected = interpret(self.graph, self.feeds)
        return self._expected


@dataclass(frozen=True, eq=False)
class Verdict:
    """`errors` is by output: the largest difference over the largest expected magnitude."""

    outputs: dict[str, Array]
    errors: dict[str, float]
    seconds: float
    on_given_inputs: bool
    tolerance: float

    def differs(self, name: str) -> bool:
        return self.errors.get(name, 0) > self.tolerance


def judge(model: Model, sample: Sample, say: Callable[[str], None]) -> Verdict:
    for _ in range(2):  # The first run is the slower.
        feeds, state = sample.start()
        start = time.perf_counter()
        outputs = model.run(feeds, state=state)
        seconds = time.perf_counter() - start
    say(COMPARING)
    expected = dict(sample.expected())
    if state is not None:
        for each in carried_by(sample.graph):
            outputs[each.output] = state[each.input]
            expected[each.output] = restored_array(each, expected[each.output])
    errors, tolerance = output_errors(outputs, expected), tolerance_for(model.plan.graph)
    return Verdict(outputs, errors, seconds, sample.is_given, tolerance)


def verdict_html(verdict: Verdict) -> Markup:
    inputs = "your inputs" if verdict.on_given_inputs else "random inputs"
    agreement = outputs_verdict(verdict.errors, verdict.tolerance)
    return agreement + f" on {inputs}; {format_seconds(verdict.seconds)}"
