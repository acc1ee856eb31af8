"""A step is one kernel applied to tensors."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from nbpasses.ir import Node
from nbpasses.ops import Reach
from nbpasses.plan.constants import as_weight
from nbpasses.plan.tensors import Buffer, Rows, Tensor

# Kernels have room for a chain of this many fused ops.
MAX_FUSED = 10
# The element-wise kernels can read and write these.
CONVERTIBLE = (
    *("float32", "float64", "float16", "bool"),
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
)


class Kernel(StrEnum):
    COPY = "copy"
    PAD = "pad"
    JOIN = "join"  # a concat along the rows
    ELEMENTWISE = "elementwise"
    CONV = "conv"
    WINOGRAD = "winograd"
    DEPTHWISE = "depthwise"
    CONV_TRANSPOSE = "conv_transpose"
    MATMUL = "matmul"
    INTEGER_CONV = "integer_conv"
    INTEGER_MATMUL = "integer_matmul"
    QUANTIZE = "quantize"  # or dequantize
    RANGE = "range"  # finds a tensor's scale and zero point
    POOL = "pool"
    RESIZE = "resize"
    FILTER = "filter"  # one axis of a pool or a resize, from a table of taps
    SAMPLE = "sample"  # reads an image at places that another tensor gives
    TOP_K = "top_k"
    ACCUMULATE = "accumulate"  # reduces over rows and columns, as the rows go by
    ROWWISE = "rowwise"  # softmax, a norm, a search or a reduction, along one axis
    ATTENTION = "attention"
    RECURRENT = "recurrent"
    GATHER = "gather"
    SCATTER = "scatter"  # a copy, of which some entries or a slice are then replaced
    REGIONS = "regions"  # runs nested plans
    REFERENCE = "reference"  # NumPy, which allocates outside the arena


IN_PYTHON = (Kernel.REFERENCE, Kernel.REGIONS)
# The integer kernels read up to a vector past a pixel, and ignore it. The arena has slack for that.
OVERREAD_BYTES = 64


@dataclass(frozen=True, slots=True)
class Link:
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
    kernel: Kernel
    inputs: list[Tensor]
    outputs: list[Tensor]
    axis: int | None = None
    reaches: list[Reach | None] = field(default_factory=list)
    chain: tuple[Link, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    scratch: Buffer | None = None
    granule: int = 1
    #: How many slices of a batch run at once, each on one thread, with an arena of its own.
    lanes: int = 1

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def accumulates(self) -> bool:
        return self.kernel is Kernel.ACCUMULATE

    @property
    def overread(self) -> Tensor | None:
        """The input that the kernel may read past, and that must therefore lie in the arena."""
        is_integer = self.kernel in (Kernel.INTEGER_CONV, Kernel.INTEGER_MATMUL)
        return self.inputs[0] if is_integer else None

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

    def packed_weights(self) -> dict[Hashable, int]:
        """The bytes of each constant array that the step holds. Equal keys are one array."""
        held: dict[Hashable, int] = {}
        as_stored = self.inputs
        is_conv = self.kernel in (Kernel.CONV, Kernel.DEPTHWISE, Kernel.WINOGRAD)
        if self.attrs.get("packed") or (is_conv and self.inputs[1].is_constant):
            weight, as_stored = self.inputs[1], [self.inputs[0], *self.inputs[2:]]
            filters = weight.shape[0 if is_conv else -1]
            depth = weight.size // filters
            if self.kernel is Kernel.WINOGRAD:
                depth = depth // 9 * (self.granule + 2) ** 2
            key = (self.kernel, self.granule, as_weight(weight).key)
            held[key] = 4 * depth * -(-filters // 16) * 16
        for buffer in (tensor.buffer for tensor in as_stored):
            if buffer.weight is not None:
                held[buffer.weight.key] = buffer.nbytes
        return held
