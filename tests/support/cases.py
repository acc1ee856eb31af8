"""A random graph with a random pipeline, and the properties that must hold of it."""

import random
from functools import partial
from typing import NamedTuple

import numpy as np

import nbpasses as nbp
from nbpasses.ops import infer_shapes
from nbpasses.rewrite import PASSES
from nbpasses.rewrite.fingerprint import graph_print
from tests.memory.plans import banded_plan
from tests.support.checks import (
    assert_close,
    assert_runs_right,
    assert_same_where_finite,
    least_arena,
)
from tests.support.growth import patch
from tests.support.random_graphs import FAMILIES, LARGE, random_graph

TOLERANCE = 1e-3
BUILT_IN = [name for name, kind in PASSES.items() if kind.__module__.startswith("nbpasses.")]
# Among them, options that make a pass act on graphs as small as these.
OPTIONS = {
    "memory_optimize_pass": [{"fit": "equal"}, {"strategy": "cluster"}, {"sub_blocks": False}],
    "fuse_elementwise_pass": [{"max_steps": 1}],
    "mkldnn_placement_pass": [{"op_types": ("add", "relu", "softmax", "conv2d")}],
    "graph_to_program_pass": [{"sort": "TDFS"}],
    "recompute_pass": [{"extra_work": 10.0}] * 3,
    "concat_last_pass": [{"least_bytes": 0}] * 3,
    "turn_images_pass": [{"aspect": 0}] * 3,
    "slice_heads_pass": [{"least_bytes": 0}] * 3,
}


# What a patch of an input may hold. None leaves the input as it is drawn.
PATCHES = [*[None] * 6, 0.0, 0.0, 1.0, np.nan, np.nan, np.inf, -3.4e38]


class Case(NamedTuple):
    family: str
    seed: int
    steps: int
    #: None for the default pipeline.
    passes: list | None = None
    #: None for no budget; else its place between the least arena (0) and the default one (1).
    budget: float | None = None
    threads: int = 1
    #: The inputs' sizes are only known at the run.
    dynamic: bool = False
    patch: float | None = None

    def graph(self):
        graph, feeds = random_graph(self.family, self.seed, self.steps)
        if self.dynamic:
            for value in graph.inputs:
                value.shape = tuple(d if axis == 1 else "n" for axis, d in enumerate(value.shape))
            infer_shapes(graph)
        return graph, self._patched(feeds, self.patch)

    def _patched(self, feeds, number):
        """The exact family draws edge values of its own."""
        if number is None or "x" not in feeds or self.family == "exact":
            return feeds
        x = feeds["x"].copy()
        x[patch(random.Random(self.seed), x.shape)] = number
        return feeds | {"x": x}

    def comparison(self, graph, feeds):
        if self.patch in (None, 0, 1) and self.family not in ("exact", "exported"):
            return assert_close
        # Attention may skip a hidden NaN, which the plain ops multiply by 0.
        may_skip = self.patch is not None and np.isnan(self.patch) and has_attention(graph)
        if self.patch not in (np.inf, -3.4e38) and not may_skip:
            return assert_same_where_finite
        # What such a number reaches depends on the order of sums. A NaN shows where that is.
        reached = nbp.interpret(graph, self._patched(feeds, np.nan))
        unchecked = {name: np.isnan(array) for name, array in reached.items()}
        return partial(assert_same_where_finite, unchecked=unchecked)


def has_attention(graph):
    return (
        "attention" in nbp.DfgPassManager(["recognize_attention_pass"]).run(graph).graph.op_counts()
    )


def random_pipeline(chooser):
    """The defaults, some of them in order, or some of all the passes in any order."""
    kind = chooser.choice(["default", "subset", "shuffled", "shuffled"])
    if kind == "default":
        return None
    share = chooser.choice([0.3, 0.7, 0.9, 1])
    pool = nbp.passes.DEFAULT_PIPELINE if kind == "subset" else BUILT_IN
    names = [name for name in pool if chooser.random() < share]
    if kind == "shuffled":
        chooser.shuffle(names)
    return [(name, chooser.choice([{}, *OPTIONS.get(name, ())])) for name in names]


def numbered_case(number, families=("hazard", "image", "token", "windows", "mixed")):
    """By default, of a family whose ops Paddle has too."""
    chooser = random.Random(number)
    family, steps = chooser.choice(families), chooser.randint(1, 12)
    budget = chooser.choice([None, 0, 0, chooser.random()])
    threads, dynamic = chooser.choice([1, 1, 2, 3]), chooser.random() < 0.15
    return Case(family, number, steps, random_pipeline(chooser), budget, threads, dynamic)


def any_case(number):
    """Of any family, with edge values, and half of the time with the default passes."""
    chooser = random.Random(-number)
    family = LARGE if chooser.random() < 0.03 else chooser.choice([*FAMILIES, "exact"])
    case = numbered_case(number, [family])._replace(patch=chooser.choice(PATCHES))
    return case._replace(passes=None) if chooser.random() < 1 / 3 else case


def check_rewrites(case):
    """Each pass leaves a valid graph and a true `changed` flag; the last one, the same numbers."""
    graph, feeds = case.graph()
    work = graph.copy()
    for each in nbp.DfgPassManager(case.passes):
        before = graph_print(work)
        (record,) = nbp.DfgPassManager([each]).transform(work)
        nbp.verify(work)
        assert record.changed or graph_print(work) == before, each.name
    case.comparison(graph, feeds)(
        nbp.interpret(work, feeds), nbp.interpret(graph, feeds), TOLERANCE
    )


def check_execution(case):
    """The compiled model gives the reference's numbers, twice, within its budget."""
    graph, feeds = case.graph()
    options = {"passes": case.passes, "threads": case.threads}
    budget = None if case.budget is None else _budget(graph, feeds, options, case.budget)
    compare = case.comparison(graph, feeds)
    model = assert_runs_right(graph, feeds, TOLERANCE, compare, budget=budget, **options)
    assert budget is None or model.plan.arena_bytes <= budget


def check_bands(case):
    """Every loop that could be made gives them too, though the search would choose few of them."""
    graph, feeds = case._replace(dynamic=False).graph()
    band = random.Random(case.seed).choice([1, 2, 3, 5, 16])
    model = nbp.Model.from_plan(banded_plan(graph, band, case.threads, case.passes))
    compare = case.comparison(graph, feeds)
    compare(model.run(feeds, poison=True), nbp.interpret(graph, feeds), TOLERANCE)


def _budget(graph, feeds, options, place):
    least = least_arena(graph, feeds, **options)
    if not place:
        return least
    shapes = {name: array.shape for name, array in feeds.items()}
    usual = nbp.compile(graph, **options).plan_for(shapes).arena_bytes
    return least + int(place * max(0, usual - least))
