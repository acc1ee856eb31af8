"""Planning leaves Python's collector as it found it."""

import gc

import pytest

import nbpasses as nbp


@pytest.mark.parametrize("budget", [None, 0])
@pytest.mark.parametrize("enabled", [True, False])
def test_it_is_paused_for_the_passes_and_then_put_back(enabled, budget):
    seen = []

    def looking_pass(graph):
        seen.append(gc.isenabled())

    (gc.enable if enabled else gc.disable)()
    try:
        try:
            nbp.compile(nbp.zoo.teaching(), [looking_pass], budget)
        except nbp.BudgetError:
            seen.append("refused")
        assert seen == [False, *["refused"] * (budget == 0)]
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
