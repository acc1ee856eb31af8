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
    graph, carried = plan.graph, carried_by(plan.graph)
    inputs = {value.name: value for value in graph.inputs}
    if not any(each.update == "appended" and inputs[each.input].size for each in carried):
        return  # A first run has nothing to keep.
    outputs, writes = dict(zip(graph.outputs, plan.outputs, strict=True)), _writes(plan)
    for each in carried:
        if each.update != "replaced":
            _check_begins_with(each.output, graph.outputs[each.output], inputs[each.input])
            _check_written_once(plan, writes, each.output, outputs[each.output])


def _check_begins_with(name: str, result: Value, old: Value) -> None:
    node = result.producer
    if node is not None and node.op in ("if", STAGE) and old in node.inputs:
        return  # The op is inside it.
    if node is None or node.op != EXTEND or node.inputs[0] is not old:
        raise PlanError(f"the output `{name}` does not begin with the rows of `{old.name}`")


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
