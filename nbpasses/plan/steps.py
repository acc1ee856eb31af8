"""A step is one kernel applied to tensors."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from nbpasses.ir import Node
from nbpasses.ops import Reach
from nbpasses.plan.tensors import Buffer, Rows, Tensor

if TYPE_CHECKING:
    from nbpasses.plan.kind import Kind


# Kernels have room for an epilogue of this many fused ops.
MAX_FUSED = 10
# The element-wise kernels can read and write these.
CONVERTIBLE = (
    *("float32", "float64", "float16", "bool"),
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
)


class Kernel(StrEnum):
    """The names of the few kinds of kernel that the planner or the runtime treats apart."""

    COPY = "copy"
    REGIONS = "regions"  # runs nested plans
    REFERENCE = "reference"  # NumPy, which allocates outside the arena
    WINOGRAD = "winograd"
    GATHER = "gather"
    DEPTHWISE = "depthwise"


IN_PYTHON = (Kernel.REFERENCE, Kernel.REGIONS)
# A kernel may read up to a vector past its operand, and ignore it. The arena has slack for that.
OVERREAD_BYTES = 64


@dataclass(frozen=True, slots=True)
class EpilogueOp:
    """An element-wise op applied to a kernel's result. `operand` indexes the step's inputs."""

    op: str
    attrs: Mapping[str, Any]
    operand: int | None = None
    swapped: bool = False


@dataclass(eq=False, slots=True)
class Step:
    """`axis` is the axis of the result along which the kernel can compute a window of rows.

    An accumulating step takes its window on its input instead. `reaches` says, for each input,
    which of its rows a row of the window needs. Rows are computed `granule` at a time.
    """

    node: Node
    kind: Kind
    inputs: list[Tensor]
    outputs: list[Tensor]
    axis: int | None = None
    reaches: list[Reach | None] = field(default_factory=list)
    epilogue: tuple[EpilogueOp, ...] = ()
    scratch: Buffer | None = None
    granule: int = 1
    #: How many slices of a batch run at once, each on one thread, with an arena of its own.
    workers: int = 1

    @property
    def kernel(self) -> str:
        return self.kind.name

    @property
    def fused_operands(self) -> list[Tensor]:
        """The last inputs, in the shape of the result."""
        return [
            self.inputs[epilogue_op.operand]
            for epilogue_op in self.epilogue
            if epilogue_op.operand is not None
        ]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def accumulates(self) -> bool:
        return self.kind.accumulates

    @property
    def overread(self) -> Tensor | None:
        """The input that the kernel may read past, and that must therefore lie in the arena."""
        return self.inputs[0] if self.kind.overreads else None

    @property
    def rows(self) -> int:
        windowed = self.inputs if self.accumulates else self.outputs
        return 1 if self.axis is None else windowed[0].shape[self.axis]

    @property
    def written_axis(self) -> int | None:
        return None if self.accumulates else self.axis

    @property
    def written_rows(self) -> Rows | None:
        return None if self.written_axis is None else self.output.rows_along(self.written_axis)

    def rows_in(self, buffer: Buffer) -> Rows | None:
        """Only the first result is written by rows. Any others are whole in every band."""
        others = [tensor.buffer for tensor in self.outputs[1:]]
        return None if buffer in others else self.written_rows

    @property
    def label(self) -> str:
        return f"copy ({self.node.op})" if self.kernel is Kernel.COPY else self.node.label

    @property
    def in_place(self) -> bool:
        return any(read.may_overlap(written) for read in self.inputs for written in self.outputs)

    @property
    def buffers(self) -> list[Buffer]:
        touched = [tensor.buffer for tensor in self.inputs + self.outputs]
        return touched if self.scratch is None else [*touched, self.scratch]

    def needed_rows(self, axis: int) -> list[Reach | None] | None:
        """For each input, the rows that its kind needs for a band along `axis`, if it has such."""
        needed = self.kind.reach(self, axis)
        if needed is None:
            return None
        fused = len(self.fused_operands)
        count = len(self.inputs) - fused
        return [*needed, *[None] * count][:count] + [Reach(axis)] * fused

    def packed_weights(self) -> dict[Hashable, int]:
        """The bytes of each constant array that the step holds. Equal keys are one array."""
        return self.kind.packed_weights(self)
