"""The checker proves that a cache's input and output may share an address."""

from dataclasses import replace

import pytest

import nbpasses as nbp
from nbpasses.kernels.kinds.extend import Keep
from nbpasses.memory import check_plan
from nbpasses.ops.carried import CARRIED
from tests.memory.mutations import plan_with_fault
from tests.support.states import GRAPHS


def cached_plan():
    graph = nbp.with_state(GRAPHS["decoder"], "auto")
    return nbp.compile(nbp.with_shapes(graph, {"batch": 1, "tokens": 3, "past": 3})).plan


def test_the_checker_refuses_an_output_that_extends_another_input():
    plan = cached_plan()
    keys, values, *others = plan.graph.attrs[CARRIED]
    crossed = keys._replace(input=values.input), values._replace(input=keys.input)
    plan.graph.attrs[CARRIED] = (*crossed, *others)
    with pytest.raises(nbp.PlanError, match="does not begin with the rows of"):
        check_plan(plan)


def test_the_checker_refuses_scratch_work_in_the_old_rows():
    """The result is right in new memory, but at the input's address the old rows are lost."""

    def scribble(steps):
        keep = next(step for step in steps if isinstance(step.kind, Keep))
        other = next(s for s in reversed(steps) if isinstance(s.kind, Keep)).inputs[0]
        target = keep.output.view(keep.output.shape, keep.output.strides)
        steps.insert(0, replace(keep, inputs=[other], outputs=[target]))

    graph = nbp.with_state(GRAPHS["decoder"], "auto")
    graph = nbp.with_shapes(graph, {"batch": 1, "tokens": 3, "past": 3})
    plan = plan_with_fault(graph, scribble, 0)
    with pytest.raises(nbp.PlanError, match="a second time"):
        check_plan(plan)
    del plan.graph.attrs[CARRIED]
    check_plan(plan)
