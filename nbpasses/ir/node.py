"""Values and the nodes that make them. Only `Graph` changes the links between the two."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nbpasses.errors import ShapeError
from nbpasses.ir import text
from nbpasses.ir.sizes import typical
from nbpasses.ir.types import Array, DType, Shape, format_shape, is_static
from nbpasses.ir.weights import Weight

if TYPE_CHECKING:
    from nbpasses.ir.graph import Graph


class Value:
    """A graph input, a weight or an op's result.

    `storage` names the variable that holds it: its own name, until a pass shares one.
    `known` holds the contents of a small result that shape inference worked out; it is an object
    array where some entries are unknown dimensions.
    """

    __slots__ = ("dtype", "known", "name", "producer", "readers", "shape", "storage", "weight")

    def __init__(
        self, name: str, dtype: DType, shape: Shape | None, weight: Weight | None = None
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.weight = weight
        self.storage = name
        self.known: Array | None = None
        self.producer: Node | None = None
        self.readers: dict[Node, None] = {}  # an ordered set

    @property
    def is_static(self) -> bool:
        return is_static(self.shape)

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape, which must be fully known."""
        if not is_static(self.shape):
            raise ShapeError(f"`{self.name}` has the unknown shape {format_shape(self.shape)}")
        return self.shape

    @property
    def size(self) -> int:
        """Elements, counting each unknown dimension as 1."""
        return math.prod([dim for dim in self.shape or () if isinstance(dim, int)])

    @property
    def nbytes(self) -> int:
        """For choices and displays: with open sizes, at the typical ones."""
        dims = [typical(dim) for dim in self.shape or () if type(dim) is not str]
        return math.prod(dims) * self.dtype.itemsize

    @property
    def buffer_bytes(self) -> int:
        """What its buffer needs at each run."""
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return text.value_text(self)


@dataclass(frozen=True)
class Source:
    """What a node was in its file. `payload` is the reader's own, for writing the node back."""

    format: str
    type: str
    name: str
    payload: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Fused:
    """An element-wise op applied to a node's result, which keeps its shape.

    A binary op takes the node's next fused operand: on the right, or on the left if `swapped`.
    Only `to_bytes`, which comes last, changes the dtype.
    """

    op: str
    attrs: Mapping[str, Any] = field(default_factory=dict)
    binary: bool = False
    swapped: bool = False


class Node:
    """One op.

    `inputs` holds the op's own operands, then one value for each attribute named in
    `dynamic_attrs`, which is only known at run time, then one for each binary step of `epilogue`.
    `regions` are closed graphs: whatever they read from outside is an operand of this node.
    `hints` are the marks that passes leave for later passes and for the planner.
    """

    __slots__ = (
        "attrs",
        "dynamic_attrs",
        "epilogue",
        "hints",
        "inputs",
        "name",
        "op",
        "outputs",
        "regions",
        "scope",
        "source",
    )

    def __init__(
        self,
        op: str,
        name: str,
        inputs: Sequence[Value],
        attrs: Mapping[str, Any] | None = None,
        *,
        dynamic_attrs: Sequence[str] = (),
        epilogue: Sequence[Fused] = (),
        regions: Sequence[Graph] = (),
        scope: str = "",
        source: Source | None = None,
    ) -> None:
        self.op = op
        self.name = name
        self.inputs = tuple(inputs)
        self.outputs: tuple[Value, ...] = ()
        self.attrs = dict(attrs or {})
        self.dynamic_attrs = tuple(dynamic_attrs)
        self.epilogue = tuple(epilogue)
        self.regions = tuple(regions)
        self.scope = scope
        self.source = source
        self.hints: dict[str, Any] = {}

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> tuple[Value, ...]:
        """The op's own inputs."""
        if not (self.dynamic_attrs or self.epilogue):
            return self.inputs
        extra = len(self.dynamic_attrs) + sum(step.binary for step in self.epilogue)
        return self.inputs[: len(self.inputs) - extra]

    @property
    def dynamic_values(self) -> dict[str, Value]:
        return dict(zip(self.dynamic_attrs, self.inputs[len(self.operands) :], strict=False))

    def fused_steps(self) -> Iterator[tuple[Fused, Value | None]]:
        """Each step of `epilogue` with its second operand."""
        extra = iter(self.inputs[len(self.operands) + len(self.dynamic_attrs) :])
        for step in self.epilogue:
            yield step, next(extra) if step.binary else None

    @property
    def ends_in_bytes(self) -> bool:
        """Whether its last fused op rounds its float32 results to uint8."""
        return bool(self.epilogue) and self.epilogue[-1].op == "to_bytes"

    @property
    def scoped_name(self) -> str:
        """Its name as a path that starts with its scope, as some exporters write it."""
        is_scoped = self.name.lstrip("/").startswith(self.scope)
        return self.name if is_scoped else f"/{self.scope}/{self.name}"

    @property
    def label(self) -> str:
        """The op with what is fused into it: `conv2d+add+relu`."""
        return "+".join([self.op, *(step.op for step in self.epilogue)])

    def __repr__(self) -> str:
        return text.node_text(self)
