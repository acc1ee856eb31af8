"""From a plan to a Program: its steps, loops and nested plans become one list of commands."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nbpasses.ir.sizes import SizeTrace, typical
from nbpasses.ir.sizes.filling import sizes_in
from nbpasses.kernels.emit.records import ENDLESS, word_count, words
from nbpasses.plan.loops import Loop
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Kernel
from nbpasses.plan.tensors import MemorySpace
from nbpasses.program import regions
from nbpasses.program.binder import Binder
from nbpasses.program.command_list import CommandList
from nbpasses.program.commands import ARENA, FINISHED, ZERO, Launch, Suspend, encoded
from nbpasses.program.constants import Constants
from nbpasses.program.denormals import needs_denormals
from nbpasses.program.dispatch import CallArgs
from nbpasses.program.formulas import add_sizing
from nbpasses.program.layout import Layout
from nbpasses.program.numpy_steps import heap_number, last_uses, numpy_step
from nbpasses.program.program import Bands, Output, Program, Sizing
from nbpasses.program.source_map import SourceMap, Steps
from nbpasses.tuning.runtime import INTERRUPT_SECONDS


def build_program(
    plan: Plan, constants: Constants, keep_denormals: bool = False
) -> tuple[Program, SourceMap]:
    """This packs the weights, but compiles no code."""
    out = CommandList(slots=ARENA + 1 + len(plan.inputs) + len(plan.outputs))
    layout, assembler = Layout.outermost(plan), out.assembler
    _PlanBuilder(out, layout, constants).add_steps()
    out.add(Suspend(FINISHED))
    context_bytes = out.place_workers()
    entry = assembler.append(word for command in out.commands for word in encoded(command))
    outputs = {
        name: Output(
            tuple(map(typical, tensor.shape)),
            tensor.dtype,
            heap_number(out.heap, tensor.buffer)
            if tensor.buffer.memory_space is MemorySpace.HEAP
            else None,
        )
        for name, tensor in zip(plan.graph.outputs, plan.outputs, strict=True)
    }
    sections = assembler.make_sections()
    sizing = _sizing(plan, plan.trace, out) if plan.trace else None
    program = Program(
        words=np.array(assembler.words, np.int64),
        entry=int(entry),
        relocations=np.array(assembler.relocations(), np.int32).reshape(-1, 2).T,
        sections=sections,
        kernels=tuple(assembler.kernels),
        numpy_steps=tuple(out.numpy_steps),
        faults=tuple(assembler.faults),
        input_count=len(plan.inputs),
        outputs=outputs,
        arena_bytes=typical(plan.arena_bytes),
        context_bytes=context_bytes,
        threads=plan.threads,
        keeps_denormals=keep_denormals or needs_denormals(plan.graph),
        seconds=out.seconds,
        sizing=sizing,
    )
    return program, SourceMap(layout, out.marks, out.heap)


def _sizing(plan: Plan, trace: SizeTrace, out: CommandList) -> Sizing:
    in_python = sizes_in(out.assembler.sized_tables)
    open_fields: dict[int, list[str]] = {}
    for number, step in enumerate(out.numpy_steps):
        for field, held in vars(step).items():
            if sizes := sizes_in(held):
                in_python += sizes
                open_fields.setdefault(number, []).append(field)
    shapes = [tensor.shape for tensor in plan.outputs]
    return add_sizing(out.assembler, trace, plan.arena_bytes, shapes, in_python, open_fields)


class _PlanBuilder:
    """Adds the commands of one plan, which may be nested."""

    def __init__(self, out: CommandList, layout: Layout, constants: Constants) -> None:
        self._out, self._plan, self._constants = out, layout.plan, constants
        self._binder = Binder(layout.plan, constants, out.assembler, layout)
        self._seconds = self._binder.sharing.seconds
        self._loop_of = {i: loop for loop in self._plan.loops for i in loop.indices}
        self._last_use = last_uses(self._plan)
        self._all_rows = out.assembler.append([0, ENDLESS])

    def add_steps(self) -> None:
        indices = range(len(self._plan.steps))
        for loop, group in itertools.groupby(indices, self._loop_of.get):
            if loop is None:
                self._add_sequence(list(group))
            else:
                self._add_loop(loop)

    def _add_nested(self, layout: Layout) -> None:
        _PlanBuilder(self._out, layout, self._constants).add_steps()

    def _has_kernel(self, index: int) -> bool:
        return not self._plan.steps[index].kind.in_python

    def _add_loop(self, loop: Loop) -> None:
        """One launch runs as many iterations as fit between two looks for an interrupt."""
        seconds = sum(self._seconds[index] for index in loop.indices)
        pace = max(1, int(loop.iterations * INTERRUPT_SECONDS / seconds))
        pace = min(pace, loop.iterations) if all(map(self._has_kernel, loop.indices)) else 1
        with self._out.counted(loop.iterations, pace) as counter:
            self._add_sequence(loop.indices, loop, counter, pace)

    def _add_sequence(
        self, indices: Sequence[int], loop: Loop | None = None, counter: int = ZERO, pace: int = 1
    ) -> None:
        for has_kernel, group in itertools.groupby(indices, self._has_kernel):
            if has_kernel:
                run = list(group)
                for part in [run] if loop else self._interruptible_parts(run):
                    self._add_launch(range(part[0], part[-1] + 1), loop, counter, pace)
                continue
            for index in group:
                if self._plan.steps[index].kernel is Kernel.REGIONS:
                    regions.add_regions(self._out, self._binder, index, self._add_nested)
                else:
                    self._add_numpy_step(index, loop, counter)

    def _interruptible_parts(self, indices: list[int]) -> Iterator[list[int]]:
        start, seconds = 0, 0.0
        for stop, index in enumerate(indices, 1):
            seconds += self._seconds[index]
            if seconds >= INTERRUPT_SECONDS or stop == len(indices):
                yield indices[start:stop]
                start, seconds = stop, 0.0

    def _add_launch(self, indices: range, loop: Loop | None, counter: int, pace: int) -> None:
        calls = [list(self._calls(index, loop)) for index in indices]
        first = self._out.assembler.append(word for step in calls for call in step for word in call)
        sizes = (8 * word_count(CallArgs) * len(step) for step in calls)
        starts = list(itertools.accumulate(sizes, initial=int(first)))
        iterations = loop.iterations if loop else 1
        seconds = sum(self._seconds[index] for index in indices)
        nanoseconds = int(1e9 * seconds * pace / iterations)
        launch = Launch(first, self._out.assembler.end, counter, 0, pace, iterations, nanoseconds)
        self._out.add(launch, Steps(indices, starts, loop, counter, pace))
        self._out.seconds += seconds

    def _calls(self, index: int, loop: Loop | None) -> Iterator[CallArgs]:
        binder, step, assembler = self._binder, self._plan.steps[index], self._out.assembler
        bounds = binder.hold(loop.bounds[index - loop.first]) if loop else self._all_rows
        for call in step.kind.launches(binder, step):
            yield CallArgs(
                assembler.code(call.variant),
                assembler.append(words(call.args)),
                bounds,
                call.row_step,
                call.first_row,
                call.rows,
                call.columns,
                call.channels,
                call.split,
                call.unit,
                binder.sharing.parts(step),
            )

    def _add_numpy_step(self, index: int, loop: Loop | None, counter: int) -> None:
        out, step, bands = self._out, self._plan.steps[index], None
        if loop:
            axes = (step.axis, *(reach.axis if reach else None for reach in step.reaches))
            bands = Bands(counter, loop.bounds[index - loop.first], step.rows, axes)
        out.add(Suspend(len(out.numpy_steps)), Steps(range(index, index + 1), (), loop, counter))
        out.numpy_steps.append(numpy_step(self._binder, index, bands, out.heap, self._last_use))
        out.seconds = np.inf
