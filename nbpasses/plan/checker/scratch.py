"""Show that each kernel has the working space that it uses, and room for what it reads past."""

from nbpasses.errors import PlanError
from nbpasses.kernels.lowering.tokens import QUERY_BLOCK
from nbpasses.kernels.lowering.winograd import row_floats
from nbpasses.ops import attrs_of
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Home

# The floats of the widest vector, and of the widest panel of filters, on any processor.
_LANES, _PANEL = 16, 64


def check_scratch(plan: Plan) -> None:
    used = {tensor.buffer for step in plan.steps for tensor in (*step.inputs, *step.outputs)}
    for step in plan.steps:
        name, scratch = step.node.name, step.scratch
        if (operand := step.overread) and operand.buffer.home is not Home.ARENA:
            raise PlanError(f"`{name}` reads past `{operand.name}`, which is not in the arena")
        if (scratch.nbytes if scratch else 0) < (needed := _needed_bytes(step, plan.threads)):
            raise PlanError(f"`{name}` has less scratch than the {needed} bytes that it uses")
        if scratch and scratch in used:
            raise PlanError(f"`{name}` uses `{scratch.name}` as scratch, which holds a value")
        if scratch and plan.placements[scratch].ring:
            raise PlanError(f"`{name}` needs all of its scratch, which is a ring")


def _needed_bytes(step: Step, threads: int) -> int:
    if step.kernel is Kernel.ATTENTION:
        # For a block of queries: the scores, the queries or their results, and a turned mask.
        (keys, depth), width = step.inputs[1].shape[2:], step.output.shape[3]
        floats = keys + max(depth, width) + keys * step.attrs["turns_mask"]
        return int(4 * QUERY_BLOCK * floats * threads)
    if step.kernel is Kernel.WINOGRAD:
        # For each point of a block of patches: its channels, and its products with one panel.
        points = step.attrs["block"] * (step.granule + 2) ** 2
        panel = min(_PANEL, -(-step.output.shape[1] // _LANES) * _LANES)
        return int(4 * points * (row_floats(step.inputs[0].shape[1]) + panel) * threads)
    if step.kernel is Kernel.RECURRENT and not attrs_of(step.node).get("linear_before_reset", True):
        return step.outputs[1].nbytes  # The state, once it has been reset.
    return 0
