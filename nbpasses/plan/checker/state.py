"""Show that a cache's input and output may be given the same address.

The output begins with the input's elements, and `dataflow` shows that the steps leave it right. If
no byte of it is written twice, each write therefore stores a final value: over the old rows, the
one that is there already. So the input is intact at every moment, even in a run that is cut short.
"""

from nbpasses.errors import PlanError
from nbpasses.ir import Value
from nbpasses.ops.carried import EXTEND, carried_by
from nbpasses.plan.plan import STAGE, Plan
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor

_Writes = dict[Buffer, list[tuple[Step, Tensor]]]


def check_state(plan: Plan) -> None:
    graph, writes = plan.graph, _writes(plan)
    shared = [each for each in carried_by(graph) if each.update != "replaced"]
    inputs = {value.name: value for value in graph.inputs}
    outputs = dict(zip(graph.outputs, plan.outputs, strict=True))
    for each in shared:
        if _begins_with(graph.outputs[each.output], inputs[each.input]):
            _check_written_once(plan, writes, each.output, outputs[each.output])
        # Only a first run, which has nothing to keep, may make its caches in another way.
        elif any(inputs[c.input].dims[0] > 0 for c in shared if c.update == "appended"):
            raise PlanError(
                f"the output `{each.output}` does not begin with the rows of `{each.input}`"
            )


def _begins_with(result: Value, old: Value) -> bool:
    if (node := result.producer) is None:
        return False
    if node.op in ("if", STAGE):  # The op is inside it.
        return old in node.inputs
    return node.op == EXTEND and node.inputs[0] is old


def _writes(plan: Plan) -> _Writes:
    writes: _Writes = {}
    for step in plan.steps:
        for tensor in step.outputs:
            if tensor.buffer.memory_space is MemorySpace.OUTPUT:
                writes.setdefault(tensor.buffer, []).append((step, tensor))
    return writes


def _check_written_once(plan: Plan, writes: _Writes, name: str, output: Tensor) -> None:
    earlier: list[Tensor] = []
    for step, written in writes.get(output.buffer, ()):
        if step.kernel is Kernel.REGIONS and step.node.op == "if":
            for child in plan.nested[step]:
                inner = child.outputs[step.outputs.index(written)]
                _check_written_once(child, _writes(child), name, inner)
        # Other kernels may keep partial sums in their results.
        elif step.kernel not in (Kernel.COPY, Kernel.REFERENCE):
            raise PlanError(f"`{step.node.name}` computes in the cache `{name}`")
        if any(map(written.may_overlap, earlier)):
            raise PlanError(f"`{step.node.name}` writes rows of the cache `{name}` a second time")
        earlier.append(written)
