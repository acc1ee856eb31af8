"""The side table from a Program's commands to a plan's steps. Only debugging reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from nbpasses.program.commands import ZERO

if TYPE_CHECKING:
    from nbpasses.plan.loops import Loop
    from nbpasses.plan.tensors import Buffer
    from nbpasses.program.layout import Layout


class Steps(NamedTuple):
    """The command runs these steps: in a loop, for `pace` iterations from that in `counter`."""

    indices: range
    #: The offset of each step's first call in the words, and of the end; none for a NumPy step.
    calls: Sequence[int] = ()
    loop: Loop | None = None
    counter: int = ZERO
    pace: int = 1


class RegionStart(NamedTuple):
    """A step's nested plan starts: on the slice `slots[counter] + first`, if any."""

    step: int
    layout: Layout
    counter: int | None = None
    first: int = 0


class RegionEnd(NamedTuple):
    pass


class StepEnd(NamedTuple):
    """The step of this index has run all its regions."""

    step: int


class ParallelSlices(NamedTuple):
    """The command hands a slice to each worker, whose own commands start `distance` later."""

    counter: int
    workers: int
    slices: int
    distance: int


Mark = Steps | RegionStart | RegionEnd | StepEnd | ParallelSlices


class SourceMap(NamedTuple):
    layout: Layout
    #: By the number of the command.
    marks: dict[int, Mark]
    #: The number of each array that NumPy makes.
    heap: dict[Buffer, int]
