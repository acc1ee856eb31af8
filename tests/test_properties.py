"""Any passes, in any order, under any budget, give the reference's numbers.

`pytest tests/test_properties.py --cases 20000` runs more cases than usual; see also soak.py.
"""

from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import nbpasses as nbp
from tests.support.cases import (
    BUILT_IN,
    PATCHES,
    Case,
    any_case,
    check_bands,
    check_execution,
    check_rewrites,
    random_pipeline,
)
from tests.support.random_graphs import FAMILIES, LARGE

PIPELINES = st.one_of(
    st.randoms(use_true_random=True).map(random_pipeline),
    st.lists(st.sampled_from(BUILT_IN), unique=True),
    st.none(),
)


@pytest.mark.parametrize("check", [check_rewrites, check_execution, check_bands])
@pytest.mark.parametrize("family", [*FAMILIES, LARGE])
def test_random_graphs_keep_their_numbers(family, check, pytestconfig):
    share = 0.04 if family == LARGE else 0.96 / len(FAMILIES)
    count = max(1, round(share * pytestconfig.getoption("--cases")))

    @settings(max_examples=count, suppress_health_check=list(HealthCheck))
    @given(
        seed=st.integers(0, 2**32),
        steps=st.integers(1, 12),
        passes=PIPELINES,
        budget=st.sampled_from([None, 0, 0, 0.2, 0.5, 0.8]),
        threads=st.sampled_from([1, 1, 2, 3]),
        dynamic=st.sampled_from([False, False, False, True]),
        patch=st.sampled_from(PATCHES),
    )
    def holds(seed, steps, passes, budget, threads, dynamic, patch):
        check(Case(family, seed, steps, passes, budget, threads, dynamic, patch))

    holds()


def test_the_generator_gives_every_pass_something_to_do():
    changed, ops = Counter(), Counter()
    for number in range(500):
        graph, _ = any_case(number).graph()
        ops += graph.op_counts()
        changed.update(step.name for step in nbp.DfgPassManager().run(graph) if step.changed)
    assert [name for name in nbp.passes.DEFAULT_PIPELINE if not changed[name]] == []
    kinds = "if while split concat expand conv2d conv2d_transpose pool2d interpolate attention"
    assert [op for op in kinds.split() if ops[op] < 3] == []


def test_tall_images_are_streamed_by_default():
    graphs = (Case("tall", seed, 5).graph()[0] for seed in range(10))
    assert sum(bool(nbp.compile(graph, threads=1).plan.map.loops) for graph in graphs) >= 5
