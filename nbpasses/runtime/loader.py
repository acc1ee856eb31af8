"""Load a Program into this process, and run it."""

import array
import math
from collections.abc import Callable, Sequence

import numpy as np

from nbpasses.errors import InputError
from nbpasses.ir import Array, DType
from nbpasses.ir.sizes import Size
from nbpasses.ir.sizes.filling import filled
from nbpasses.kernels.arrays import address_of, aligned_empty
from nbpasses.plan.steps import OVERREAD_BYTES
from nbpasses.program.commands import ARENA, CONTEXT_BYTES, FINISHED, PAUSED, STATUS
from nbpasses.program.dispatch import serve
from nbpasses.program.formulas import resize
from nbpasses.program.interpreter import interpret
from nbpasses.program.jit import compile_all, compiled
from nbpasses.program.program import FIRST_DIMENSION, NumpyStep, Program
from nbpasses.runtime.frame import Frame, new_arena
from nbpasses.runtime.python_steps import run_in_python
from nbpasses.runtime.thread_pool import ALONE, ThreadPool
from nbpasses.tuning.runtime import ALIGNED_OUTPUT_BYTES, INTERRUPT_SECONDS, WAKING_SECONDS

_INTERRUPT_NANOSECONDS = int(1e9 * INTERRUPT_SECONDS)
#: Given an output's name, shape and dtype: a dense array to write it in, or None.
Placer = Callable[[str, tuple[int, ...], DType], Array | None]


def _new_output(shape: Sequence[int], dtype: DType) -> Array:
    is_large = math.prod(shape) * dtype.itemsize >= ALIGNED_OUTPUT_BYTES
    return aligned_empty(shape, dtype) if is_large else np.empty(shape, dtype)


class LoadedProgram:
    """A Program with its kernels in memory, and a copy of its words that has real addresses."""

    def __init__(self, program: Program) -> None:
        self.program = program
        variants = [(interpret,), *[(serve,)] * (program.threads > 1), *program.kernels]
        variants += [(resize,)] * (program.sizing is not None)
        compile_all(variants)
        self.code_bytes = sum(compiled(variant).nbytes for variant in set(variants))
        self._interpret = compiled((interpret,)).ctypes
        self._words, self._faults = (
            program.words.copy(),
            array.array("q", [0] * len(program.faults)),
        )
        self.words_address = address_of(self._words)
        self.entry = self.words_address + program.entry
        starts = [
            self.words_address,
            self._faults.buffer_info()[0],
            *(address_of(section.array) for section in program.sections),
            *(compiled(variant).address for variant in reversed(program.kernels)),
        ]
        indices, sections = program.relocations
        self._words[indices] += np.array(starts, np.int64)[sections]

        #: Whether a run would be over before another thread could help.
        self.is_brief = program.seconds < WAKING_SECONDS
        #: The dimensions that `resize` last fitted it to. The next two follow from them.
        self.dims: list[int] | None = None
        self.arena_bytes = program.arena_bytes
        self.output_shapes = [output.shape for output in program.outputs.values()]
        self._values = array.array(
            "q", bytes(8 * program.sizing.value_count if program.sizing else 0)
        )
        self._outputs = [
            (name, place, output.heap)
            for place, (name, output) in enumerate(program.outputs.items(), 1 + program.input_count)
        ]
        given_slots = ARENA + 1 + program.input_count + len(program.outputs)
        self._other_slots = bytes(program.context_bytes - CONTEXT_BYTES - 8 * given_slots)

    def resize(self, dims: list[int]) -> bool:
        """Fit a Program with open sizes to these dimensions. False if its guards refuse them."""
        sizing, values, former = self.program.sizing, self._values[:], self.dims
        assert sizing is not None
        if dims == former:
            return True
        values[FIRST_DIMENSION : FIRST_DIMENSION + len(dims)] = array.array("q", dims)
        self.dims = None  # In case of an interrupt.
        compiled((resize,)).ctypes(self.words_address + sizing.entry, values.buffer_info()[0])
        if values[0]:
            self._values, self.arena_bytes = values, values[sizing.arena_bytes]
            # A decoder's caches, which are many, have one shape.
            shapes = {
                each: tuple([values[at] for at in each]) for each in set(sizing.output_shapes)
            }
            self.output_shapes = list(map(shapes.__getitem__, sizing.output_shapes))
            for tables in sizing.tables:
                tables.write(self._words, self._number_of)
        self.dims = dims if values[0] else former
        return bool(values[0])

    def start(
        self, pool: ThreadPool, arena: Array, inputs: Sequence[Array], place: Placer | None = None
    ) -> Frame:
        """A frame with new arrays for the results, but for those that `place` has memory for."""
        memories: list[Array | None] = [arena, *inputs]
        outputs = zip(self.program.outputs.items(), self.output_shapes, strict=True)
        for (name, (_, dtype, heap)), shape in outputs:
            given = place(name, shape, dtype) if place and heap is None else None
            memories.append(_new_output(shape, dtype) if given is None and heap is None else given)
        words = [pool.board_address, pool.threads, self.program.keeps_denormals, self.entry, 0, 0]
        for memory in memories:
            words.append(0 if memory is None else address_of(memory))
        context = array.array("q", words)
        if self._other_slots:
            context.frombytes(self._other_slots)
        return Frame(self.program, memories, context)

    def start_alone(self, inputs: Sequence[Array]) -> Frame:
        """A frame with an arena of its own, which runs on the calling thread."""
        nbytes = self.arena_bytes
        return self.start(ALONE, new_arena(nbytes + OVERREAD_BYTES)[:nbytes], inputs)

    def resume(self, frame: Frame, nanoseconds: int = _INTERRUPT_NANOSECONDS) -> int:
        """Enter the interpreter, for at least one command, and give the status that it leaves."""
        context = frame.context
        try:
            self._interpret(context.buffer_info()[0], nanoseconds)
        finally:  # Also after an interrupt, so that no fault is left for the next run.
            if self._faults and any(self._faults):
                self._raise_fault()
        return context[STATUS]

    def _raise_fault(self) -> None:
        numbers = self._faults.tolist()
        for index in range(len(numbers)):
            self._faults[index] = 0
        for number, (before, after) in zip(numbers, self.program.faults, strict=True):
            if number:
                raise InputError(f"{before}{number}{after}")

    def run(self, frame: Frame) -> None:
        while (status := self.resume(frame)) != FINISHED:
            if status != PAUSED:
                self.run_numpy_step(frame, status)
                for number in self.program.numpy_steps[status].drops:
                    del frame.heap[number]

    def run_numpy_step(self, frame: Frame, number: int) -> None:
        step = self.program.numpy_steps[number]
        if fields := self.program.sizing and self.program.sizing.open_fields.get(number):
            numbers = filled([getattr(step, field) for field in fields], self._number_of)
            step = NumpyStep(**vars(step) | dict(zip(fields, numbers, strict=True)))
        run_in_python(step, frame)

    def _number_of(self, size: Size) -> int:
        assert self.program.sizing is not None
        return self._values[self.program.sizing.places[size.terms]]

    def results(self, frame: Frame) -> dict[str, Array]:
        results = {}
        for name, place, heap in self._outputs:
            if (result := frame.memories[place]) is None:
                assert heap is not None
                result = np.array(frame.heap[heap], order="C")
            results[name] = result
        return results
