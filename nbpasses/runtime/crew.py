"""The threads that help a run. They do nothing between runs."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nbpasses.runtime.binding.binder import address_of, aligned_copy
from nbpasses.runtime.kernels.dispatch import LINE, LINES_A_THREAD, RUN, serve
from nbpasses.runtime.kernels.jit import compiled


class Crew:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._board = aligned_copy(np.zeros((LINES_A_THREAD * threads + 1) * LINE // 8, np.int64))
        self.board_address = address_of(self._board)
        self._runs = 0
        self._process = os.getpid()
        self._pool: ThreadPoolExecutor | None = None

    def start(self) -> None:
        """Call `stop` after this, even if it was interrupted."""
        if self._process != os.getpid():  # A fork leaves no threads, and maybe half a run's marks.
            self._process, self._pool, self._board[:] = os.getpid(), None, 0
        if self.threads == 1:
            return
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.threads - 1, "nbpasses")
        self._runs += 1
        self._board[RUN // 8] = self._runs
        for thread in range(1, self.threads):
            self._pool.submit(self._help, thread, self._runs)

    def stop(self) -> None:
        self._board[RUN // 8] = 0

    def _help(self, thread: int, run: int) -> None:
        take_parts = compiled((serve,)).ctypes
        while self._board[RUN // 8] == run:
            take_parts(self.board_address, thread)
            if self._board[RUN // 8] == run:
                time.sleep(0)  # The leader is busy in Python, or has lost its core.
