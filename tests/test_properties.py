"""Any passes, in any order, under any budget, give the reference's numbers.

`pytest tests/test_properties.py --cases 20000` runs more cases than usual.
"""

from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import nbpasses as nbp
from tests.support.cases import (
    BUILT_IN,
    Case,
    check_bands,
    check_execution,
    check_rewrites,
    numbered_case,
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
    )
    def holds(seed, steps, passes, budget, threads, dynamic):
        check(Case(family, seed, steps, passes, budget, threads, dynamic))

    holds()


def test_the_generator_gives_every_pass_something_to_do():
    changed, ops = Counter(), Counter()
    for number in range(150):
        graph, _ = numbered_case(number).graph()
        ops += graph.op_counts()
        changed.update(step.name for step in nbp.DfgPassManager().run(graph) if step.changed)
    stems = "dead_code constant_folding identity common_subexpression simplify simplify_layout"
    stems += " fold_affine fold_affine_forward fuse_elementwise view mkldnn_inplace memory_optimize"
    assert [stem for stem in stems.split() if changed[f"{stem}_pass"] < 3] == []
    kinds = "if while split concat expand conv2d conv2d_transpose pool2d interpolate attention"
    assert [op for op in kinds.split() if ops[op] < 3] == []
