"""A Program: all that running a plan takes, as data that can lie at any address."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from nbpasses.ir import Array, DType, Node
from nbpasses.ir.sizes.polynomials import Terms
from nbpasses.kernels.arrays import aligned_copy
from nbpasses.kernels.launch import Variant
from nbpasses.program.sized_tables import SizedTables

#: The sections that each loading makes afresh. `Program.sections` are numbered after them, and
#: kernels from -1 downwards.
WORDS, FAULTS, FIRST_SECTION = range(3)


class Role(Enum):
    TABLE = auto()
    WEIGHT = auto()
    PAGED = auto()  # a weight of which only the rows in use are resident


class Section(NamedTuple):
    """Read-only data. Equal weights are one array, within a Program and across a model's."""

    array: Array
    role: Role

    def __reduce__(self) -> tuple[Any, ...]:
        return _copied_section, (self.array, self.role)


def _copied_section(array: Array, role: Role) -> Section:
    """A copy is in memory, and must be aligned again."""
    role = Role.WEIGHT if role is Role.PAGED else role
    return Section(array if array.dtype.hasobject else aligned_copy(array), role)


class View(NamedTuple):
    """A tensor, for NumPy: `offset` bytes after the address in the slot `base`.

    `owner` is the array that holds it: the number of the arena's, an input's or an output's slot,
    or minus that of a section. A ring has its slots in place of rows, with row 0 in `first_slot`.
    """

    owner: int
    base: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    first_slot: int = 0


#: A view, or the number of an array that NumPy makes because its shape depends on data.
Place = View | int


class Bands(NamedTuple):
    """In iteration i, kept in the slot `counter`, a step makes rows `bounds[i:i + 2]`."""

    counter: int
    bounds: Array
    #: With open sizes, the bounds may go past these.
    rows: int
    #: The axis of the rows in the result, and then in each input that has one.
    axes: tuple[int | None, ...]


@dataclass(frozen=True)
class NumpyStep:
    """`op` is a copy of the node that is linked to no other."""

    op: Node
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]
    bands: Bands | None
    #: The arrays outside the arena that nothing needs afterwards.
    drops: tuple[int, ...]
    #: For a later stage, which uses the same arena: the ranges that must survive it.
    live: tuple[slice, ...]


class Output(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    #: Its number, if NumPy makes it.
    heap: int | None


#: Among the values of a `Sizing`, the inputs' dimensions follow the verdict of the guards.
FIRST_DIMENSION = 1


class Sizing(NamedTuple):
    """How to fit a Program with open sizes to a run; see `formulas.py`."""

    #: The byte of the words at which `resize` has its arguments.
    entry: int
    dimension_count: int
    value_count: int
    #: The places among the values of the arena's bytes, and of each output's dimensions.
    arena_bytes: int
    output_shapes: tuple[tuple[int, ...], ...]
    #: The place of each size that a NumPy step or one of the `tables` holds.
    places: Mapping[Terms, int]
    tables: tuple[SizedTables, ...]
    #: By the number of a NumPy step, its fields that hold any.
    open_fields: Mapping[int, Sequence[str]]


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """It refers to no plan, and to no graph but those inside an op that NumPy runs."""

    #: Kernels' arguments and calls, and then from byte `entry` the commands.
    words: Array
    entry: int
    #: Two rows: the index of each word that is an offset, and the section that it is an offset in.
    relocations: Array
    sections: tuple[Section, ...]
    kernels: tuple[Variant, ...]
    numpy_steps: tuple[NumpyStep, ...]
    #: For each word of the section `FAULTS`: the message before and after a number left there.
    faults: tuple[tuple[str, str], ...]
    input_count: int
    outputs: Mapping[str, Output]
    arena_bytes: int
    #: The size of a run's context and slots, with those of its batch-parallel workers.
    context_bytes: int
    threads: int
    keeps_denormals: bool
    #: As estimated for one thread; infinite with a NumPy step or a nested plan.
    seconds: float
    #: With open sizes, the arena, the outputs' shapes and the time above are the typical ones.
    sizing: Sizing | None = None

    def _bytes_of(self, role: Role) -> int:
        arrays = {id(array): array for array, its_role in self.sections if its_role is role}
        return sum(array.nbytes for array in arrays.values())

    @property
    def weights_bytes(self) -> int:
        return self._bytes_of(Role.WEIGHT)

    @property
    def paged_bytes(self) -> int:
        return self._bytes_of(Role.PAGED)
