"""`up_to`: the largest sizes that a model's inputs may have."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nbpasses.errors import InputError
from nbpasses.ir import UNKNOWN, Dim, Graph, Value, format_shape
from nbpasses.ops.carried import carried_by
from nbpasses.ops.opening import InputShapes
from nbpasses.tuning.growth import GUESS_DIVISOR

#: By a dimension's label, its limit; or by an input's name, a limit for each of its dimensions.
UpTo = Mapping[str, int | Sequence[int | None]]


class SizeLimits:
    def __init__(self, graph: Graph, up_to: UpTo) -> None:
        self.given, self._graph = up_to, graph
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

    def completed(self) -> Iterator["SizeLimits"]:
        """With a size for the dimensions that were left out, where a likely one is known.

        A leading axis is a batch of 1. In a model with a cache, other lengths take the cache's
        limit, and then less and less of it, for a model or a budget that cannot take so much.
        """
        length = self._cache_limit
        yield (whole := self._with_guesses(length))
        while length and (length := length // GUESS_DIVISOR or int(length > 1)):
            if (shorter := self._with_guesses(length)).by_input != whole.by_input:
                yield (whole := shorter)

    @property
    def _cache_limit(self) -> int | None:
        caches = (each.input for each in carried_by(self._graph) if each.update == "appended")
        return next(filter(None, ((self.by_input[name] or [None])[0] for name in caches)), None)

    def _with_guesses(self, length: int | None) -> "SizeLimits":
        carried = {each.input: each for each in carried_by(self._graph)}
        given, whole = dict(self.given), self
        # A mask and a state follow the other inputs.
        inputs = sorted(self._graph.inputs, key=lambda v: (v.name in carried, _is_mask(v)))
        for value in inputs:
            for axis, dim in enumerate(value.shape or ()):
                shape = whole.by_input[value.name]
                if shape is None or shape[axis] is not None or "+" in str(dim):
                    continue
                guess = 1 if axis == 0 and len(shape) > 1 else length
                if each := carried.get(value.name):
                    guess = length
                    if isinstance(source := each.start[axis], tuple):
                        guess = (whole.by_input[source[0]] or [])[source[1]]
                elif length and _is_mask(value) and axis == len(shape) - 1:
                    # It covers the old rows and the new tokens, which the first input has.
                    tokens = (whole.by_input[inputs[0].name] or [])[1:2] or [length]
                    guess = (self._cache_limit or 0) + (tokens[0] or length)
                if guess:
                    shape = [*shape[:axis], guess, *shape[axis + 1 :]]
                    given |= {value.name: shape} if dim == UNKNOWN else {str(dim): guess}
                    whole = SizeLimits(self._graph, given)
        return whole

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


def _is_mask(value: Value) -> bool:
    return "mask" in value.name.lower()


def _size(name: str, limit: Any) -> int:
    if isinstance(limit, bool) or not hasattr(limit, "__index__") or limit < 1:
        raise InputError(f"the limit of `{name}` must be a whole number above 0, not {limit!r}")
    return operator.index(limit)
