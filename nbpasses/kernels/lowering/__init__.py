"""From a graph to steps: choose each value's layout and each op's kernel."""

from nbpasses.ir import Fused, Graph, Node, Value
from nbpasses.kernels.kinds.reference import lower_to_reference
from nbpasses.kernels.kinds.regions import lower_regions
from nbpasses.kernels.lowering.aliasing import remove_copies
from nbpasses.kernels.lowering.alignment import align_rows
from nbpasses.kernels.lowering.hoisting import hoist_small_steps
from nbpasses.kernels.lowering.rules import dtypes_of, lowers, rule_of
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import OPS, op_of
from nbpasses.ops.facts import settled
from nbpasses.ops.registry import is_builtin
from nbpasses.ops.storage import aliases_base
from nbpasses.plan.steps import MAX_FUSED
from nbpasses.plan.tensors import Buffer, MemorySpace


def lower(graph: Graph, threads: int, frugal: bool = False) -> Lowering:
    """`frugal` takes the kernels that need the least scratch, not the fastest."""
    state = Lowering(graph, threads, frugal)
    for node in graph.nodes:
        if not _lower_to_kernel(state, node):
            lower_to_reference(state, node)
    for name, value in graph.outputs.items():
        source = state.tensor(value)
        node = value.producer or Node("assign", name, [value])
        if source.buffer.memory_space is MemorySpace.HEAP:
            state.outputs.append(source)
        else:
            target = state.fresh(Buffer(name, MemorySpace.OUTPUT, value.buffer_bytes), value)
            state.outputs.append(state.copy(node, source, target))
    remove_copies(state)
    align_rows(state.steps, state.inputs)
    state.steps = hoist_small_steps(state.steps)
    return state


def _lower_to_kernel(state: Lowering, node: Node) -> bool:
    op, values = op_of(node), node.inputs + node.outputs
    if op is None or not all(value.is_static for value in values):
        return False
    if node.regions:
        return is_builtin(op) and lower_regions(state, node)
    if (rule := rule_of(node)) is None:
        return False
    needed = [value for value in values if not _is_idle_view(state, node, value)]
    if any(value.dtype.itemsize > 8 for value in needed):
        return False
    if not rule.takes_empty and any(value.size == 0 for value in needed):
        return False
    if any(settled(value) is None for value in node.dynamic_values.values()):
        return False
    fits = op.takes_epilogue and len(node.epilogue) <= MAX_FUSED
    if node.epilogue and not (fits and all(map(_is_fusible, node.epilogue))):
        return False
    return (rule.any_dtype or dtypes_of(node) == {"float32"}) and rule.lower(state, node)


def _is_fusible(fused: Fused) -> bool:
    return OPS[fused.op].fusible and is_builtin(OPS[fused.op])


def _is_idle_view(state: Lowering, node: Node, value: Value) -> bool:
    """Such as the empty rest that a rotary embedding splits off."""
    return not value.readers and not state.graph.is_output(value) and aliases_base(node, value)


__all__ = ["Lowering", "lower", "lowers"]
