"""Loops of bands, and the ring buffers inside them."""

from dataclasses import dataclass

from nbpasses.ir import Array
from nbpasses.plan.tensors import Tensor


@dataclass(frozen=True, eq=False)
class Loop:
    """In iteration t, step `first + k` computes rows `bounds[k, t]` up to `bounds[k, t + 1]`."""

    first: int
    last: int
    band: int
    bounds: Array

    @property
    def iterations(self) -> int:
        return int(self.bounds.shape[1]) - 1

    @property
    def indices(self) -> range:
        return range(self.first, self.last + 1)

    def window(self, step: int, iteration: int) -> tuple[int, int]:
        begin, end = self.bounds[step - self.first, iteration : iteration + 2].tolist()
        return begin, end


@dataclass(frozen=True)
class Ring:
    """Row r lies in slot `r % rows`; a step may see each row as several shorter ones.

    A ring that is not `carried` is dead between iterations.
    """

    rows: int
    full_rows: int
    pitch: int
    carried: bool

    @property
    def span(self) -> int:
        return self.full_rows * self.pitch

    @property
    def length(self) -> int:
        return self.rows * self.pitch

    def shrunk(self, elements: int) -> int:
        """An offset or a stride in the whole tensor, as it is in the ring's shorter items."""
        items, within = divmod(abs(elements), self.span)
        return (items * self.length + within) * (-1 if elements < 0 else 1)

    def slots(self, tensor: Tensor, axis: int) -> tuple[Tensor, int]:
        """The tensor with the ring's slots in place of its rows, and the slot of its row 0."""
        pitch, shape = tensor.strides[axis], list(tensor.shape)
        first, shape[axis] = tensor.offset % self.span // pitch, self.length // pitch
        shift = self.shrunk(tensor.offset) - first * pitch - tensor.offset
        return tensor.view(shape, list(map(self.shrunk, tensor.strides)), shift), first
