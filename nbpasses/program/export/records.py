"""The records that an export's data, its emitted runtime and its header agree on."""

from enum import IntEnum
from typing import NamedTuple

from nbpasses.kernels.emit.records import Word

MAX_RANK = 16
MESSAGE_BYTES = 512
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
    """An input or an output. The least and then the largest of its `MAX_RANK` sizes follow."""

    name: Word
    dtype: Word
    item_bytes: Word
    rank: Word


SHAPE_BYTES = 8 * MAX_RANK
TENSOR_BYTES = 8 * len(Tensor._fields) + SHAPE_BYTES
INFO_BYTES = 8 * len(Info._fields) + 2 * SHAPE_BYTES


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
    keeps_denormals: Word
    is_brief: Word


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
    infos: Word  # the inputs', and then the outputs'
    input_count: Word
    output_count: Word
    programs: Word
    program_count: Word
    interpreter: Word
    server: Word
    threads: Word
    arena_bytes: Word
    context_bytes: Word
    board_offset: Word
    helpers_offset: Word
    frame_offset: Word  # of the interpreter's `Context` and slots


class ContextRecord(NamedTuple):
    """The start of a context's memory. The `Description` has the offsets of the rest."""

    arena: Word
    mapped_arena: Word  # 0 if it is the caller's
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
