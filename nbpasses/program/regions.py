"""Commands for the steps that run nested plans: `if`, `while` and slices of a batch."""

import math
from collections.abc import Callable, Sequence

from nbpasses.kernels.launch import Split
from nbpasses.ops.batch import batch_items, repeats
from nbpasses.ops.control import FOR_EACH
from nbpasses.plan.tensors import Tensor
from nbpasses.program.binder import Binder
from nbpasses.program.command_list import CommandList
from nbpasses.program.commands import FINISHED, Copy, Jump, JumpIfZero, Launch, SetSlot, Suspend
from nbpasses.program.dispatch import CallArgs
from nbpasses.program.interpreter import SLICE_DISTANCE, SlicesArgs, interpret, run_slices
from nbpasses.program.layout import Layout, Location
from nbpasses.program.source_map import ParallelSlices, RegionEnd, RegionStart, StepEnd

AddPlan = Callable[[Layout], None]


def add_regions(out: CommandList, binder: Binder, index: int, add_plan: AddPlan) -> None:
    """`add_plan` adds the commands of a nested plan."""
    builder = _RegionBuilder(out, binder, index, add_plan)
    adders = {"if": builder.add_if, "while": builder.add_while, FOR_EACH: builder.add_slices}
    adders[binder.plan.steps[index].node.op]()
    out.note(StepEnd(index))
    out.seconds = math.inf


class _RegionBuilder:
    def __init__(self, out: CommandList, binder: Binder, index: int, add_plan: AddPlan) -> None:
        self._out, self._binder, self._index, self._add_plan = out, binder, index, add_plan
        self._step = step = binder.plan.steps[index]
        assert step.scratch is not None
        self._plans, self._arena = binder.plan.nested[step], binder.locate(step.scratch)
        self._arena_bytes = binder.plan.placements[step.scratch].size

    def _locate(self, tensor: Tensor) -> Location:
        if tensor.size == 0:
            return self._arena
        return self._binder.locate(tensor.buffer).shifted(tensor.offset * tensor.dtype.itemsize)

    def _add_region(self, start: RegionStart) -> None:
        self._out.note(start)
        self._add_plan(start.layout)
        self._out.note(RegionEnd())

    def _add_whole(self, region: int, ends: Sequence[Tensor]) -> None:
        layout = Layout(self._plans[region], self._arena, list(map(self._locate, ends)))
        self._add_region(RegionStart(self._index, layout))

    def _unless(self, condition: Tensor) -> JumpIfZero:
        _, base, offset = self._locate(condition)
        top_mask = 0x7F if condition.dtype.kind == "f" else 0xFF  # -0.0 is false.
        return JumpIfZero(base, offset, condition.dtype.itemsize, top_mask)

    def add_if(self) -> None:
        out, (condition, *ends) = self._out, self._step.inputs + self._step.outputs
        with out.skipping(self._unless(condition)):
            self._add_whole(0, ends)
            past_else = len(out.commands)
            out.add(Jump())
        self._add_whole(1, ends)
        out.commands[past_else] = Jump(len(out.commands) - past_else)

    def add_while(self) -> None:
        """The body writes its results beside the state that it reads, and they are copied over."""
        out, step, carried = self._out, self._step, len(self._step.node.outputs)
        state, following = step.outputs[:carried], step.outputs[carried:]
        self._add_copies(step.inputs[1 : 1 + carried], state)
        with out.skipping(self._unless(step.inputs[0])):
            top = len(out.commands)
            self._add_whole(0, [*state, *step.inputs[1 + carried :], *following])
            self._add_copies(following[1:], state)
            with out.skipping(self._unless(following[0])):
                out.add(Jump(top - len(out.commands)))

    def _add_copies(self, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        for source, target in zip(sources, targets, strict=True):
            places = *self._locate(source)[1:], *self._locate(target)[1:]
            self._out.add(Copy._make((*places, target.size * target.dtype.itemsize)))

    def add_slices(self) -> None:
        if self._step.workers > 1:
            self._add_parallel_slices()
            return
        first = 0
        for region, count in enumerate(repeats(**self._step.node.attrs)):
            with self._out.unless_zero(count), self._out.counted(count) as counter:
                self._add_slice(region, self._arena, counter, first)
            first += count

    def _add_parallel_slices(self) -> None:
        """In rounds: each worker takes a slice, with its own part of the arena."""
        out, assembler, workers = self._out, self._out.assembler, self._step.workers
        slices, counter = self._step.node.attrs["slices"], out.new_slots(2)
        args = out.add_workers(
            SlicesArgs(assembler.code((interpret,)), counter, slices, 0), workers
        )
        kernel, bounds = assembler.code((run_slices,)), assembler.append([0, workers])
        call = CallArgs(kernel, args, bounds, 1, 0, workers, 1, 1, Split.ROWS, 1, workers)
        nanoseconds = int(1e9 * self._plans[0].seconds)
        launch = Launch(assembler.append(call), assembler.end, nanoseconds=nanoseconds)
        with out.counted(slices, workers, counter):
            out.add(launch, ParallelSlices(counter, workers, slices, SLICE_DISTANCE))
            with out.skipping(Jump()):
                arena = self._strided(self._arena, counter + 1, self._arena_bytes // workers)
                self._add_slice(0, arena, counter, 0)
                out.add(Suspend(FINISHED))

    def _add_slice(self, region: int, arena: Location, counter: int, first: int) -> None:
        """The slice's number is `first` plus the counter. Only the last may have another size."""
        step, attrs, ends = self._step, self._step.node.attrs, []
        are_cut = (*attrs["cut"], *[True] * len(step.outputs))
        for tensor, is_cut in zip(step.inputs + step.outputs, are_cut, strict=True):
            start = self._locate(tensor)
            if is_cut:
                item_bytes = tensor.size * tensor.dtype.itemsize // batch_items(**attrs)
                stride = item_bytes * attrs["sizes"][0]
                start = self._strided(start.shifted(first * stride), counter, stride)
            ends.append(start)
        layout = Layout(self._plans[region], arena, ends)
        self._add_region(RegionStart(self._index, layout, counter, first))

    def _strided(self, start: Location, counter: int, stride: int) -> Location:
        slot = self._out.new_slots()
        self._out.add(SetSlot(slot, start.base, start.offset, counter, stride))
        return Location(start.owner, slot)
