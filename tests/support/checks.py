"""Run a pipeline and compare with the reference."""

import numpy as np

import nbpasses as nbp
from nbpasses.rewrite.fingerprint import graph_print


def random_array(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_close(actual, expected, tolerance=1e-4):
    """Within `tolerance` of each output's largest magnitude. Nothing may be infinite or NaN."""
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        got = actual[name]
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
        assert np.isfinite(wanted).all(), name
        magnitude = max(1.0, float(np.abs(wanted.astype(float)).max(initial=0)))
        error = np.abs(got.astype(float) - wanted).max(initial=0) / magnitude
        assert error <= tolerance, f"`{name}` has an error of {error}"


def assert_same_where_finite(actual, expected, tolerance=1e-4, unchecked=None):
    """Each finite element is within `tolerance` of its own size, or of its output's usual size,
    so a huge one hides no error. The others are not finite either.
    """
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        got = actual[name]
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
        checked = ~unchecked[name] if unchecked else np.ones(wanted.shape, bool)
        got, wanted = got[checked].astype(float), wanted[checked].astype(float)
        finite = np.isfinite(wanted)
        assert (np.isfinite(got) == finite).all(), f"`{name}` is not finite where it should be"
        sizes = np.abs(wanted[finite])
        usual = max(1.0, np.quantile(sizes, 0.9)) if sizes.size else 1.0
        error = (np.abs(got[finite] - wanted[finite]) / np.maximum(sizes, usual)).max(initial=0)
        assert error <= tolerance, f"`{name}` has an error of {error}"


def run_checked(graph, *passes, feeds=None, tolerance=1e-4):
    """The result, once its types, numbers and `changed` flags are found right."""
    untouched = graph_print(graph)
    result = nbp.DfgPassManager(passes).run(graph)
    assert graph_print(graph) == untouched
    nbp.verify(result.graph)
    assert result.changed or graph_print(result.graph) == untouched
    feeds = feeds or nbp.zoo.sample_inputs(graph)
    assert_close(nbp.interpret(result.graph, feeds), nbp.interpret(graph, feeds), tolerance)
    return result


def labels(graph):
    return [node.label for node in graph.nodes]


def storages(graph):
    """For each value that shares a variable, that variable."""
    return {value.name: value.storage for value in graph.values if value.storage != value.name}


def refusals(result):
    return " | ".join(note.text for step in result for note in step.record.refusals)


def assert_runs_right(graph, feeds, tolerance=1e-4, compare=assert_close, **options):
    """Compile, and run twice with dead bytes poisoned, then plainly. Inputs must survive."""
    expected = nbp.interpret(graph, feeds)
    given = {name: np.array(array) for name, array in feeds.items()}
    model = nbp.compile(graph, **options)
    first = model.run(given, poison=True)
    compare(first, expected, tolerance)
    second = model.run(given, poison=True)
    for outputs in (first, second, model.run(given)):
        compare(outputs, expected, tolerance)
    for name, array in feeds.items():
        np.testing.assert_array_equal(given[name], array)
    arrays = [*first.values(), *second.values(), *given.values()]
    for index, array in enumerate(arrays):
        assert not any(np.shares_memory(array, other) for other in arrays[:index])
    return model


def least_arena(graph, feeds, **options):
    """The smallest budget that can be met, which forces the most streaming."""
    shapes = {name: array.shape for name, array in feeds.items()}
    try:
        return nbp.compile(graph, budget=0, **options).plan_for(shapes).arena_bytes
    except nbp.BudgetError as error:
        return error.least_bytes
