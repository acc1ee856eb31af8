"""The threads that help a run. They do nothing between runs."""

import os
import threading
import weakref
from contextlib import suppress
from queue import SimpleQueue

import numpy as np

from nbpasses.ir import Array
from nbpasses.kernels.arrays import address_of, aligned_copy
from nbpasses.program.dispatch import RUNNING, board_bytes, serve
from nbpasses.program.jit import compiled


class ThreadPool:
    """Helpers are daemons, so that they serve threads that outlive the main one."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._board = aligned_copy(np.zeros(board_bytes(threads) // 8, np.int64))
        self.board_address = address_of(self._board)
        self._process = os.getpid()
        #: For each helper: True wakes it for a run, and False ends it.
        self._calls: list[SimpleQueue[bool]] = []

    def start(self) -> None:
        """Call `stop` after this, even if it was interrupted."""
        if self._process != os.getpid():  # A fork leaves no threads, and maybe half a run's marks.
            self._process, self._calls, self._board[:] = os.getpid(), [], 0
        if self.threads == 1:
            return
        if len(self._calls) + 1 < self.threads:
            with suppress(RuntimeError):  # No more threads can start: the others take their parts.
                self._start_helpers()
        self._board[RUNNING // 8] = 1
        for calls in self._calls:
            if calls.empty():
                calls.put(True)

    def stop(self) -> None:
        self._board[RUNNING // 8] = 0

    def _start_helpers(self) -> None:
        for thread in range(len(self._calls) + 1, self.threads):
            calls: SimpleQueue[bool] = SimpleQueue()
            arguments = (self._board, thread, calls)
            threading.Thread(None, _help, f"nbpasses_{thread}", arguments, daemon=True).start()
            self._calls.append(calls)
            weakref.finalize(self, calls.put, False).atexit = False


#: For any number of runs at once, each on its caller's thread.
ALONE = ThreadPool(1)


def _help(board: Array, thread: int, calls: "SimpleQueue[bool]") -> None:
    take_parts, address = compiled((serve,)).ctypes, address_of(board)
    while calls.get():
        take_parts(address, thread)
