"""A random graph with a random pipeline, and the properties that must hold of it."""

import random
from typing import NamedTuple

import nbpasses as nbp
from nbpasses.rewrite import PASSES
from nbpasses.rewrite.fingerprint import graph_print
from tests.support.checks import assert_close, assert_runs_right
from tests.support.random_graphs import FAMILIES, random_graph

TOLERANCE = 1e-3
BUILT_IN = [name for name, kind in PASSES.items() if kind.__module__.startswith("nbpasses.")]
POOL_OPTIONS = [{}, {}, {"fit": "equal"}, {"strategy": "cluster"}, {"sub_blocks": False}]


class Case(NamedTuple):
    family: str
    seed: int
    steps: int
    #: None for the default pipeline.
    passes: list | None = None
    #: None for no budget; else its place between the least arena (0) and the default one (1).
    budget: float | None = None
    threads: int = 1

    def graph(self):
        return random_graph(self.family, self.seed, self.steps)


def random_pipeline(chooser):
    """The defaults, some of them in order, or some of all the passes in any order."""
    kind = chooser.choice(["default", "subset", "shuffled", "shuffled"])
    if kind == "default":
        return None
    share = chooser.choice([0.3, 0.7, 0.9])
    pool = nbp.passes.DEFAULT_PIPELINE if kind == "subset" else BUILT_IN
    names = [name for name in pool if chooser.random() < share]
    if kind == "shuffled":
        chooser.shuffle(names)
    options = chooser.choice(POOL_OPTIONS)
    return [(name, options) if name == "memory_optimize_pass" else name for name in names]


def numbered_case(number, families=tuple(FAMILIES)):
    chooser = random.Random(number)
    family, steps = chooser.choice(families), chooser.randint(1, 12)
    budget = chooser.choice([None, 0, 0, chooser.random()])
    return Case(
        family, number, steps, random_pipeline(chooser), budget, chooser.choice([1, 1, 2, 3])
    )


def _lacks_prerequisite(passes):
    manager, seen = nbp.DfgPassManager(passes), set()
    for each in manager:
        for missing in set(each.requires) - seen:
            return missing
        seen.add(each.name)
    return None


def check_rewrites(case):
    """Each pass leaves a valid graph and a true `changed` flag; the last one, the same numbers."""
    graph, feeds = case.graph()
    if _lacks_prerequisite(case.passes):
        return
    work = graph.copy()
    for each in nbp.DfgPassManager(case.passes):
        if each.requires:
            continue
        before = graph_print(work)
        (record,) = nbp.DfgPassManager([each]).transform(work)
        nbp.verify(work)
        assert record.changed or graph_print(work) == before, each.name
    assert_close(nbp.interpret(work, feeds), nbp.interpret(graph, feeds), TOLERANCE)


def check_execution(case):
    """The compiled model gives the reference's numbers, twice, within its budget."""
    graph, feeds = case.graph()
    options = {"passes": case.passes, "threads": case.threads}
    if missing := _lacks_prerequisite(case.passes):
        try:
            nbp.compile(graph, **options)
        except nbp.PassError as error:
            assert missing in str(error)  # noqa: PT017
            return
        raise AssertionError(f"{missing} is missing, and nothing said so")
    budget = None if case.budget is None else _budget(graph, feeds, options, case.budget)
    model = assert_runs_right(graph, feeds, TOLERANCE, budget=budget, **options)
    assert budget is None or model.plan.arena_bytes <= budget


def _budget(graph, feeds, options, place):
    try:
        least = nbp.compile(graph, budget=0, **options).plan.arena_bytes
    except nbp.BudgetError as error:
        least = error.least_bytes
    if not place:
        return least
    usual = nbp.compile(graph, **options).plan.arena_bytes
    return least + int(place * max(0, usual - least))
