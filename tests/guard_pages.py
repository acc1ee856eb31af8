"""Run kernels with an inaccessible page beside each array that they are given.

A stray read or write then kills the process, so a test calls `check_guarded`, which uses another.
"""

import ctypes
import faulthandler
import math
import mmap
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from nbpasses.plan.steps import OVERREAD_BYTES
from nbpasses.runtime import loader
from nbpasses.runtime.loader import LoadedProgram

SIDES = ("after", "before")
_NO_ACCESS = 0


def _protect(address, nbytes, access):
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(nbytes), access)


def guarded_empty(shape, dtype, side, contents=None):
    """An array with a guard page directly on that `side`. Given `contents`, it is read-only."""
    nbytes, page = math.prod(shape) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    room = -(-nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page, access=mmap.ACCESS_COPY), np.uint8)
    array = np.ndarray(shape, dtype, memory, page + (room - nbytes if side == "after" else 0))
    if contents is not None:
        array[...] = contents
        _protect(memory.ctypes.data + page, room, mmap.PROT_READ)
    for offset in (0, page + room):
        _protect(memory.ctypes.data + offset, page, _NO_ACCESS)
    return array


def _overreads(plan):
    nested = any(_overreads(child) for children in plan.nested.values() for child in children)
    return nested or any(step.overread for step in plan.steps)


@contextmanager
def guard_pages(side):
    """Guard the arena, inputs, outputs, weights and tables of the models that first run inside.

    Inputs, weights and tables are also read-only. The arena has slack only if the plan needs it.
    """
    load, start = LoadedProgram.__init__, LoadedProgram.start

    def copy(array):
        return (
            array if array.dtype.hasobject else guarded_empty(array.shape, array.dtype, side, array)
        )

    def guarded_load(self, program):
        sections = tuple(part._replace(array=copy(part.array)) for part in program.sections)
        load(self, replace(program, sections=sections))

    def guarded_start(self, pool, arena, inputs, place=None):
        slack = OVERREAD_BYTES * _overreads(self.planned)
        arena = guarded_empty([len(arena) + slack], np.uint8, side)[: len(arena)]
        return start(self, pool, arena, [copy(array) for array in inputs], place)

    with (
        patch.object(LoadedProgram, "__init__", guarded_load),
        patch.object(LoadedProgram, "start", guarded_start),
        patch.object(loader, "_new_output", lambda shape, dtype: guarded_empty(shape, dtype, side)),
    ):
        yield


def _call_guarded(side, check, arguments):
    with guard_pages(side):
        check(*arguments)


def check_guarded(check, cases, sides=SIDES):
    """Call `check(*case)` for each case in another process. `check` must be importable."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, faulthandler.enable) as process:
        for case in cases:
            for side in sides:
                try:
                    process.submit(_call_guarded, side, check, case).result()
                except BrokenProcessPool:
                    raise AssertionError(
                        f"{case} died with guard pages {side} its arrays"
                    ) from None
