"""Describe the steps that NumPy runs, without their plan or graph."""

from nbpasses.ir import Node, Value
from nbpasses.plan.plan import STAGE, Plan
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor
from nbpasses.program.binder import Binder
from nbpasses.program.program import Bands, NumpyStep, Place


def heap_number(heap: dict[Buffer, int], buffer: Buffer) -> int:
    return heap.setdefault(buffer, len(heap))


def last_uses(plan: Plan) -> dict[Buffer, int]:
    """The step after which each array outside the arena can be dropped."""
    last = {
        buffer: index
        for index, step in enumerate(plan.steps)
        for buffer in step.buffers
        if buffer.memory_space is MemorySpace.HEAP
    }
    for tensor in plan.outputs:
        last.pop(tensor.buffer, None)
    return last


def numpy_step(
    binder: Binder,
    index: int,
    bands: Bands | None,
    heap: dict[Buffer, int],
    last_use: dict[Buffer, int],
) -> NumpyStep:
    def place(tensor: Tensor) -> Place:
        if tensor.buffer.memory_space is MemorySpace.HEAP:
            return heap_number(heap, tensor.buffer)
        return binder.layout.view(tensor, binder.locate(tensor.buffer) if tensor.size else None)

    step = binder.plan.steps[index]
    inputs, outputs = tuple(map(place, step.inputs)), tuple(map(place, step.outputs))
    drops = {heap[buffer] for buffer in step.buffers if last_use.get(buffer) == index}
    placements = binder.plan.placements.values() if step.node.op == STAGE else ()
    live = [slice(p.offset, p.offset + p.size) for p in placements if p.first < index < p.last]
    return NumpyStep(_unlinked(step.node), inputs, outputs, bands, tuple(drops), tuple(live))


def _unlinked(node: Node) -> Node:
    def bare(value: Value) -> Value:
        return Value(value.name, value.dtype, None)

    inputs = list(map(bare, node.inputs))
    copy = Node(
        node.op,
        node.name,
        inputs,
        node.attrs,
        dynamic_attrs=node.dynamic_attrs,
        epilogue=node.epilogue,
        regions=node.regions,
    )
    copy.outputs = tuple(map(bare, node.outputs))
    return copy
