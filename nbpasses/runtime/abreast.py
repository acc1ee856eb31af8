"""Run slices of a batch side by side, each on one thread and in an arena of its own."""

from collections.abc import Sequence

import numpy as np

from nbpasses.kernels.launch import Split
from nbpasses.program.binder import Binder
from nbpasses.program.dispatch import AbreastArgs, CallArgs, Stretch, abreast, lead
from nbpasses.program.jit import compiled
from nbpasses.runtime.frame import Frame


class Abreast:
    """One call, whose rows are the slices. `program` is the stretches that make up a slice."""

    def __init__(self, binder: Binder, program: Sequence[int], lanes: int) -> None:
        def hold(words: Sequence[int]) -> int:
            return binder.hold(np.array(words, np.int64))

        self._teams, self._rows = np.zeros(lanes, np.int64), np.zeros(2, np.int64)
        teams, rows = binder.hold(self._teams), binder.hold(self._rows)
        args = hold(AbreastArgs(compiled((lead,)).address, hold(program), len(program), teams))
        kernel = compiled((abreast,)).address
        call = CallArgs(kernel, args, rows, 1, 0, lanes, 1, 1, Split.ROWS, 1, lanes)
        first = hold(call)
        self._stretch = hold(Stretch(first, first + 8 * len(call), 0, 1))

    def stretch(self, frames: Sequence[Frame]) -> int:
        """The stretch that runs these frames, which must be kept until it has."""
        self._teams[: len(frames)] = [frame.team_address for frame in frames]
        self._rows[1] = len(frames)
        return self._stretch
