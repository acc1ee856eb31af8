"""One launch of a kernel: its code, its arguments and the box of results that it makes."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

# A function that emits a kernel from two addresses, and the constants it is specialised for.
Variant = tuple[Callable[..., None], *tuple[int, ...]]


class Split(IntEnum):
    ROWS = 0
    COLUMNS = 1
    CHANNELS = 2


@dataclass(slots=True)
class Call:
    """One kernel on a box of `rows` by `columns` by `channels`; see `CallArgs`."""

    variant: Variant
    args: tuple[Any, ...]
    rows: int
    columns: int
    channels: int
    split: Split = Split.ROWS
    unit: int = 1
    row_step: int = 1
    first_row: int = 0
