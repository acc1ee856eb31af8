"""From a graph to steps: choose each value's layout and each op's kernel."""

from nbpasses.ir import Graph, Node, Value
from nbpasses.kernels.lowering import (
    filters,
    images,
    indexed,
    pointwise,
    quantized,
    recurrent,
    rowwise,
    sampling,
    tokens,
    views,
)
from nbpasses.kernels.lowering.aliasing import remove_copies
from nbpasses.kernels.lowering.alignment import align_rows
from nbpasses.kernels.lowering.hoisting import hoist_small_steps
from nbpasses.kernels.lowering.lone import lower_lone
from nbpasses.kernels.lowering.reference import lower_to_reference
from nbpasses.kernels.lowering.state import Lowering, Rule
from nbpasses.ops import constant, op_of
from nbpasses.ops.registry import is_builtin
from nbpasses.ops.storage import aliases_base
from nbpasses.plan.steps import MAX_FUSED, Kernel, Step
from nbpasses.plan.tensors import Buffer, Home, Tensor

# A rule returns False, having added no step, where its kernel cannot run the node.
_ANY_DTYPE: dict[str, Rule] = views.RULES | indexed.RULES
# These check the dtypes themselves.
_CONVERTING: dict[str, Rule] = (
    pointwise.CONVERTING | rowwise.CONVERTING | sampling.CONVERTING | quantized.RULES
)
_FLOAT32: dict[str, Rule] = (
    images.RULES
    | pointwise.RULES
    | rowwise.RULES
    | tokens.RULES
    | recurrent.RULES
    | filters.RULES
    | sampling.RULES
)


def lower(graph: Graph, threads: int, frugal: bool = False) -> Lowering:
    """`frugal` takes the kernels that need the least scratch, not the fastest."""
    state = Lowering(graph, threads, frugal)
    for node in graph.nodes:
        if not _lower_to_kernel(state, node):
            lower_to_reference(state, node)
    for name, value in graph.outputs.items():
        source = state.tensor(value)
        node = value.producer or Node("assign", name, [value])
        if source.buffer.home is Home.HEAP:
            state.outputs.append(source)
        else:
            target = state.fresh(Buffer(name, Home.OUTPUT, value.nbytes), value)
            state.outputs.append(state.copy(node, source, target))
    remove_copies(state)
    align_rows(state.steps, state.inputs)
    state.steps = hoist_small_steps(state.steps)
    return state


def _lower_to_kernel(state: Lowering, node: Node) -> bool:
    op, values = op_of(node), node.inputs + node.outputs
    if op is None or not is_builtin(op) or not all(value.is_static for value in values):
        return False
    if node.regions:
        return _lower_regions(state, node)
    needed = [value for value in values if not _is_idle_view(state, node, value)]
    if any(value.size == 0 or value.dtype.itemsize > 8 for value in needed):
        return False
    if any(constant(value) is None for value in node.late_values.values()):
        return False
    if node.op in _ANY_DTYPE and not node.post and _ANY_DTYPE[node.op](state, node):
        return True
    if op.elementwise and not node.post and lower_lone(state, node):
        return True
    fits = op.hosts and len(node.post) <= MAX_FUSED
    if node.post and not (fits and all(map(pointwise.is_fusible, node.post))):
        return False
    if node.op in _CONVERTING:
        return _CONVERTING[node.op](state, node)
    late = node.late_values.values()
    dtypes = {value.dtype.name for value in values if value not in late}
    if dtypes == {"float16"} and op.fusible and not node.post:  # Loads and stores convert.
        return pointwise.lower_elementwise(state, node)
    if dtypes != {"float32"}:
        return False
    rule = _FLOAT32.get(node.op, pointwise.lower_elementwise if op.fusible else None)
    return rule is not None and rule(state, node)


def _is_idle_view(state: Lowering, node: Node, value: Value) -> bool:
    """Such as the empty rest that a rotary embedding splits off."""
    return not value.readers and not state.graph.is_output(value) and aliases_base(node, value)


def _lower_regions(state: Lowering, node: Node) -> bool:
    """Nested plans read and write dense tensors. A loop's body writes beside the state it reads."""
    ends = [
        value for region in node.regions for value in (*region.inputs, *region.outputs.values())
    ]
    if not all(value.is_static for value in ends):
        return False
    if node.op == "if":  # A branch that cannot run keeps the shapes that it had before.
        wanted = [value.shape for value in (*node.inputs[1:], *node.outputs)]
        if [value.shape for value in ends] != wanted * 2:
            return False
    inputs = [state.laid_out(node, state.tensor(value)) for value in node.inputs]
    outputs: list[Tensor] = [state.allocate(value) for value in node.outputs]
    if node.op == "while":
        for value in node.regions[0].outputs.values():
            outputs.append(
                state.fresh(Buffer(f"next {value.name}", Home.ARENA, value.nbytes), value)
            )
    scratch = Buffer(f"arena of {node.name}", Home.ARENA, 0)
    state.add(Step(node, Kernel.REGIONS, inputs, outputs, scratch=scratch))
    return True


__all__ = ["Lowering", "lower"]
