"""Where each value of the graph has been shown to lie, and which steps put it there."""

from collections import defaultdict
from typing import NamedTuple

from nbpasses.errors import PlanError
from nbpasses.ir import Value
from nbpasses.plan.checker.layouts import before_copy, same_elements, same_weight
from nbpasses.plan.constants import as_weight
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor, dense_strides

Writers = tuple[Step, ...]


class Regrouped(NamedTuple):
    """A tensor's elements in another shape, which strides might not give without a copy."""

    tensor: Tensor
    shape: tuple[int, ...]


class Places:
    """The plan claims a place for each value. One is used only once it has been `settle`d."""

    def __init__(self, plan: Plan) -> None:
        self._claims = plan.tensors
        self._settled: dict[str, Tensor] = {}
        self._skipped: set[str] = set()
        self._copies: dict[tuple[Buffer, int], list[tuple[int, Step]]] = defaultdict(list)
        for position, step in enumerate(plan.steps):
            if step.kernel is Kernel.COPY:
                self._copies[step.output.buffer, step.output.offset].append((position, step))
        self._end = len(plan.steps)

    def has_claim(self, value: Value) -> bool:
        return value.name in self._claims

    def is_done(self, value: Value) -> bool:
        return value.name in self._settled or value.name in self._skipped

    def skip(self, value: Value) -> None:
        """For a value that only passes through registers, and that no step may read."""
        self._skipped.add(value.name)

    def claimed(self, value: Value) -> Tensor:
        tensor = self._claims.get(value.name)
        if tensor is None or tensor.dtype != value.dtype:
            raise PlanError(f"the plan has no place for `{value.name}`")
        if tensor.shape != value.shape and tensor.buffer.memory_space is not MemorySpace.HEAP:
            raise PlanError(f"the place of `{value.name}` does not have its shape")
        return tensor

    def settle(self, value: Value, tensor: Tensor, writers: Writers) -> Tensor:
        settled = self._settled[value.name] = tensor.view(tensor.shape, tensor.strides)
        settled.name, settled.writers = value.name, writers
        return settled

    def __getitem__(self, value: Value) -> Tensor:
        if (tensor := self._settled.get(value.name)) is not None:
            return tensor
        tensor, weight = self.claimed(value), value.weight
        if weight is None or tensor.buffer.weight is not weight or not fills_buffer(tensor):
            raise PlanError(f"nothing puts `{value.name}` in its place")
        return self.settle(value, tensor, ())

    def writers(self, seen: Tensor, wanted: Tensor, before: int | None = None) -> Writers | None:
        """The steps that give `seen` the elements of `wanted`, perhaps by copies; else None."""
        if 0 in wanted.shape:
            return () if 0 in seen.shape else None
        if same_elements(seen, wanted):
            return wanted.writers
        if (source := seen.buffer.source) and seen.buffer.weight and not seen.offset:
            whole = seen.view(source.shape, dense_strides(source.shape))
            earlier = before_copy(seen, source, whole)
            is_true = earlier and same_weight(as_weight(source), seen.buffer.weight)
            return self.writers(earlier, wanted) if earlier and is_true else None
        for position, copy in self._copies.get((seen.buffer, seen.offset), ()):
            if position < (self._end if before is None else before):
                earlier = before_copy(seen, copy.inputs[0], copy.output)
                if earlier and (found := self.writers(earlier, wanted, position)) is not None:
                    check_declared(f"`{copy.node.name}`", copy.inputs[0], found)
                    return (copy,)
        return None


def check_declared(reader: str, tensor: Tensor, writers: Writers) -> None:
    """The hazards were checked for the declared writers, so those must include the true ones."""
    if tensor.writers != writers and (missing := set(writers).difference(tensor.writers)):
        names = ", ".join(sorted(f"`{step.node.name}`" for step in missing))
        raise PlanError(f"{reader} reads `{tensor.name}` without waiting for {names}")


def fills_buffer(tensor: Tensor) -> bool:
    """Whether it is all of its buffer in row-major order, as an array from outside is."""
    size = tensor.size * tensor.dtype.itemsize
    return size == tensor.buffer.nbytes and (not size or (not tensor.offset and tensor.is_dense()))
