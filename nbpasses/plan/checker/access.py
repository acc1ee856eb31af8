"""Match one step's tensors, in order, with what its op reads and writes."""

from collections.abc import Sequence

from numpy.typing import DTypeLike

from nbpasses.errors import PlanError
from nbpasses.ir import Value
from nbpasses.plan.checker.layouts import has_distinct_elements, same_elements
from nbpasses.plan.checker.places import Places, Regrouped, check_declared
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor

Wanted = Tensor | Regrouped


class Access:
    def __init__(self, places: Places, step: Step, earlier: Sequence[Step] = ()) -> None:
        self.places, self.step, self.node = places, step, step.node
        self._reads = self._writes = self._epilogue_ops = 0
        self._earlier = earlier

    def refusal(self, fault: str) -> PlanError:
        return PlanError(f"`{self.node.name}` {fault}")

    @property
    def operands(self) -> list[Tensor]:
        return [self.places[value] for value in self.node.operands]

    def earlier_steps(self) -> list["Access"]:
        """For an op of several steps, those before this last one. The caller must match each."""
        earlier, self._earlier = self._earlier, ()
        return [Access(self.places, step) for step in earlier]

    def reads(self, *operands: Wanted) -> None:
        """The step's next inputs must hold these."""
        for operand in operands:
            wanted = operand if isinstance(operand, Tensor) else operand.tensor
            if self._reads == len(self.step.inputs):
                raise self.refusal(f"does not read `{wanted.name}`")
            seen = self.step.inputs[self._reads]
            self.reads_as(seen if seen.shape == operand.shape else None, wanted)

    def reads_as(self, seen: Tensor | None, wanted: Tensor) -> None:
        """`seen` is the step's next input, with its axes in the order of `wanted`."""
        given = self.step.inputs[self._reads]
        writers = self.places.writers(seen, wanted) if seen else None
        # An operand is known by its name where it may be overwritten in place.
        if writers is None or (writers and given.name != wanted.name):
            other = "other elements" if given.name == wanted.name else f"`{given.name}`"
            raise self.refusal(f"reads {other} where its op reads `{wanted.name}`")
        if writers != given.writers:
            check_declared(f"`{self.node.name}`", given, writers)
        self._reads += 1

    def applies(self, op: str, operand: Tensor | None = None, swapped: bool = False) -> None:
        """The next op of the step's epilogue must be this op."""
        epilogue_ops = self.step.epilogue[self._epilogue_ops : self._epilogue_ops + 1]
        wanted = op, None if operand is None else self._reads, swapped
        if [
            (epilogue_op.op, epilogue_op.operand, epilogue_op.swapped)
            for epilogue_op in epilogue_ops
        ] != [wanted]:
            raise self.refusal(f"does not apply `{op}` to the operands that its op does")
        self._epilogue_ops += 1
        if operand is not None:
            self.reads(operand.broadcast(self.step.output.shape))

    def writes(self, value: Value, view: Wanted | None = None) -> None:
        """The step's next output must be the value's place, or this view of all of it."""
        place = self.places.claimed(value)
        expected = view or place
        wanted = expected if isinstance(expected, Tensor) else expected.tensor
        if not same_elements(self.intermediate(expected.shape, value.dtype), wanted):
            raise self.refusal(f"does not write all of `{value.name}` where it is kept")
        self.places.settle(value, place, (self.step,))

    def writes_results(self) -> None:
        for value in self.node.outputs:
            self.writes(value)

    def intermediate(self, shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
        """The step's next output, wherever it lies."""
        outputs = self.step.outputs[self._writes : self._writes + 1]
        if [(output.shape, output.dtype) for output in outputs] != [
            (shape, dtype)
        ] or not has_distinct_elements(outputs[0]):
            raise self.refusal("does not write each element of its result once")
        self._writes += 1
        written = outputs[0].view(shape, outputs[0].strides)
        written.writers = (self.step,)
        return written

    def finish(self) -> None:
        """What is left of the step must be the ops that are fused into its node."""
        for epilogue_op, value in self.node.fused_steps():
            self.applies(epilogue_op.op, self.places[value] if value else None, epilogue_op.swapped)
        self.check_nothing_left()

    def check_nothing_left(self) -> None:
        if self._earlier:
            raise self.refusal("is computed twice")
        counts = map(len, (self.step.inputs, self.step.outputs, self.step.epilogue))
        if (*counts,) != (self._reads, self._writes, self._epilogue_ops):
            raise self.refusal("has operands, results or fused ops that its op does not")
