"""What an export takes and gives, and the names that it goes by."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nbpasses.errors import UnsupportedError
from nbpasses.ir import DType
from nbpasses.ops.carried import Carried
from nbpasses.program.export.records import MAX_RANK


class Port(NamedTuple):
    """An input or an output, with the range of each of its sizes."""

    name: str
    dtype: DType
    least: tuple[int, ...]
    most: tuple[int, ...]
    #: The shape in one run that a new state can make.
    sample: tuple[int, ...]


@dataclass(frozen=True)
class Interface:
    #: The folder's name, made safe for C and for files.
    name: str
    target: str
    #: As the Programs have them, with those of the state.
    all_inputs: tuple[Port, ...]
    all_outputs: tuple[Port, ...]
    carried: tuple[Carried, ...]

    def __post_init__(self) -> None:
        for each in self.carried:
            if None in each.start:
                raise UnsupportedError(
                    f"the other inputs do not tell the first shape of `{each.input}`: fix it with "
                    "`nbp.with_shapes`, or do not carry it"
                )
        for port in self.all_inputs + self.all_outputs:
            if len(port.most) > MAX_RANK:
                raise UnsupportedError(
                    f"`{port.name}` has {len(port.most)} axes; an export takes up to {MAX_RANK}"
                )
            if port.dtype.kind not in "biufc" or port.dtype.isbuiltin != 1:
                raise UnsupportedError(
                    f"`{port.name}` is {port.dtype}, which an export's caller cannot pass: cast it"
                )

    @property
    def inputs(self) -> list[Port]:
        """Those that the caller passes."""
        carried = {each.input for each in self.carried}
        return [port for port in self.all_inputs if port.name not in carried]

    @property
    def outputs(self) -> list[Port]:
        carried = {each.output for each in self.carried}
        return [port for port in self.all_outputs if port.name not in carried]

    @property
    def order(self) -> list[int]:
        """The place in `all_inputs + all_outputs` of each, in the order of a library's tables."""
        inputs = {port.name: at for at, port in enumerate(self.all_inputs)}
        outputs = {port.name: at for at, port in enumerate(self.all_outputs, len(inputs))}
        return [
            *(inputs[port.name] for port in self.inputs),
            *(outputs[port.name] for port in self.outputs),
            *(inputs[each.input] for each in self.carried),
            *(outputs[each.output] for each in self.carried),
        ]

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
