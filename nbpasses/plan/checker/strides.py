"""Show that each kernel's vectors go along elements that lie side by side."""

from nbpasses.errors import PlanError
from nbpasses.plan.plan import Plan


def check_strides(plan: Plan) -> None:
    for step in plan.steps:
        for tensor, suits in step.kind.layouts(step):
            if not suits:
                raise PlanError(f"`{step.node.name}` cannot take `{tensor.name}` in its layout")
