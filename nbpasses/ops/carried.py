"""State: outputs that are fed back as inputs of the next run.

A graph with state is still a plain function. A cache has its rows along axis 0, so the longer cache
begins with the bytes of the shorter one. If a run is given one address for both, only the new rows
are written.
"""

from typing import Literal, NamedTuple

import numpy as np

from nbpasses.ir import Array, DType, Graph, Shape, Value
from nbpasses.ops.elementwise import common_dtype
from nbpasses.ops.registry import OPS, register_op

#: In a graph's `attrs`: a tuple of `Carried`.
CARRIED = "carried"
EXTEND = "extend"


class Carried(NamedTuple):
    """One tensor of a model's state, as plain data."""

    input: str
    output: str
    #: An "appended" output begins with its input, and may lie at the same address. A "constant"
    #: one is made while the appended ones are empty; after that it equals its input, and may lie
    #: there too. A "replaced" one needs memory of its own.
    update: Literal["appended", "constant", "replaced"]
    dtype: DType
    #: The shape of the zeros that a new state holds. An entry is a size, or the input and axis
    #: to take it from, or None if only the user can tell.
    start: tuple[int | tuple[str, int] | None, ...]
    #: The axis of the model's own tensor that has been moved to the front.
    axis: int = 0
    #: If it is kept narrower than the model's own tensor: the dtype and the last size of that.
    wide: tuple[DType, int] | None = None

    @property
    def is_packed(self) -> bool:
        """Whether it holds the bytes of `pack_rows`."""
        return self.wide is not None and self.dtype == np.uint8

    @property
    def batch_axis(self) -> int | None:
        """The one axis, if any, that is as long as the first of an input."""
        axes = [at for at, size in enumerate(self.start) if isinstance(size, tuple) and not size[1]]
        return axes[0] if len(axes) == 1 else None


def carried_by(graph: Graph) -> tuple[Carried, ...]:
    """A part that is cut from a graph inherits its `attrs`, but not always the tensors in them."""
    inputs = {value.name for value in graph.inputs}
    listed = graph.attrs.get(CARRIED, ())
    return tuple(each for each in listed if each.input in inputs and each.output in graph.outputs)


def _extended_shape(*parts: Value) -> Shape:
    shape: Shape = OPS["concat"].shape(*parts, axis=0)
    return shape


@register_op(
    EXTEND, shape=_extended_shape, dtype=common_dtype, flops=lambda node: 0, keeps_rank=True
)
def extend(rows: Array, *more: Array) -> Array:
    """A concat along axis 0 that no pass takes apart. `compile(carry=...)` makes this op."""
    return np.concatenate([rows, *more])
