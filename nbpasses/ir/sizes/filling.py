"""Copy anything that holds open sizes, with a run's numbers in their place."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from nbpasses.ir.graph import Graph
from nbpasses.ir.node import Node, Value
from nbpasses.ir.sizes.size import Size

Held = TypeVar("Held")
_PLAIN = frozenset({int, str, float, bool, type(None)})


def filled(held: Held, number_of: Callable[[Size], int]) -> Held:
    """It copies containers, dataclasses and graphs, and shares all else."""
    filler = _Filler(number_of)
    result: Held = filler.copy(held)
    # Objects link to each other in long chains, so each is filled in later, without recursion.
    for old, new in filler.pending:
        for name in _field_names(old):
            object.__setattr__(new, name, filler.copy(getattr(old, name)))
        if (
            isinstance(new, Value)
            and new.known is not None
            and str not in map(type, new.known.flat)
        ):
            new.known = new.known.astype(new.dtype)
    return result


def sizes_in(held: Any) -> list[int]:
    found: list[Any] = []

    def noted(size: Size) -> int:
        found.append(size)
        return size.value

    filled(held, noted)
    return found


def _field_names(held: Any) -> list[str]:
    if dataclasses.is_dataclass(held):
        return [field.name for field in dataclasses.fields(held)]
    return list(vars(held) if isinstance(held, Graph) else held.__slots__)


class _Filler:
    def __init__(self, number_of: Callable[[Size], int]) -> None:
        self._number_of = number_of
        self._twins: dict[int, Any] = {}
        self.pending: list[tuple[Any, Any]] = []

    def copy(self, held: Any) -> Any:
        kind = type(held)
        if kind is Size:
            return self._number_of(held)
        if kind in _PLAIN or isinstance(held, np.dtype):
            return held
        if isinstance(held, (tuple, list)):
            return getattr(kind, "_make", kind)(map(self.copy, held))
        if kind is dict:
            return {self.copy(key): self.copy(entry) for key, entry in held.items()}
        if kind is slice:
            return slice(*self.copy((held.start, held.stop, held.step)))
        if kind is np.ndarray and held.dtype == object:
            return np.array(self.copy(list(held.flat)), object).reshape(held.shape)
        if kind not in (Graph, Node, Value) and not dataclasses.is_dataclass(kind):
            return held
        if id(held) not in self._twins:
            self._twins[id(held)] = object.__new__(kind)
            self.pending.append((held, self._twins[id(held)]))
        return self._twins[id(held)]
