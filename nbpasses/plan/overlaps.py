"""Find the tensors of one buffer that another may overlap, without comparing every pair in full."""

from collections import defaultdict
from typing import Generic, TypeVar

from nbpasses.ir.sizes import surely_ascending, typical
from nbpasses.plan.tensors import Tensor

Item = TypeVar("Item")


class Overlaps(Generic[Item]):
    """The parts of a concat repeat with one period, so two numbers tell them apart."""

    def __init__(self) -> None:
        self._zones: dict[int, dict[tuple[Tensor, Item], tuple[int, int]]] = defaultdict(dict)

    def add(self, tensor: Tensor, item: Item) -> None:
        period, low, high = _zone(tensor)
        self._zones[period][tensor, item] = low, high

    def remove(self, tensor: Tensor, item: Item) -> None:
        del self._zones[_zone(tensor)[0]][tensor, item]

    def clear(self) -> None:
        self._zones.clear()

    def meeting(self, tensor: Tensor) -> list[tuple[Tensor, Item]]:
        if not self._zones:
            return []
        period, low, high = _zone(tensor)
        return [
            entry
            for zone_period, zones in self._zones.items()
            for entry, (start, stop) in zones.items()
            if zone_period != period
            or not (surely_ascending(high, start) or surely_ascending(stop, low))
            if entry[0].may_overlap(tensor)
        ]


def _zone(tensor: Tensor) -> tuple[int, int, int]:
    """A period, or 0, and the range within each period to which the tensor keeps."""
    for period in sorted((abs(s) for _, s in tensor.extents if abs(typical(s)) > 1), key=typical):
        low, high = tensor.footprint(period)
        if surely_ascending(0, low, high, period) and typical(high - low) < typical(period):
            return period, low, high
    return 0, *tensor.footprint()
