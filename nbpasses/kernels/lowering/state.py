"""What the lowering rules share: each value's tensor, and the steps so far."""

from collections.abc import Sequence

from nbpasses.ir import Graph, Node, Value
from nbpasses.kernels.kinds.copy import Copy
from nbpasses.kernels.lowering.rules import rule_of
from nbpasses.ops import Reach, is_elementwise, op_of, overwritable
from nbpasses.ops.storage import aliases_base
from nbpasses.plan.constants import as_weight, constant_tensor
from nbpasses.plan.steps import EpilogueOp, Step
from nbpasses.plan.tensors import (
    CHANNELS_LAST,
    Buffer,
    MemorySpace,
    Tensor,
    dense_inside,
    dense_strides,
    innermost,
)

Order = Sequence[int] | None  # None is row-major

_KEEP_LAYOUT = ("concat", "split", "slice", "pad", "batch_norm", "interpolate", "assign")


class Lowering:
    def __init__(self, graph: Graph, threads: int, frugal: bool) -> None:
        self.graph, self.threads = graph, threads
        #: The most scratch that a kernel may take just to be faster.
        self.scratch_limit = 0 if frugal else max((v.nbytes for v in graph.values), default=0) // 8
        self.steps: list[Step] = []
        self.tensors: dict[Value, Tensor] = {}
        self.outputs: list[Tensor] = []
        self.inputs = [
            self.allocate(value, memory_space=MemorySpace.INPUT) for value in graph.inputs
        ]
        self._copies: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}
        self._feeds_images: set[Value] = set()
        self._returned = set(graph.outputs.values())
        for node in reversed(graph.nodes):
            self._look_back(node)

    def _look_back(self, node: Node) -> None:
        passes_on = node.op in _KEEP_LAYOUT or is_elementwise(node)
        if (rule := rule_of(node)) and rule.channels_last:
            self._feeds_images.add(node.inputs[0])
        elif passes_on and not self._feeds_images.isdisjoint(node.outputs):
            self._feeds_images.update(node.operands)
        op = op_of(node)
        if op and op.reshapes and node.output in self._returned and aliases_base(node, node.output):
            self._returned.add(node.inputs[0])
        if node.op == "concat" and node.output in self._returned:  # Inner concats are made in it.
            self._returned.update(
                v for v in node.operands if v.producer and v.producer.op == "concat"
            )

    def wanted_order(self, value: Value) -> Order:
        """The layout that the value's readers will ask for."""
        return CHANNELS_LAST if value in self._feeds_images and len(value.dims) == 4 else None

    def order_like(self, value: Value, source: Tensor) -> Order:
        """The layout for a copy of `source`: what its readers want, or else the one that it has."""
        repeats = any(stride == 0 for _, stride in source.extents)
        return self.wanted_order(value) or (
            None if repeats or value in self._returned else source.order
        )

    def tensor(self, value: Value) -> Tensor:
        if value not in self.tensors:
            assert value.weight is not None
            self.tensors[value] = constant_tensor(value.name, value.weight)
        return self.tensors[value]

    def fresh(self, buffer: Buffer, value: Value, order: Order = None) -> Tensor:
        return Tensor(value.name, buffer, value.dtype, value.dims, dense_strides(value.dims, order))

    def allocate(
        self, value: Value, order: Order = None, memory_space: MemorySpace = MemorySpace.ARENA
    ) -> Tensor:
        """Give the value a buffer of its own."""
        if value.is_static:
            tensor = self.fresh(
                Buffer(value.name, memory_space, value.buffer_bytes, value.storage), value, order
            )
        else:
            tensor = Tensor(
                value.name, Buffer(value.name, MemorySpace.HEAP, 0), value.dtype, (), ()
            )
        self.tensors[value] = tensor
        return tensor

    def result(self, node: Node, order: Order = None, inner: Sequence[int] = ()) -> Tensor:
        """The node's result: over an input if the passes say so and its `inner` axes are dense."""
        value = node.output
        if value not in self._returned:  # A returned array is never used as scratch.
            for candidate in node.inputs:
                if candidate.storage != value.storage or candidate not in overwritable(node):
                    continue
                old = self.tensor(candidate)
                distinct = all(stride > 0 for _, stride in old.extents)
                if (
                    old.buffer.memory_space is MemorySpace.ARENA
                    and distinct
                    and dense_inside(old, inner)
                ):
                    tensor = self.tensors[value] = old.view(old.shape, old.strides)
                    tensor.name = value.name
                    return tensor
        return self.allocate(value, order)

    def add(self, step: Step) -> Step:
        step.reaches += [None] * (len(step.inputs) - len(step.reaches))
        for tensor in step.outputs:
            tensor.writers = (step,)
        if nbytes := step.kind.scratch_bytes(step, self.threads):
            name = f"{step.kind.scratch_name} of {step.node.name}"
            step.scratch = Buffer(name, MemorySpace.ARENA, nbytes)
        self.steps.append(step)
        if (
            step.accumulates
        ):  # After this barrier an input is copied again, so no copy lives across.
            for key in [
                key for key in self._copies if key[0].buffer.memory_space is MemorySpace.INPUT
            ]:
                del self._copies[key]
        return step

    def copy(self, node: Node, source: Tensor, target: Tensor) -> Tensor:
        # Rows follow the side in the arena, as that is the side that can become a ring.
        follows = source if source.buffer.memory_space is MemorySpace.ARENA else target
        if source.buffer.memory_space is target.buffer.memory_space and target.order[-1:] == (1,):
            follows = target
        axis = row_axis(follows)
        self.add(Step(node, Copy(), [source], [target], axis, [following(source, axis)]))
        return target

    def laid_out(self, node: Node, tensor: Tensor, order: Order = None) -> Tensor:
        """The tensor, dense in `order`: copied if need be, and ahead of time if it is constant."""
        if tensor.is_dense(order):
            return tensor
        strides = dense_strides(tensor.shape, order)
        if (tensor, strides) not in self._copies:
            if tensor.is_constant:
                perm = range(len(strides)) if order is None else order
                source = tensor.transposed(perm)
                copy = constant_tensor(tensor.name, as_weight(source)).view(tensor.shape, strides)
                copy.buffer.source = source
            else:
                nbytes = tensor.size * tensor.dtype.itemsize
                buffer = Buffer(f"copy of {tensor.name}", MemorySpace.ARENA, nbytes)
                copy = Tensor(tensor.name, buffer, tensor.dtype, tensor.shape, strides)
                self.copy(node, tensor, copy)
            self._copies[tensor, strides] = copy
        return self._copies[tensor, strides]

    def with_inner(self, node: Node, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        """The tensor, with `axes` dense and innermost."""
        if dense_inside(tensor, axes):
            return tensor
        return self.laid_out(node, tensor, innermost(range(len(tensor.shape)), axes))

    def operand(self, node: Node, tensor: Tensor, shape: Sequence[int], inner: int) -> Tensor:
        """The tensor broadcast to `shape`, contiguous or constant along the axis `inner`."""
        operand_axis = inner - len(shape) + len(tensor.shape)
        if operand_axis >= 0 and shape and tensor.strides[operand_axis]:
            tensor = self.with_inner(node, tensor, [operand_axis])
        return tensor.broadcast(shape)

    def add_with_epilogue(
        self,
        step: Step,
        inner: int,
        before: Sequence[tuple[EpilogueOp, Tensor | None]] = (),
    ) -> None:
        """Add a step that applies `before`, then the node's fused ops, to its result."""
        node, epilogue = step.node, []
        fused = [
            (
                EpilogueOp(epilogue_op.op, epilogue_op.attrs, swapped=epilogue_op.swapped),
                self.tensor(value) if value else None,
            )
            for epilogue_op, value in node.fused_steps()
        ]
        step.reaches += [None] * (len(step.inputs) - len(step.reaches))
        for epilogue_op, tensor in (*before, *fused):
            if tensor is not None:
                epilogue_op = EpilogueOp(
                    epilogue_op.op, epilogue_op.attrs, len(step.inputs), epilogue_op.swapped
                )
                step.inputs.append(self.operand(node, tensor, step.output.shape, inner))
                step.reaches.append(following(step.inputs[-1], step.axis))
            epilogue.append(epilogue_op)
        step.epilogue = tuple(epilogue)
        self.add(step)


def row_axis(tensor: Tensor, inner: int | None = None) -> int | None:
    """The outermost axis, other than the innermost one and, where there is a choice, the batch."""
    axes = [axis for axis in tensor.order if tensor.shape[axis] > 1]
    axes = axes[:-1] if inner is None else [axis for axis in axes if axis != inner]
    if len(axes) > 1 and axes[0] == 0:
        return axes[1]
    return axes[0] if axes else None


def following(tensor: Tensor, axis: int | None) -> Reach | None:
    """The reach of an operand that has the result's shape."""
    return Reach(axis) if axis is not None and tensor.strides[axis] else None
