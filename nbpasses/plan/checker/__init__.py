"""Prove that a plan computes its graph, using none of the planner's analyses.

A step declares who wrote each operand and which of its rows it needs. `hazards.py` shows that those
reads are safe. The other modules derive the same facts from the graph's ops, and refuse a plan that
declares less. "The checker" in docs/architecture.md lists what is still trusted.
"""

from nbpasses.plan.checker.dataflow import check_dataflow
from nbpasses.plan.checker.hazards import check_hazards
from nbpasses.plan.checker.ranges import check_ranges
from nbpasses.plan.checker.regions import check_regions
from nbpasses.plan.checker.rows import check_rows
from nbpasses.plan.checker.scratch import check_scratch
from nbpasses.plan.checker.state import check_state
from nbpasses.plan.checker.strides import check_strides
from nbpasses.plan.checker.windows import check_windows
from nbpasses.plan.plan import Plan


def check_plan(plan: Plan) -> None:
    """Raise a PlanError that names the op and the value at fault."""
    plans = [plan]
    for current in plans:
        check_hazards(current)
        check_dataflow(current)
        check_windows(current)
        check_rows(current)
        check_strides(current)
        check_scratch(current)
        check_regions(current)
        if plan.trace:
            check_ranges(current, plan.trace)
        plans.extend(child for children in current.nested.values() for child in children)
    check_state(plan)
