"""Show that each kernel has the working space that it uses, and room for what it reads past."""

from nbpasses.errors import PlanError
from nbpasses.plan.plan import Plan
from nbpasses.plan.tensors import MemorySpace


def check_scratch(plan: Plan) -> None:
    used = {tensor.buffer for step in plan.steps for tensor in (*step.inputs, *step.outputs)}
    for step in plan.steps:
        name, scratch = step.node.name, step.scratch
        if (operand := step.overread) and operand.buffer.memory_space is not MemorySpace.ARENA:
            raise PlanError(f"`{name}` reads past `{operand.name}`, which is not in the arena")
        if (scratch.nbytes if scratch else 0) < (
            needed := step.kind.scratch_bytes(step, plan.threads)
        ):
            raise PlanError(f"`{name}` has less scratch than the {needed} bytes that it uses")
        if scratch and scratch in used:
            raise PlanError(f"`{name}` uses `{scratch.name}` as scratch, which holds a value")
        if scratch and plan.placements[scratch].ring:
            raise PlanError(f"`{name}` needs all of its scratch, which is a ring")
