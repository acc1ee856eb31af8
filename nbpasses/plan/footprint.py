"""All the memory that a compiled model holds, worked out from its plans alone."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from nbpasses.analysis.gaps import Gaps
from nbpasses.display import Displayed
from nbpasses.ir import Graph, Node
from nbpasses.ops import batch
from nbpasses.ops.carried import carried_by
from nbpasses.ops.control import FOR_EACH
from nbpasses.plan.residency import paged_tables
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Buffer, MemorySpace
from nbpasses.tuning.runtime import PAGED_WRITE_BYTES
from nbpasses.units import format_bytes

if TYPE_CHECKING:
    from nbpasses.plan.plan import Plan

# Means over the benchmark models. Most of a step's share is the objects of the graph and the plan.
_BYTES_PER_STEP = 18_000
# The machine code of one kind of kernel, in the variants that a network needs.
_BYTES_PER_KERNEL = 16_000
_LAYERS_IN_TEXT = 5


class Layer(NamedTuple):
    """An op, and the bytes of the weights that it is the first to read."""

    name: str
    label: str
    kernel: str
    bytes: int


@dataclass(frozen=True, eq=False, repr=False)
class Footprint(Displayed):
    """What a model adds to a process that has already loaded the package. Inputs are not in it."""

    #: Each array of weights as packed, by a key that is equal for all plans that share it.
    arrays: Mapping[Hashable, Layer]
    #: The whole sizes of those that are mapped from a file. `arrays` has what one run can read.
    tables: Mapping[Hashable, int]
    #: The weights, as stored, of layers that are planned only during a run.
    unplanned_bytes: int
    arena_bytes: int
    #: What is carried from one run to the next, in one state.
    state_bytes: int
    #: The arrays that one run returns.
    outputs_bytes: int
    #: An estimate of the machine code, its tables and the plan itself.
    code_bytes: int
    gaps: Gaps

    @cached_property
    def weights_bytes(self) -> int:
        return sum(layer.bytes for layer in self.arrays.values()) + self.unplanned_bytes

    @property
    def paged_bytes(self) -> int:
        """The rows of mapped tables that are beyond one run's reach. No sum has them."""
        return sum(nbytes - self.arrays[key].bytes for key, nbytes in self.tables.items())

    @property
    def parts(self) -> dict[str, int]:
        """What `total_bytes` is the sum of."""
        return {
            "weights": self.weights_bytes,
            "arena": self.arena_bytes,
            "state": self.state_bytes,
            "outputs": self.outputs_bytes,
            "code and tables": self.code_bytes,
        }

    @property
    def total_bytes(self) -> int:
        return sum(self.parts.values())

    @cached_property
    def layers(self) -> list[Layer]:
        """The ops that hold weights, largest first."""
        sums: dict[tuple[str, str, str], int] = {}
        for layer in self.arrays.values():
            sums[layer[:3]] = sums.get(layer[:3], 0) + layer.bytes
        return sorted((Layer(*op, nbytes) for op, nbytes in sums.items()), key=lambda op: -op.bytes)

    @property
    def remarks(self) -> list[str]:
        """Sentences on the weights that no layer in `layers` holds."""
        amounts = {
            "{} of the weights belong to a later stage, and count as stored.": self.unplanned_bytes,
            "Not counted: {} more of mapped tables, beyond what a run reads.": self.paged_bytes,
        }
        return [text.format(format_bytes(nbytes)) for text, nbytes in amounts.items() if nbytes]

    def __repr__(self) -> str:
        lines = [f"Footprint: {self.gaps.figure(self.total_bytes)}"]
        lines += [
            f"  {format_bytes(size):>11}  {part}" for part, size in self.parts.items() if size
        ]
        lines += ["The largest weights:"] * bool(self.layers)
        for layer in self.layers[:_LAYERS_IN_TEXT]:
            lines.append(f"  {format_bytes(layer.bytes):>11}  `{layer.name}` ({layer.kernel})")
        return self.gaps.noted("\n".join([*lines, *self.remarks]))


def footprint_of(plan: Plan) -> Footprint:
    arrays: dict[Hashable, Layer] = {}
    tables: dict[Hashable, int] = {}
    steps: list[Step] = []
    for part, repeats in _with_nested(plan):
        steps += part.steps
        paged = paged_tables(part)
        tables |= {table.weight.key: table.nbytes for table in paged if table.weight}
        for step in part.steps:
            for key, nbytes in step.packed_weights().items():
                first = arrays.get(key) or Layer(step.node.name, step.label, str(step.kernel), 0)
                is_lookup = key in tables and step.kernel is Kernel.GATHER
                read = repeats * _mapped_by(step) if is_lookup else nbytes
                arrays[key] = first._replace(bytes=min(nbytes, first.bytes + read))
    outputs = {
        tensor.buffer for tensor in plan.outputs if tensor.buffer.memory_space is MemorySpace.OUTPUT
    }
    state = _state_buffers(plan)
    kernels = {step.kernel for step in steps}
    return Footprint(
        arrays,
        tables,
        unplanned_bytes=_stored_bytes(plan.later_graph) if plan.later_graph else 0,
        arena_bytes=plan.arena_bytes,
        state_bytes=sum(buffer.nbytes for buffer in state),
        outputs_bytes=sum(buffer.nbytes for buffer in outputs if buffer not in state),
        code_bytes=_BYTES_PER_STEP * len(steps) + _BYTES_PER_KERNEL * len(kernels),
        gaps=plan.gaps,
    )


def _state_buffers(plan: Plan) -> set[Buffer]:
    """A cache's input is part of its output. Any other state is held twice during a run."""
    graph, carried = plan.graph, carried_by(plan.graph)
    inputs = dict(zip((value.name for value in graph.inputs), plan.inputs, strict=True))
    outputs = dict(zip(graph.outputs, plan.outputs, strict=True))
    replaced = {inputs[each.input].buffer for each in carried if each.update == "replaced"}
    return replaced | {outputs[each.output].buffer for each in carried}


def together(footprints: Iterable[Footprint]) -> Footprint:
    """That of plans which one model holds: they share weights, and take turns in one arena."""
    each = list(dict.fromkeys(footprints))
    arrays: dict[Hashable, Layer] = {}
    for key, layer in (entry for one in each for entry in one.arrays.items()):
        if key not in arrays or arrays[key].bytes < layer.bytes:
            arrays[key] = layer
    # Each later stage leaves fewer layers unplanned, and the last one none.
    furthest = min(each, key=lambda one: one.unplanned_bytes)
    return Footprint(
        arrays,
        {key: nbytes for one in each for key, nbytes in one.tables.items()},
        unplanned_bytes=furthest.unplanned_bytes,
        arena_bytes=max(one.arena_bytes for one in each),
        state_bytes=max(one.state_bytes for one in each),
        outputs_bytes=max(one.outputs_bytes for one in each),
        code_bytes=sum(one.code_bytes for one in each),
        gaps=furthest.gaps,
    )


def _with_nested(plan: Plan, repeats: int = 1) -> Iterator[tuple[Plan, int]]:
    """Each with the number of slices that it runs for."""
    yield plan, repeats
    for step, children in plan.nested.items():
        for region, child in enumerate(children):
            yield from _with_nested(child, repeats * slices_in(step.node, region))


def _mapped_by(gather: Step) -> int:
    """The most of a mapped table that one lookup makes resident: each row brings its block."""
    return gather.output.nbytes + PAGED_WRITE_BYTES * sum(ids.size for ids in gather.inputs[1:])


def slices_in(node: Node, region: int) -> int:
    """How often a run over slices takes this region. A branch or a loop's body counts once."""
    return batch.repeats(**node.attrs)[region] if node.op == FOR_EACH else 1


def _stored_bytes(graph: Graph) -> int:
    nodes = (node for block in graph.walk() for node in block.nodes)
    weights = (value.weight for node in nodes for value in node.inputs)
    return sum({weight.key: weight.nbytes for weight in weights if weight}.values())
