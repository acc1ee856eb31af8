"""What an export takes and gives, and the names that it goes by."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nbpasses.errors import UnsupportedError
from nbpasses.ir import DType
from nbpasses.program.export.records import MAX_RANK


class Port(NamedTuple):
    """An input or an output, with the range of each of its sizes."""

    name: str
    dtype: DType
    least: tuple[int, ...]
    most: tuple[int, ...]


@dataclass(frozen=True)
class Interface:
    #: The folder's name, made safe for C and for files.
    name: str
    target: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def __post_init__(self) -> None:
        for port in self.inputs + self.outputs:
            if len(port.most) > MAX_RANK:
                raise UnsupportedError(
                    f"`{port.name}` has {len(port.most)} axes; an export takes up to {MAX_RANK}"
                )
            if port.dtype.kind not in "biufc" or port.dtype.isbuiltin != 1:
                raise UnsupportedError(
                    f"`{port.name}` is {port.dtype}, which an export's caller cannot pass: cast it"
                )

    @property
    def library(self) -> str:
        return f"lib{self.name}.so"

    @property
    def header(self) -> str:
        return f"{self.name}.h"

    @property
    def weights(self) -> str:
        return f"{self.name}.weights"


def _letters(text: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9]+", text))


def c_prefix(folder_name: str) -> str:
    """No name that starts with it is reserved, or is not a name at all."""
    name = _letters(folder_name)
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def constant_names(names: Iterable[str]) -> list[str]:
    """Distinct endings for the header's constants."""
    taken: dict[str, None] = {}
    for number, name in enumerate(names):
        ending = _letters(name).upper() or str(number)
        while ending in taken:
            ending += f"_{number}"
        taken[ending] = None
    return list(taken)
