"""`up_to`: the largest sizes that a model's inputs may have."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from nbpasses.errors import InputError
from nbpasses.ir import UNKNOWN, Dim, Graph, Value, format_shape
from nbpasses.ops.opening import InputShapes

#: By a dimension's label, its limit; or by an input's name, a limit for each of its dimensions.
UpTo = Mapping[str, int | Sequence[int | None]]


class SizeLimits:
    def __init__(self, graph: Graph, up_to: UpTo) -> None:
        self.given = up_to
        shapes = {value.name: value.shape for value in graph.inputs}
        labels = {dim for shape in shapes.values() for dim in shape or () if isinstance(dim, str)}
        inputs = ", ".join(f"{name}{format_shape(shape)}" for name, shape in shapes.items())
        if not isinstance(up_to, Mapping):
            raise InputError(f"up_to must be a dict of sizes; the inputs are {inputs}")
        for key in up_to.keys() - shapes.keys() - (labels - {UNKNOWN}):
            raise InputError(
                f"`{key}` is neither an input nor an open dimension; the inputs are {inputs}"
            )
        #: For each input, its fixed dimensions and its limits, with None where there is neither.
        self.by_input = {value.name: self._of_input(value) for value in graph.inputs}
        self._declared = shapes

    def _of_input(self, value: Value) -> list[int | None] | None:
        given: Any = self.given.get(value.name)
        if given is None or (value.name in (value.shape or ()) and hasattr(given, "__index__")):
            return None if value.shape is None else list(map(self._of_label, value.shape))
        is_shape = isinstance(given, Sequence) and not isinstance(given, str)
        if not is_shape or (value.shape is not None and len(given) != len(value.shape)):
            raise InputError(
                f"up_to needs a size for each dimension of `{value.name}`"
                f"{format_shape(value.shape)}, not {given!r}"
            )
        limits = []
        for dim, limit in zip(value.shape or [UNKNOWN] * len(given), given, strict=True):
            limit = self._of_label(dim) if limit in (None, -1) else _size(value.name, limit)
            if isinstance(dim, int) and limit != dim:
                raise InputError(f"`{value.name}` has the fixed size {dim}, not up to {limit}")
            limits.append(limit)
        return limits

    def _of_label(self, dim: Dim) -> int | None:
        if isinstance(dim, int) or dim.isdecimal():
            return int(dim)
        if dim in self.given:
            return _size(dim, self.given[dim])
        # Exporters label a decoder's mask "past_sequence_length + sequence_length".
        parts = [self._of_label(part.strip()) for part in dim.split("+")] if "+" in dim else [None]
        return None if None in parts else sum(filter(None, parts))

    def of_open_dims(self, ranks: Sequence[int]) -> list[int | None]:
        """For each dimension of the inputs in turn; None for one that is fixed."""
        return [
            None if not limits or (shape and isinstance(shape[axis], int)) else limits[axis]
            for limits, shape, rank in zip(
                self.by_input.values(), self._declared.values(), ranks, strict=True
            )
            for axis in range(rank)
        ]

    @property
    def largest(self) -> InputShapes | None:
        """The inputs' shapes at their limits, if all that is open has one."""
        shapes: list[Any] = list(self.by_input.values())
        is_whole = self.given and all(shape is not None and None not in shape for shape in shapes)
        return tuple(map(tuple, shapes)) if is_whole else None

    @property
    def largest_item(self) -> InputShapes | None:
        """The same for a batch of one, if nothing but the batch lacks a limit."""
        first = next(iter(self._declared.values()), None)
        if not self.given or not first:
            return None
        shapes: list[Any] = []
        for limits, declared in zip(self.by_input.values(), self._declared.values(), strict=True):
            if limits is None or declared is None:
                return None
            is_batch = (d == first[0] and (d != UNKNOWN or not a) for a, d in enumerate(declared))
            shapes.append([n or (1 if b else None) for n, b in zip(limits, is_batch, strict=True)])
        return None if any(None in shape for shape in shapes) else tuple(map(tuple, shapes))

    def check(self, shapes: InputShapes) -> None:
        for (name, limits), shape in zip(self.by_input.items(), shapes, strict=True):
            if limits is not None and len(limits) != len(shape):
                raise InputError(f"the input `{name}` must have {len(limits)} dimensions")
            for axis, (size, limit) in enumerate(zip(shape, limits or (), strict=False)):
                if limit is not None and size > limit:
                    label = (self._declared[name] or [UNKNOWN] * len(shape))[axis]
                    what = f"axis {axis}" if label == UNKNOWN else f"`{label}`"
                    raise InputError(
                        f"the input `{name}` has shape {format_shape(shape)}, but the model was "
                        f"compiled for {what} up to {limit}: use a smaller input, or raise `up_to`"
                    )


def _size(name: str, limit: Any) -> int:
    if isinstance(limit, bool) or not hasattr(limit, "__index__") or limit < 1:
        raise InputError(f"the limit of `{name}` must be a whole number above 0, not {limit!r}")
    return operator.index(limit)
