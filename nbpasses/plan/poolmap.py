"""A plan as one flat timeline of steps and buffers, for people to look at."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING

from nbpasses.analysis.live_bytes import live_bytes
from nbpasses.ops import batch
from nbpasses.ops.control import FOR_EACH
from nbpasses.plan.cost import step_bytes, step_flops
from nbpasses.plan.paths import OpPath
from nbpasses.plan.placement import Placement
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor

if TYPE_CHECKING:
    from nbpasses.plan.plan import Plan

OTHER_LANES = "other threads' slices"


@dataclass(frozen=True)
class MapStep:
    """`name` and `path` are its op's, which may take several steps, such as a copy and a kernel.

    `reads` and `writes` index the map's buffers, and `results` names the tensors that it writes.
    """

    index: int
    name: str
    label: str
    kernel: str
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    in_place: bool
    allocates: bool
    flops: int
    bytes: int
    path: OpPath
    results: tuple[str, ...]


@dataclass(frozen=True)
class MapBuffer:
    """A "tensor", a "ring" of `rows` out of `full_rows`, or "scratch". Both ends are included.

    A loop may write it over `shared` bytes of the buffer that it `takes_over`, as that is used up.
    """

    index: int
    name: str
    kind: str
    offset: int
    size: int
    first: int
    last: int
    values: tuple[str, ...]
    rows: int | None = None
    full_rows: int | None = None
    takes_over: int | None = None
    shared: int = 0


@dataclass(frozen=True)
class MapLoop:
    """Steps that repeat over "bands" or "items", in a "while", or that form a branch of an "if"."""

    kind: str
    first: int
    last: int
    iterations: int | None
    note: str


@dataclass
class PoolMap:
    steps: list[MapStep] = field(default_factory=list)
    buffers: list[MapBuffer] = field(default_factory=list)
    loops: list[MapLoop] = field(default_factory=list)
    #: The bytes that are live at each step.
    live: list[int] = field(default_factory=list)
    #: The index of each step, for the steps of nested plans too.
    index_of: dict[Step, int] = field(default_factory=dict)

    @property
    def peak(self) -> int:
        return self.live.index(max(self.live)) if self.live else 0

    def holds_slice(self, buffer: MapBuffer) -> bool:
        """What passes into or out of the slices of a batch lives longer than their steps."""
        slicings = (loop for loop in self.loops if loop.kind == "items")
        return any(loop.first <= buffer.first and buffer.last <= loop.last for loop in slicings)

    def step_of(self, path: OpPath) -> MapStep | None:
        """The step that computes an op: its last, leaving out any copies that only serve it."""
        of_op = [step for step in self.steps if step.path == path]
        kernels = [step for step in of_op if step.kernel != Kernel.COPY]
        return self.steps[self.repeats_of((kernels or of_op)[-1])[0]] if of_op else None

    def repeats_of(self, step: MapStep) -> list[int]:
        """The step, and the same work on the items that are left over from a batch's slices."""
        work = step.path, step.label, step.results
        return [
            other.index for other in self.steps if (other.path, other.label, other.results) == work
        ]


def flatten(plan: Plan) -> PoolMap:
    flat = PoolMap()
    _lay(plan, flat, 0, {}, 1, ())
    spans = [(buffer.first, buffer.last + 1, buffer.size) for buffer in flat.buffers]
    spans += [
        (buffer.first, flat.buffers[buffer.takes_over].last + 1, -buffer.shared)
        for buffer in flat.buffers
        if buffer.takes_over is not None
    ]
    flat.live = live_bytes(spans, len(flat.steps))
    flat.loops.sort(key=lambda loop: (loop.first, -loop.last))
    return flat


def _is_slicing(step: Step) -> bool:
    return step.node.op == FOR_EACH and step.kernel is Kernel.REGIONS


def _length(plan: Plan, step: Step) -> int:
    """A branch or a `while` is a step before its regions; a run over slices is only its body."""
    inner = sum(
        _length(child, nested) for child in plan.nested.get(step, ()) for nested in child.steps
    )
    return max(1, inner + (not _is_slicing(step)))


def _lay(
    plan: Plan, flat: PoolMap, base: int, outer: dict[Buffer, int], repeats: int, around: OpPath
) -> None:
    """`outer` has the buffers of the enclosing plan that hold this plan's inputs and outputs."""
    starts = list(accumulate((_length(plan, step) for step in plan.steps), initial=len(flat.steps)))
    index_of = outer | _lay_buffers(plan, flat, base, starts)

    def indices(tensors: list[Tensor]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(index_of[t.buffer] for t in tensors if t.buffer in index_of))

    for step, start in zip(plan.steps, starts, strict=False):
        children, flat.index_of[step] = plan.nested.get(step, ()), start
        if not (_is_slicing(step) and children[0].steps):
            scratch = (index_of[step.scratch],) if step.scratch in index_of and step.scratch else ()
            on_heap = any(tensor.buffer.memory_space is MemorySpace.HEAP for tensor in step.outputs)
            flat.steps.append(
                MapStep(
                    start,
                    step.node.name,
                    step.label,
                    str(step.kernel),
                    indices(step.inputs),
                    indices(step.outputs) + scratch,
                    step.in_place,
                    step.kernel is Kernel.REFERENCE or on_heap,
                    0 if children else step_flops(step) * repeats,
                    step_bytes(step) * repeats,
                    (*around, step.node.name),
                    tuple(tensor.name for tensor in step.outputs),
                )
            )
        for number, child in enumerate(children):
            assert step.scratch is not None
            ends = [*zip(child.inputs[::-1], step.inputs[::-1], strict=False)]
            ends += zip(child.outputs[::-1], step.outputs[::-1], strict=False)
            shared = {a.buffer: index_of[b.buffer] for a, b in ends if b.buffer in index_of}
            first = len(flat.steps)
            iterations = batch.repeats(**step.node.attrs)[number] if _is_slicing(step) else None
            offset = base + plan.placements[step.scratch].offset
            # Slicing is the planner's doing: its ops stay where the graph has them.
            inside = around if _is_slicing(step) else (*around, step.node.name, number)
            _lay(child, flat, offset, shared, repeats * (iterations or 1), inside)
            if len(flat.steps) > first:
                kind = "items" if _is_slicing(step) else step.node.op
                flat.loops.append(
                    MapLoop(kind, first, len(flat.steps) - 1, iterations, _note(step, number))
                )
    for loop in plan.loops:
        note = f"{loop.iterations} bands of {loop.band} row{'s' * (loop.band > 1)}"
        flat.loops.append(
            MapLoop("bands", starts[loop.first], starts[loop.last], loop.iterations, note)
        )


def _note(step: Step, region: int) -> str:
    if _is_slicing(step):
        if region:
            return "the rest of the batch"
        abreast = f", {step.workers} at a time" if step.workers > 1 else ""
        return f"{batch.repeats(**step.node.attrs)[0]} slices of the batch{abreast}"
    part = "body" if step.node.op == "while" else ("then", "else")[region]
    return f"{part} of {step.node.name}"


def _lay_buffers(plan: Plan, flat: PoolMap, base: int, starts: list[int]) -> dict[Buffer, int]:
    values: dict[Buffer, list[str]] = {buffer: [] for buffer in plan.placements}
    for name, tensor in plan.tensors.items():
        values.get(tensor.buffer, []).append(name)
    for step in plan.steps:
        for tensor in step.outputs:
            if values.get(tensor.buffer) == []:
                values[tensor.buffer].append(tensor.name)
    arenas, index_of = {step.scratch: step for step in plan.nested}, {}
    for buffer, place in plan.placements.items():
        if buffer in arenas:
            flat.buffers += _other_workers(arenas[buffer], place, len(flat.buffers), base, starts)
            continue
        ring, old, index_of[buffer] = place.ring, place.takes_over, len(flat.buffers)
        flat.buffers.append(
            MapBuffer(
                len(flat.buffers),
                buffer.name,
                "ring" if ring else "tensor" if values[buffer] else "scratch",
                base + place.offset,
                place.size,
                starts[place.first],
                starts[place.last + 1] - 1,
                tuple(values[buffer]),
                ring.rows if ring else None,
                ring.full_rows if ring else None,
                index_of[old] if old else None,
                len(place.shared_with(plan.placements[old])) if old else 0,
            )
        )
    return index_of


def _other_workers(
    step: Step, place: Placement, index: int, base: int, starts: list[int]
) -> list[MapBuffer]:
    """The map shows the first thread's slice in full, and the others' arenas as one block."""
    if step.workers == 1 or not place.size:
        return []
    one_arena, steps = place.size // step.workers, (starts[place.first], starts[place.last + 1] - 1)
    offset = base + place.offset + one_arena
    return [MapBuffer(index, OTHER_LANES, "scratch", offset, place.size - one_arena, *steps, ())]
