"""Run a pipeline and compare with the reference."""

import numpy as np

import nbpasses as nbp
from nbpasses.rewrite.fingerprint import graph_print


def random_array(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_close(actual, expected, tolerance=1e-4):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        got = actual[name]
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
        assert np.isfinite(wanted).all(), name
        magnitude = max(1.0, float(np.abs(wanted.astype(float)).max(initial=0)))
        error = np.abs(got.astype(float) - wanted).max(initial=0) / magnitude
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


def assert_runs_right(graph, feeds, tolerance=1e-4, **options):
    """Compile, and run twice with dead bytes poisoned, then plainly. Inputs must survive."""
    expected = nbp.interpret(graph, feeds)
    given = {name: np.array(array) for name, array in feeds.items()}
    model = nbp.compile(graph, **options)
    first = model.run(given, poison=True)
    assert_close(first, expected, tolerance)
    second = model.run(given, poison=True)
    for outputs in (first, second, model.run(given)):
        assert_close(outputs, expected, tolerance)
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
