"""Collect a Program's words and sections, and note which words are addresses."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from nbpasses.ir.sizes import is_open, typical
from nbpasses.kernels.launch import Variant
from nbpasses.program.program import FAULTS, FIRST_SECTION, WORDS, Section
from nbpasses.program.sized_tables import SizedTables


class Address(int):
    """An offset in a section. It stays one when a number is added or subtracted."""

    section: int
    #: An open size, which each run adds.
    open_part: int = 0
    __array_ufunc__ = None  # Or adding it to a NumPy integer would give a plain number.

    def __bool__(self) -> bool:
        return True

    def __add__(self, nbytes: int) -> "Address":
        if not is_open(nbytes := nbytes + self.open_part):
            return address_in(self.section, int(self) + nbytes)
        address = address_in(self.section, int(self))
        address.open_part = nbytes
        return address

    __radd__ = __add__

    def __sub__(self, nbytes: int) -> "Address":
        return self + -nbytes


def address_in(section: int, offset: int = 0) -> Address:
    address = Address(offset)
    address.section = section
    return address


def without_section(offset: int) -> int:
    return int(offset) + offset.open_part if type(offset) is Address else offset


class _Pending(NamedTuple):
    number: int
    make: Callable[[], Section]
    nbytes: int


class Assembler:
    def __init__(self) -> None:
        self.words: list[int] = []
        self.kernels: dict[Variant, Address] = {}
        self.faults: list[tuple[str, str]] = []
        self.sized_tables: list[SizedTables] = []
        self._pending: dict[Hashable, _Pending] = {}

    @property
    def end(self) -> Address:
        """Where the next words will be."""
        return address_in(WORDS, 8 * len(self.words))

    def append(self, words: Iterable[int]) -> Address:
        start = self.end
        self.words += words
        return start

    def section(self, key: Hashable, make: Callable[[], Section], nbytes: int = 0) -> Address:
        """The address of the section known by `key`, which is made later from `nbytes` of data."""
        if key not in self._pending:
            self._pending[key] = _Pending(FIRST_SECTION + len(self._pending), make, nbytes)
        return address_in(self._pending[key].number)

    def make_sections(self) -> tuple[Section, ...]:
        """Largest first: while a weight is packed, it is in memory twice."""
        made: dict[int, Section] = {}
        by_array: dict[int, Section] = {}
        for pending in sorted(self._pending.values(), key=lambda pending: -pending.nbytes):
            section = pending.make()
            made[pending.number] = by_array.setdefault(id(section.array), section)
        return tuple(made[number] for number in sorted(made))

    def code(self, variant: Variant) -> Address:
        variant = (variant[0], *map(int, variant[1:])) if is_open(*variant) else variant  # Pins it.
        if variant not in self.kernels:
            self.kernels[variant] = address_in(-1 - len(self.kernels))
        return self.kernels[variant]

    def fault(self, before: str, after: str) -> Address:
        self.faults.append((before, after))
        return address_in(FAULTS, 8 * (len(self.faults) - 1))

    def take_open_words(self) -> Iterator[tuple[Address, int, int]]:
        """The address of each word that holds an open size, its fixed part, and that size."""
        for index, word in enumerate(self.words):
            if type(word) is Address and is_open(word.open_part):
                yield address_in(WORDS, 8 * index), word - word.open_part, word.open_part
            elif is_open(word):
                self.words[index] = typical(word)
                yield address_in(WORDS, 8 * index), 0, word

    def relocations(self) -> list[tuple[int, int]]:
        return [(i, word.section) for i, word in enumerate(self.words) if type(word) is Address]
