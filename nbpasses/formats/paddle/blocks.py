"""A Paddle program as plain data: blocks hold variables and ops, and ops name variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from nbpasses.errors import FormatError
from nbpasses.formats.limits import check_tensor
from nbpasses.ir import UNKNOWN, DType, Shape, format_shape

# The numbers of VarType, which also number the dtypes.
TENSOR, FEED_HOLDER, FETCH_HOLDER, STEP_SCOPES, TENSOR_ARRAY, RAW = 7, 9, 10, 11, 13, 17
DTYPE_NAMES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
}
DTYPE_CODES = {name: code for code, name in DTYPE_NAMES.items()}

# NumPy has no bfloat16. Such tensors are carried as their bits, and no op is run on them.
BFLOAT16_BITS = np.dtype(np.uint16)


def dtype_of(given: int | str) -> DType:
    """ProgramDesc gives a dtype's number, and PIR its name."""
    name = given if isinstance(given, str) else DTYPE_NAMES.get(given)
    if name not in DTYPE_CODES:
        raise FormatError(f"it uses the data type {given!r}, which is unknown")
    return BFLOAT16_BITS if name == "bfloat16" else np.dtype(name)


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: DType
    shape: Shape | None
    persistable: bool = False
    kind: int = TENSOR

    def __post_init__(self) -> None:
        check_tensor(self.name, self.dtype, self.shape)

    @property
    def is_weight(self) -> bool:
        return self.persistable and self.kind == TENSOR

    def __str__(self) -> str:
        if self.kind != TENSOR:
            return f"{self.name}: not a tensor"
        mark = " persistable" if self.persistable else ""
        return f"{self.name}: {self.dtype}{format_shape(self.shape)}{mark}"


def shape_from(dims: Any) -> Shape:
    return tuple(UNKNOWN if dim < 0 else dim for dim in dims)


Slots = Mapping[str, list[str]]


@dataclass(eq=False)
class Operation:
    """PIR's slots are the positions "0", "1", ... `message` is the OpDesc that was decoded."""

    type: str
    inputs: Slots
    outputs: Slots
    attrs: Mapping[str, Any] = field(default_factory=dict)
    scope: str = ""
    message: Any = field(default=None, repr=False)
    bodies: list[list[Operation]] = field(default_factory=list, repr=False)

    @property
    def reads(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def writes(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]

    def __str__(self) -> str:
        arguments = [f"{slot}={' '.join(names)}" for slot, names in self.inputs.items()]
        if "sub_block" in self.attrs:
            arguments.append(f"block {self.attrs['sub_block']}")
        return f"{', '.join(self.writes)} = {self.type}({', '.join(arguments)})"


@dataclass
class Block:
    """`parent` is the index of the enclosing block, or -1."""

    parent: int
    variables: dict[str, Variable] = field(default_factory=dict)
    ops: list[Operation] = field(default_factory=list)


class Typed(NamedTuple):
    """An attribute to be written whose type its Python value does not tell."""

    type: str
    value: Any


@dataclass(frozen=True)
class Original:
    """An opaque node's OpDesc, and the slot of each of its inputs and results.

    An input in the slot ">Out" is what `Out` held before the op changed part of it.
    `message` is None for a variable that no op writes first, such as an empty tensor array.
    """

    message: bytes | None
    input_slots: tuple[str, ...]
    output_slots: tuple[str, ...]
    output_kinds: tuple[int, ...]


# Both formats' control flow is brought to these three ops, which no file can name.
IF, WHILE, BIND = "\0if", "\0while", "\0bind"


def branch(condition: str, then: list[Operation], otherwise: list[Operation]) -> Operation:
    return Operation(IF, {"condition": [condition]}, {}, bodies=[then, otherwise])


def loop(condition: str, body: list[Operation]) -> Operation:
    return Operation(WHILE, {"condition": [condition]}, {}, bodies=[body])


def bind(targets: list[str], sources: list[str]) -> Operation:
    """Each target becomes a name for its source's value, all at once."""
    if len(targets) != len(sources):
        raise FormatError(f"control flow gives {len(sources)} values for {len(targets)} results")
    return Operation(BIND, {"sources": sources}, {"targets": targets})


def nested(ops: list[Operation]) -> Iterator[Operation]:
    """The ops and all those in their bodies."""
    pending = [ops]
    for body in pending:
        for op in body:
            yield op
            pending.extend(op.bodies)


class Dialect(IntEnum):
    """What wrote a program. A few ops mean other things from one of these to the next."""

    PADDLE_2 = auto()
    PADDLE_3_0 = auto()  # An end of -1 is the last element also in a slice that goes backwards.
    PADDLE_3_1 = auto()  # `round` takes halves to the even side,
    PADDLE_3_2 = auto()  # and so does `grid_sample`.
    PADDLE_3_3 = auto()  # A resize finds its size in float64.
    NBPASSES_0_2 = auto()  # Its `save` wrote our ops under Paddle's names, with our meanings.


@dataclass
class Network:
    """A program of either format: each variable has its own name, and bodies sit in their ops."""

    is_pir: bool
    dialect: Dialect
    variables: dict[str, Variable]
    inputs: list[str]
    ops: list[Operation]
    outputs: list[tuple[str, str]]  # the name that the caller sees, and the variable
