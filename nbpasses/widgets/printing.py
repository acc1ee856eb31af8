"""Catch what a user's pass or op prints, which a notebook would hide in its log."""

import io
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any


class _Diverted:
    """Jupyter may run a widget's actions beside a cell, whose output must still reach the cell."""

    def __init__(self, caught: io.StringIO) -> None:
        self._caught, self._usual, self._thread = caught, sys.stdout, threading.current_thread()

    def __getattr__(self, name: str) -> Any:
        ours = threading.current_thread() is self._thread
        return getattr(self._caught if ours else self._usual, name)


@contextmanager
def caught_output() -> Iterator[io.StringIO]:
    """What this thread prints."""
    caught = io.StringIO()
    with redirect_stdout(_Diverted(caught)):
        yield caught
