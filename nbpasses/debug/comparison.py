"""Run a pipeline against the reference, and find where the numbers first part."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from nbpasses.display import Displayed
from nbpasses.errors import Error, PassError
from nbpasses.ir import Array, Graph, Node, Value
from nbpasses.ops import evaluate
from nbpasses.reference.evaluation import interpret
from nbpasses.reference.feeds import Feeds, as_run, checked_inputs
from nbpasses.rewrite import DfgPassManager, PassLike, PassManager, PassStep
from nbpasses.rewrite.fingerprint import computation_print
from nbpasses.units import format_names
from nbpasses.zoo import sample_inputs

#: The largest error, relative to the largest expected magnitude, that counts as agreement.
TOLERANCE = 1e-3
#: The same where values are rounded to a few bits. The reference leaves layers' inputs as they are,
#: and a rounding that it does make may fall the other way.
NARROW_TOLERANCE = 0.2
_ROUNDING_OPS = frozenset({"round_rows", "pack_rows", "quantize", "to_bytes"})


def tolerance_for(graph: Graph) -> float:
    """Of a graph that has been through its passes."""
    nodes = [node for block in graph.walk() for node in block.nodes]
    ops = {node.op for node in nodes} | {step.op for node in nodes for step in node.epilogue}
    return TOLERANCE if ops.isdisjoint(_ROUNDING_OPS) else NARROW_TOLERANCE


@dataclass(frozen=True)
class Divergence:
    """The first pass after which an output is wrong, and the first op whose result is.

    `error` is that of `output`, the worst, against the graph without passes.
    """

    pass_name: str
    op: str
    value: str
    error: float
    output: str

    def __str__(self) -> str:
        place = f"`{self.op}`" + f", which makes `{self.value}`" * (self.value != self.op)
        wrong = differing_text({self.output: self.error})
        return f"numbers part after `{self.pass_name}`, at {place}: {wrong}"


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """True if every pass kept the outputs. `errors` has the error after each pass, to the first
    that fails: the largest difference over the largest expected magnitude.
    """

    errors: tuple[tuple[str, float], ...]
    tolerance: float
    divergence: Divergence | None

    @property
    def ok(self) -> bool:
        return self.divergence is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        agreed = f"{len(self.errors)} passes keep every output within {self.tolerance:g}"
        return f"<Comparison: {self.divergence or agreed}>"


def check_passes(
    graph: Graph,
    feeds: Feeds | None = None,
    passes: Iterable[PassLike] | None = None,
    *,
    tolerance: float | None = None,
) -> Comparison:
    """Interpret the graph after each pass, on `feeds` or on seeded inputs.

    The default `tolerance` is 1e-3, and 0.2 once the graph rounds values to narrow numbers.
    A pass that breaks the graph or shares storage unsafely raises a `PassError`, as in any run.
    """
    if isinstance(feeds, list | tuple | PassManager):
        raise PassError("the second argument is the inputs: write `passes=[...]`")
    manager = passes if isinstance(passes, PassManager) else DfgPassManager(passes)
    graph = as_run(graph, {} if feeds is None else feeds)
    result = manager.run(graph)
    feeds = sample_inputs(graph) if feeds is None else feeds
    expected = interpret(graph, feeds)
    errors, by_output = [], dict.fromkeys(expected, 0.0)
    given, tolerance = tolerance, TOLERANCE if tolerance is None else tolerance
    for step in result:
        if step.changed and _computation(step.before) != _computation(step.after):
            by_output = output_errors(_outputs_or_none(step.after, feeds), expected)
            tolerance = tolerance if given is not None else tolerance_for(step.after)
        error = max(by_output.values(), default=0)
        errors.append((step.name, error))
        if error > tolerance:
            worst = max(by_output, key=by_output.__getitem__)
            # With no such op, an output is missing, or is now an input or a weight.
            op, value = _locate(step, feeds, expected, tolerance) or ("the outputs", worst)
            divergence = Divergence(step.name, op, value, error, worst)
            return Comparison(tuple(errors), tolerance, divergence)
    return Comparison(tuple(errors), tolerance, None)


def relative_error(actual: Array | None, expected: Array) -> float:
    """Infinite if the types differ, or the places of infinities and NaNs."""
    if actual is None or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return math.inf
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    wanted = expected[finite].astype(np.float64)
    difference = float(np.abs(actual[finite] - wanted).max(initial=0))
    if math.isnan(difference):
        return math.inf
    return difference / (float(np.abs(wanted).max(initial=0)) or 1)


def output_errors(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> dict[str, float]:
    """By output, the largest difference from `expected`, over the largest expected magnitude.

    It is infinite where the shapes, the dtypes or the places of infinities and NaNs differ.
    """
    return {name: relative_error(actual.get(name), array) for name, array in expected.items()}


def differing_text(errors: Mapping[str, float]) -> str:
    """Name the outputs that differ from the reference, the worst first."""
    worst, *others = sorted(errors, key=lambda name: -errors[name])
    how = f"by {errors[worst]:.2g} of its largest magnitude"
    how = how if math.isfinite(errors[worst]) else "in shape, dtype or NaNs, or is not made"
    text = f"the output `{worst}` differs from the reference {how}"
    if others:
        text += f"; also differing: {format_names(others)}"
    return text


def _computation(graph: Graph) -> list[object]:
    return [
        (
            [computation_print(node) for node in block.nodes],
            [(name, value.name, value.weight) for name, value in block.outputs.items()],
        )
        for block in graph.walk()
    ]


def _outputs_or_none(graph: Graph, feeds: Feeds) -> dict[str, Array]:
    try:
        return interpret(graph, feeds)
    except Error:
        return {}


def _trace(graph: Graph, feeds: Feeds) -> Iterator[tuple[Node, Value, Array | None]]:
    """Each result as it is made; None for that of an op that fails, which is the last."""
    arrays = dict(zip(graph.inputs, checked_inputs(graph, feeds), strict=True))
    for node in graph.nodes:
        try:
            results = evaluate(
                node, [v.weight.array() if v.weight else arrays[v] for v in node.inputs]
            )
        except (Error, KeyError):
            yield node, node.output, None
            return
        for value, array in zip(node.outputs, results, strict=True):
            arrays[value] = array
            yield node, value, array


def _locate(
    step: PassStep, feeds: Feeds, expected: Mapping[str, Array], tolerance: float
) -> tuple[str, str] | None:
    """The first op that is wrong, and its result. Values are paired by name, which passes keep."""
    graph = step.after
    before = {value.name: array for _, value, array in _trace(step.before, feeds)}
    returned = {value: expected.get(name) for name, value in graph.outputs.items()}
    for node, value, array in _trace(graph, feeds):
        for wanted in (before.get(value.name), returned.get(value)):
            if array is None or (wanted is not None and relative_error(array, wanted) > tolerance):
                return node.name, value.name
    return None
