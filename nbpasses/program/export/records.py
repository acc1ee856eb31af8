"""The records that an export's data, its emitted runtime and its header agree on."""

from enum import IntEnum
from typing import NamedTuple

from nbpasses.kernels.emit.records import Word

MAX_RANK = 16
MESSAGE_BYTES = 512
#: The largest page of any Linux that the targets have.
PAGE_BYTES = 2**16
#: The symbol of the library's `Description`.
DESCRIPTION = "nbpasses.description"
#: A weights file starts and ends with a stamp: these bytes, and a digest of the whole export.
MAGIC, STAMP_BYTES = b"nbpasses weights", 48


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    BAD_SHAPE = 2
    BAD_VALUE = 3
    BAD_WEIGHTS = 4
    UNSUPPORTED_CPU = 5
    NO_MEMORY = 6
    BUSY = 7


class Tensor(NamedTuple):
    """The caller's array. `MAX_RANK` sizes follow."""

    data: Word
    nbytes: Word


class Info(NamedTuple):
    """An input or an output. Three shapes follow: the least, the largest and a sample."""

    name: Word
    dtype: Word
    item_bytes: Word
    rank: Word


SHAPE_BYTES = 8 * MAX_RANK
TENSOR_BYTES = 8 * len(Tensor._fields) + SHAPE_BYTES
INFO_BYTES = 8 * len(Info._fields) + 3 * SHAPE_BYTES


class Link(NamedTuple):
    """Where a Program wants an input or an output."""

    slot: Word
    first_dimension: Word  # of an input, counted through those of all


class Space(IntEnum):
    """What a section's start is counted from."""

    LIBRARY = 0  # nothing: the dynamic linker has made it an address
    CONTEXT = 1
    WEIGHTS = 2


class Start(NamedTuple):
    space: Word
    offset: Word


class Message(NamedTuple):
    """What comes before and after the number in a fault cell."""

    before: Word
    after: Word


class ProgramRecord(NamedTuple):
    """A Program. Each context has its own words and fault cells, at the two offsets."""

    words: Word
    words_bytes: Word
    words_offset: Word
    entry: Word
    relocations: Word  # pairs of int32: a word's index and its section
    relocation_count: Word
    starts: Word  # the `Start` of section 0; those of the kernels come before it
    faults_offset: Word
    messages: Word
    fault_count: Word
    dead_ends: Word  # a message for each step at which the interpreter may suspend
    keeps_denormals: Word
    is_brief: Word
    ready_offset: Word  # of a word that is 1 once the context's copy has been relocated
    sizing_entry: Word
    arena_place: Word
    shape_places: Word  # for each input and output, a list: where an output's sizes are


class Update(IntEnum):
    """As in `Carried`."""

    APPENDED = 0
    CONSTANT = 1
    REPLACED = 2


class CarriedRecord(NamedTuple):
    update: Word
    offset: Word  # of its buffer in a state; unless it is appended to, a second one follows
    capacity: Word
    start: Word  # an `Extent` for each axis


class Extent(NamedTuple):
    """A size in a new state: that of an input's axis, or if `input` is -1, `axis` itself."""

    input: Word
    axis: Word


class StateRecord(NamedTuple):
    """The start of a state's memory. A `Held` follows for each carried tensor."""

    busy: Word
    has_run: Word


class Held(NamedTuple):
    """Its shape follows."""

    side: Word  # which of its buffers has the contents
    usable: Word  # the bytes of each buffer that are memory, and not just addresses


HELD_BYTES = 8 * len(Held._fields) + SHAPE_BYTES


class Need(NamedTuple):
    """A feature of the CPU, and the bit that tells of it.

    On x86 that is in a register of CPUID's answer, and `state` has the bits of XCR0 for the
    registers that the system must save. On Arm, `leaf` is the argument of `getauxval`.
    """

    name: Word
    leaf: Word
    bit: Word
    register: Word = 0
    subleaf: Word = 0
    state: Word = 0


class Description(NamedTuple):
    """All that is particular to one export. Each field that names a list is its address."""

    stamp: Word
    weights_name: Word
    weights_bytes: Word
    paged_offset: Word  # where the tables start of which a run reads only some rows
    needs: Word
    need_count: Word
    infos: Word  # the caller's inputs and outputs, and then the state's inputs and outputs
    links: Word  # for the same
    input_count: Word
    output_count: Word
    carried: Word
    carried_count: Word
    state_header_bytes: Word
    state_bytes: Word
    programs: Word
    program_count: Word
    interpreter: Word
    server: Word
    resizer: Word  # 0 if all sizes are fixed
    dimension_count: Word
    threads: Word
    arena_bytes: Word
    context_bytes: Word
    board_offset: Word
    helpers_offset: Word
    frame_offset: Word  # of the interpreter's `Context` and slots
    tensors_offset: Word  # of the `Tensor`s that stand for the state in a run
    values_offset: Word  # of the table that `resize` works on


class ContextRecord(NamedTuple):
    """The start of a context's memory. The `Description` has the offsets of the rest."""

    weights: Word
    arena: Word
    mapped_arena: Word  # 0 if it is the caller's
    usable_arena: Word  # the bytes that are memory, and not just addresses
    program: Word  # the one that has been fitted to the dimensions in the table of values
    threads: Word
    started: Word  # how many helpers there are
    process: Word  # in which they were started
    busy: Word  # the process in which a call is under way
    closing: Word


class Helper(NamedTuple):
    """A thread. The `sem_t` that it waits on follows."""

    context: Word
    number: Word
    thread: Word


#: `sem_t` takes 32 bytes in glibc and in musl.
HELPER_BYTES = 8 * len(Helper._fields) + 32
