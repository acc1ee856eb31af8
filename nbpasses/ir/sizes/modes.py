"""How much of what code asks about an open size must stay true when the size changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto


class Mode(Enum):
    #: The default. The answer to `<` is guarded. Two sizes are equal only if they always are, and
    #: an open axis counts as longer than 1: code for the general case also serves a coincidence.
    GENERAL = auto()
    #: For shape rules. As GENERAL, but an axis of length 1 gets no such benefit.
    SHAPES = auto()
    #: For a shape rule that failed: sizes that are equal now are required to stay so.
    ASSUMING = auto()
    #: For the model's own arithmetic. Every answer is guarded, that to `!=` too.
    EXACT = auto()
    #: For estimates and choices. A size is its typical value, and nothing is guarded.
    TYPICAL = auto()


MODE = ContextVar("mode of sizes", default=Mode.GENERAL)


@contextmanager
def size_mode(mode: Mode) -> Iterator[None]:
    token = MODE.set(mode)
    try:
        yield
    finally:
        MODE.reset(token)


@contextmanager
def typical_sizes() -> Iterator[None]:
    """For code that only chooses between ways that are right at every size. Also a decorator."""
    with size_mode(Mode.TYPICAL):
        yield
