"""Plans with chosen loops, which the search would seldom pick for small graphs."""

import nbpasses as nbp
from nbpasses.kernels.lowering.exactness import mark_exact_ops
from nbpasses.memory.schedule.bands import LoopChoice
from nbpasses.memory.schedule.search import Choice
from nbpasses.memory.search_space import SearchSpace


def banded_plan(graph, band, threads=1, passes=None):
    """Every run of steps that can be a loop is one, of `band` rows. With 0, none is."""
    graph = nbp.DfgPassManager(passes).run(graph).graph
    mark_exact_ops(graph)
    block = SearchSpace(graph, threads, packed=True, frugal=False)
    return block.build(every_loop(block, band))


def every_loop(block, band):
    runs = []
    for index, passage in enumerate(block.flow.passages):
        if not (band and passage.streams):
            continue
        if runs and runs[-1][1] == index - 1 and passage.barrier < runs[-1][0]:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    nested = {
        index: tuple(every_loop(child, band) for child in children)
        for index, children in block.children.items()
    }
    return Choice(0, 0, tuple(LoopChoice(first, last, band) for first, last in runs), nested)


def kernels_of(plan):
    return [step.kernel for step in plan.map.steps]


def loops_of(plan):
    return [loop.kind for loop in plan.map.loops]
