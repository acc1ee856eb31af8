"""Remove a copy into a concat or an output by having its source made there in the first place."""

from collections import defaultdict

from nbpasses.ir.sizes import typical_sizes
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor
from nbpasses.tuning.planner import LONG_WAIT_OPS, NARROWING_FACTOR

NO_COPY = "no_copy"  # the hint on a concat
_Layout = tuple[int, tuple[int, ...]]


def remove_copies(state: Lowering) -> None:
    position = {step: index for index, step in enumerate(state.steps)}
    users: dict[Buffer, dict[Step, None]] = defaultdict(dict)
    tensors: dict[Buffer, dict[Tensor, None]] = defaultdict(dict)
    for step in state.steps:
        for tensor in step.inputs + step.outputs:
            users[tensor.buffer][step] = tensors[tensor.buffer][tensor] = None
    views: dict[Buffer, list[Tensor]] = defaultdict(list)
    for tensor in state.tensors.values():
        views[tensor.buffer].append(tensor)

    removed: dict[Step, Tensor] = {}
    # Last first, so that the parts of nested concats move only once.
    for copy in reversed(state.steps):
        if copy.kernel is not Kernel.COPY:
            continue
        source, target = copy.inputs[0], copy.output
        old, new = source.buffer, target.buffer
        if not _is_wanted(state, copy, position, users) or not _is_safe(copy, position, users):
            continue
        layouts = {
            tensor: _moved(tensor, source, target) for tensor in (*tensors[old], *views[old])
        }
        if not all(layout or not tensor.size for tensor, layout in layouts.items()):
            continue
        for tensor, layout in layouts.items():
            if layout is not None:
                tensor.buffer, (tensor.offset, tensor.strides) = new, layout
        removed[copy] = source
        users[new].update(users.pop(old))
        del users[new][copy]
        tensors[new].update(tensors.pop(old))
        views[new] += views.pop(old, [])

    state.steps = [step for step in state.steps if step not in removed]
    made_by: dict[Step, tuple[Step, ...]] = {}

    def resolved(writers: tuple[Step, ...]) -> tuple[Step, ...]:
        return tuple(real for writer in writers for real in made_by.get(writer, (writer,)))

    for copy, source in reversed(removed.items()):
        made_by[copy] = resolved(source.writers)
    reads = [tensor for step in state.steps for tensor in step.inputs]
    for tensor in (*reads, *state.outputs, *state.tensors.values()):
        tensor.writers = resolved(tensor.writers)


def _writers(buffer: Buffer, steps: dict[Step, None]) -> list[Step]:
    return [step for step in steps if any(out.buffer is buffer for out in step.outputs)]


@typical_sizes()
def _is_wanted(
    state: Lowering, copy: Step, position: dict[Step, int], users: dict[Buffer, dict[Step, None]]
) -> bool:
    source, target = copy.inputs[0], copy.output
    if source.buffer.memory_space is not MemorySpace.ARENA or source.nbytes != source.buffer.nbytes:
        return False
    if target.buffer.memory_space is MemorySpace.OUTPUT:
        # A returned array holds nothing but its result.
        once = set(_writers(source.buffer, users[source.buffer])) == set(source.writers)
        return once and (target in state.outputs or bool(copy.node.hints.get(NO_COPY)))
    if not copy.node.hints.get(NO_COPY):
        return False
    if NARROWING_FACTOR * target.nbytes > target.buffer.nbytes:
        return True
    # A concat's buffer lives from its first part on. So a small part is copied if it would bring
    # that buffer to life far earlier: across many steps or a skip, or while a larger image lives.
    born = min(position[step] for step in users[source.buffer])
    maker = state.steps[born]
    shrinks = any(
        rows and tensor.shape[rows.axis] > maker.rows
        for tensor, rows in zip(maker.inputs, maker.reaches, strict=True)
    )
    if shrinks and len(users[source.buffer]) > 2:
        return False
    between = state.steps[born : position[copy]]
    if len(between) > LONG_WAIT_OPS:
        return False
    return not any(
        step.accumulates or 1 < step.rows <= maker.rows / NARROWING_FACTOR for step in between
    )


def _is_safe(copy: Step, position: dict[Step, int], users: dict[Buffer, dict[Step, None]]) -> bool:
    source, target = copy.inputs[0], copy.output
    if not 0 < source.size * source.dtype.itemsize == source.buffer.nbytes or source.offset:
        return False
    steps, at = users[source.buffer], position[copy]
    writers = _writers(source.buffer, steps)
    if any(position[step] > at for step in writers):
        return False
    # Writers are whole steps, so two results in one buffer must be overwritten together or never.
    if any(step.outputs[1:] and step not in source.writers for step in writers):
        return False
    if not target.is_dense(source.order) and any(step.kind.needs_dense for step in steps):
        return False
    overread = [step.overread.buffer for step in steps if step.overread]
    if target.buffer.memory_space is not MemorySpace.ARENA and source.buffer in overread:
        return False
    last_use = max(position[step] for step in steps)
    return not any(
        at < position[step] <= last_use and any(out.may_overlap(target) for out in step.outputs)
        for step in users[target.buffer]
    )


def _moved(tensor: Tensor, source: Tensor, target: Tensor) -> _Layout | None:
    """The offset and strides of `tensor`, once the elements of `source` lie where `target` does."""
    if target.is_dense(source.order):
        return tensor.offset + target.offset, tensor.strides
    axes = [axis for axis in source.order if source.shape[axis] > 1]
    if target.strides[axes[-1]] != 1:
        return None  # Kernels count on their innermost axis.
    last, rest = {}, tensor.offset
    for outer in axes:
        last[outer], rest = divmod(rest, source.strides[outer])
    offset = target.offset + sum(index * target.strides[axis] for axis, index in last.items())
    strides = []
    for size, stride in zip(tensor.shape, tensor.strides, strict=True):
        if size == 1 or stride == 0:
            strides.append(0)
            continue
        axis = next((axis for axis in axes if source.strides[axis] <= stride), None)
        if axis is None or stride % source.strides[axis]:
            return None
        step = stride // source.strides[axis]
        last[axis] += (size - 1) * step
        if last[axis] >= source.shape[axis]:
            return None
        strides.append(step * target.strides[axis])
    return offset, tuple(strides)
