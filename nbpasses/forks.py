"""Make a fork wait until no other thread is importing, planning or compiling.

A child has only the thread that forked. A lock that another thread held, such as a module's import
lock or one inside LLVM, would stay locked in the child for ever.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nbpasses.tuning.runtime import FORK_WAIT_SECONDS


class _Gate:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        #: A thread's identity, once for each piece of work that it is inside.
        self._working: list[int] = []
        self._forks = 0

    @contextmanager
    def work(self) -> Iterator[None]:
        thread = threading.get_ident()
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._forks or thread in self._working)
                self._working.append(thread)
            yield
        finally:
            with self._changed:
                if thread in self._working:
                    self._working.remove(thread)
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._forks += 1
            us = {threading.get_ident()}
            self._changed.wait_for(lambda: us.issuperset(self._working), FORK_WAIT_SECONDS)

    def open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()

    def reset(self) -> None:
        self._changed, self._forks = threading.Condition(), 0
        self._working = [thread for thread in self._working if thread == threading.get_ident()]


_gate = _Gate()
#: A context manager, or a decorator, for work that a fork must not interrupt.
forks_deferred = _gate.work

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.reset)
