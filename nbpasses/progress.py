"""One line of progress on stderr, for work that turns out to be slow."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Self, TypeVar

Item = TypeVar("Item")
_QUIET_SECONDS, _SECONDS_BETWEEN_UPDATES = 1.0, 0.2


def show(message: str) -> None:
    """Write over the last message."""
    sys.stderr.write(f"\rnbpasses: {message}")
    sys.stderr.flush()


class Progress:
    """As a context manager, it erases its line at the end."""

    def __init__(self, enabled: bool) -> None:
        self._next = time.monotonic() + _QUIET_SECONDS if enabled else float("inf")
        self._width = 0

    def over(self, items: Sequence[Item], task: str) -> Iterator[Item]:
        for done, item in enumerate(items):
            if (now := time.monotonic()) >= self._next:
                message = f"{task} {done + 1} of {len(items)}".ljust(self._width)
                self._next, self._width = now + _SECONDS_BETWEEN_UPDATES, len(message)
                show(message)
            yield item

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._width:
            sys.stderr.write(f"\r{' ' * (self._width + len('nbpasses: '))}\r")
