"""Collect a Program's words and sections, and note which words are addresses."""

from collections.abc import Iterable

from nbpasses.ir import Array
from nbpasses.kernels.launch import Variant
from nbpasses.program.program import FAULTS, FIRST_SECTION, WORDS, Role, Section


class Address(int):
    """An offset in a section. It stays one when a number is added or subtracted."""

    section: int
    __array_ufunc__ = None  # Or adding it to a NumPy integer would give a plain number.

    def __bool__(self) -> bool:
        return True

    def __add__(self, nbytes: int) -> "Address":
        return address_in(self.section, int(self) + nbytes)

    __radd__ = __add__

    def __sub__(self, nbytes: int) -> "Address":
        return self + -nbytes


def address_in(section: int, offset: int = 0) -> Address:
    address = Address(offset)
    address.section = section
    return address


class Assembler:
    def __init__(self) -> None:
        self.words: list[int] = []
        self.sections: list[Section] = []
        self.kernels: dict[Variant, Address] = {}
        self.faults: list[tuple[str, str]] = []
        self._addresses: dict[int, Address] = {}

    @property
    def end(self) -> Address:
        """Where the next words will be."""
        return address_in(WORDS, 8 * len(self.words))

    def append(self, words: Iterable[int]) -> Address:
        start = self.end
        self.words += words
        return start

    def section(self, array: Array, role: Role) -> Address:
        if id(array) not in self._addresses:
            self._addresses[id(array)] = address_in(FIRST_SECTION + len(self.sections))
            self.sections.append(Section(array, role))
        return self._addresses[id(array)]

    def code(self, variant: Variant) -> Address:
        if variant not in self.kernels:
            self.kernels[variant] = address_in(-1 - len(self.kernels))
        return self.kernels[variant]

    def fault(self, before: str, after: str) -> Address:
        self.faults.append((before, after))
        return address_in(FAULTS, 8 * (len(self.faults) - 1))

    def relocations(self) -> list[tuple[int, int]]:
        return [(i, word.section) for i, word in enumerate(self.words) if type(word) is Address]
