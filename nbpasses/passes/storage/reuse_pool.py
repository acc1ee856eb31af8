"""The ordered pool of dead variables, and the trace from which its states are replayed."""

from bisect import bisect_left, insort
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from nbpasses.analysis import Variable
from nbpasses.analysis.gaps import Gaps
from nbpasses.display import Displayed
from nbpasses.errors import InputError
from nbpasses.units import format_bytes

#: In a graph's or a region's `attrs`: its `PoolTrace`.
REUSE_POOL = "reuse_pool"

#: Variables fit each other only if they agree on dtype and on whether dimension 0 is unknown.
Kind = tuple[str, bool]


class Entry(NamedTuple):
    name: str
    nbytes: int
    kind: Kind
    #: If not, `nbytes` takes each open dimension as 1, which serves only to order the pool.
    is_static: bool

    @property
    def size_text(self) -> str:
        return format_bytes(self.nbytes) if self.is_static else "size unknown"


def entry_for(variable: Variable) -> Entry:
    value = variable.versions[0]
    batched = bool(value.shape) and isinstance((value.shape or ())[0], str)
    is_static = all(version.is_static for version in variable.versions)
    return Entry(variable.name, variable.nbytes, (value.dtype.str, batched), is_static)


class Pool:
    """Ordered by size; among equals, the one that has been dead longest comes first."""

    def __init__(self) -> None:
        self._sizes: dict[Kind, list[int]] = {}
        self._queues: dict[tuple[Kind, int], deque[Entry]] = {}

    def put(self, entry: Entry) -> None:
        key = entry.kind, entry.nbytes
        if key not in self._queues:
            self._queues[key] = deque()
            insort(self._sizes.setdefault(entry.kind, []), entry.nbytes)
        self._queues[key].append(entry)

    def take(self, wanted: Entry, *, equal: bool) -> Entry | None:
        """Remove the smallest entry that is large enough, or one of just that size."""
        sizes = self._sizes.get(wanted.kind, [])
        index = bisect_left(sizes, wanted.nbytes)
        if index == len(sizes) or (equal and sizes[index] != wanted.nbytes):
            return None
        key = wanted.kind, sizes[index]
        entry = self._queues[key].popleft()
        if not self._queues[key]:
            del self._queues[key], sizes[index]
        return entry


class PoolEvent(NamedTuple):
    """At one op: which variable took which entry, then the entries that joined the pool."""

    node: str
    taken: tuple[tuple[str, Entry], ...]
    freed: tuple[Entry, ...]


@dataclass(frozen=True, repr=False)
class PoolTrace(Displayed):
    """One event for each op, in program order."""

    events: tuple[PoolEvent, ...]
    gaps: Gaps = field(default_factory=Gaps)

    def after(self, op: int | str) -> list[Entry]:
        """The pool, smallest first, once the op at this position or of this name has run."""
        names = [event.node for event in self.events]
        if op not in (names if isinstance(op, str) else range(-len(names), len(names))):
            raise InputError(f"the pool was traced over {len(names)} ops, and {op!r} is not one")
        last = names.index(op) if isinstance(op, str) else op % len(names)
        pool: dict[str, Entry] = {}
        for event in self.events[: last + 1]:
            for _, entry in event.taken:
                pool.pop(entry.name, None)  # One that the enclosing graph lent was never here.
            pool |= {entry.name: entry for entry in event.freed}
        return sorted(pool.values(), key=lambda entry: entry.nbytes)

    def __len__(self) -> int:
        return len(self.events)

    def __repr__(self) -> str:
        taken = [entry for event in self.events for _, entry in event.taken]
        reused = self.gaps.figure(sum(entry.nbytes for entry in taken))
        return self.gaps.noted(
            f"<PoolTrace: {len(self)} ops, {len(taken)} variables taken, of size {reused}>"
        )
