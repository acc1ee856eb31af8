import gc

import pytest

import nbpasses as nbp


def test_the_collector_runs_seldom_during_a_change_and_as_usual_after_even_a_failed_one():
    usual, seen = gc.get_threshold(), []

    def look(graph):
        seen.append(gc.get_threshold()[0])

    explorer = nbp.explore(nbp.zoo.teaching(), passes=[look])
    with pytest.raises(nbp.BudgetError):
        explorer.session.set_budget(1)
    assert len(seen) == 2 and min(seen) > usual[0]
    assert gc.get_threshold() == usual
    explorer.close()
