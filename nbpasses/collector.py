"""Keep Python's garbage collector from lengthening the user's wait."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from nbpasses.tuning.runtime import OBJECTS_PER_COLLECTION


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Only the block that raised the threshold lowers it, so blocks may nest or overlap."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < OBJECTS_PER_COLLECTION:
        yield
        return
    gc.set_threshold(OBJECTS_PER_COLLECTION, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
