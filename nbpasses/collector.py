"""Keep Python's cycle collector out of planning.

A plan makes so many objects that the collector would walk the whole process for one new input size
in six, which takes as long as the plan itself. Paused, it looks once at the few that are left.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

_switch = SimpleNamespace(paused=False)


@contextmanager
def collector_paused() -> Iterator[None]:
    if not gc.isenabled():  # By the program, or by another pause, which will end it.
        yield
        return
    try:
        _switch.paused = True
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    if _switch.paused:
        _switch.paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):  # The thread that paused it may not exist in the child.
    os.register_at_fork(after_in_child=_resume)
