"""A random graph with one plan for all sizes up to the drawn ones, run at random sizes."""

import contextlib
import random
import warnings

import numpy as np

import nbpasses as nbp
from nbpasses.ops import infer_shapes
from tests.support.cases import TOLERANCE, has_attention
from tests.support.checks import assert_same_where_finite

_SIZED = ("x", "z", "ids")


def check_open_sizes(case):
    """Gives how many sizes the graph took, and how many of those needed no further plan."""
    patch = case.patch if case.patch in (0, 1) else case.patch and np.nan
    graph, drawn = case._replace(dynamic=False, patch=patch).graph()
    chooser, shape = random.Random(case.seed), next(drawn[n] for n in _SIZED if n in drawn).shape
    axes = [axis for axis in range(len(shape)) if _takes_other_sizes(graph, axis, shape[axis])]
    if not axes:
        return 0, 0
    graph = _with_axes(graph, {axis: f"axis {axis}" for axis in axes})
    model = _compiled(graph, case, {f"axis {axis}": shape[axis] for axis in axes})
    (first,), taken, served = model._plans.first.open.executors, 0, 0
    for _ in range(6):
        cuts = {axis: slice(_size(chooser, shape[axis])) for axis in axes}
        index = tuple(cuts.get(axis, slice(None)) for axis in range(len(shape)))
        feeds = drawn | {name: drawn[name][index] for name in _SIZED if name in drawn}
        try:
            expected = nbp.interpret(graph, feeds)
        except nbp.Error:
            continue
        if slice(0) in index and not all(np.isfinite(y).all() for y in expected.values()):
            continue  # The mean of nothing is NaN, which an integer does not hold.
        # Attention may skip a hidden NaN, which the plain ops multiply by 0.
        skips = patch not in (None, 0, 1) and has_attention(graph)
        unchecked = {name: np.isnan(y) for name, y in expected.items()} if skips else None
        model._plans.machine._arena[:] = 0xFF  # As floats, NaN.
        with contextlib.suppress(nbp.BudgetError):  # A further plan may need more than the first.
            assert_same_where_finite(model.run(feeds), expected, TOLERANCE, unchecked)
            taken, served = taken + 1, served + (model._plans.first._fitted is first)
            if taken == 2:  # This builds a program from the plan, with the sizes filled in.
                assert_same_where_finite(
                    model.run(feeds, poison=True), expected, TOLERANCE, unchecked
                )
    return taken, served


def _size(chooser, most):
    return chooser.choice([0, 1, most, *chooser.choices(range(1, most + 1), k=12)])


def _compiled(graph, case, up_to):
    """A case with a budget gets the least arena, which has the most loops."""
    options = {"passes": case.passes, "threads": case.threads, "up_to": up_to}
    with warnings.catch_warnings(action="ignore"):
        try:
            return nbp.compile(graph, budget=None if case.budget is None else 0, **options)
        except nbp.BudgetError as error:
            return nbp.compile(graph, budget=error.least_bytes, **options)


def _with_axes(graph, dims):
    graph = graph.copy()
    for value in graph.inputs:
        if value.name in _SIZED:
            value.shape = tuple(dims.get(axis, dim) for axis, dim in enumerate(value.shape))
    infer_shapes(graph)
    return graph


def _takes_other_sizes(graph, axis, size):
    for smaller in {size - 1, size - 2, size // 2} - {-1, 0, 1}:
        with contextlib.suppress(nbp.Error):
            return bool(_with_axes(graph, {axis: smaller}))
    return False
