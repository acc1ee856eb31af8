"""What a model carries from one run to the next."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbpasses.errors import InputError
from nbpasses.ir import Array, DType, Graph, Value, format_shape
from nbpasses.ops.carried import Carried, carried_by
from nbpasses.reference.feeds import Feeds, checked_input, checked_values
from nbpasses.rewrite.interface.cache_form import restored_array, restored_input, stored_array
from nbpasses.rewrite.interface.state import CACHE_FLAG
from nbpasses.runtime.cache_memory import lengthened, new_cache, release_rest
from nbpasses.units import format_bytes


def _stored(each: Carried, array: Array) -> Array:
    if each.update != "appended":
        return np.array(array, order="C")
    cache = new_cache(array.shape, array.dtype)
    cache[...] = array
    return cache


class State:
    """One stream's caches and recurrent state. Use it from one thread at a time.

    A run writes only past the rows that are held, and each change ends by replacing `_held`, so
    nothing that fails half way alters the state.
    """

    def __init__(self, carried: Sequence[Carried], flag: str | None = None) -> None:
        self._carried, self._flag = tuple(carried), flag
        self._by_input = {each.input: each for each in carried}
        self._by_output = {each.output: each for each in carried}
        self._caches = dict.fromkeys(each.input for each in carried if each.update == "appended")
        self._held: dict[str, Array] = {}

    @classmethod
    def of(cls, graph: Graph, initial: Feeds | None = None) -> State:
        """Empty caches and zeros, but for the inputs that `initial` gives."""
        if not (carried := carried_by(graph)):
            raise InputError(f'`{graph.name}` has no state: compile it with carry="auto"')
        state = cls(carried, graph.attrs.get(CACHE_FLAG))
        if initial is not None:
            state._start_from(initial, {value.name: value for value in graph.inputs})
        return state

    def _start_from(self, initial: Feeds, inputs: Mapping[str, Value]) -> None:
        if not isinstance(initial, Mapping):
            raise InputError(
                f"a state starts from a dict of arrays, not a {type(initial).__name__}"
            )
        arrays = {}
        for name, given in initial.items():
            each = self._find(name)
            array = checked_input(restored_input(each, inputs[name]), given)
            arrays[name] = stored_array(each, array)
        caches = [each.input for each in self._carried if each.update != "replaced"]
        if 0 < len(missing := [name for name in caches if name not in arrays]) < len(caches):
            raise InputError(f"give all of the caches or none: `{missing[0]}` is missing")
        self._restore(arrays)

    def _find(self, name: str) -> Carried:
        if name not in self._by_input:
            example = self._carried[0].input
            raise InputError(f"`{name}` is not carried; the state has inputs such as `{example}`")
        return self._by_input[name]

    def _restore(self, arrays: Mapping[str, Array]) -> None:
        given = (each for each in self._carried if each.input in arrays)
        self._held = {each.input: _stored(each, arrays[each.input]) for each in given}

    @property
    def length(self) -> int:
        """The rows, such as tokens, in the cache. 0 if the model has none."""
        return len(self._held.get(next(iter(self._caches)), ())) if self._caches else 0

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._held.values())

    def keys(self) -> list[str]:
        """The inputs that it holds: none before the first run."""
        return list(self._held)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, name: str) -> Array:
        """A copy of what the next run gets as this input, with the model's axes and dtype."""
        each = self._find(name)
        if name not in self._held:
            raise InputError(f"`{name}` has no contents before the first run")
        return restored_array(each, self._held[name])

    def reset(self) -> None:
        """Back to empty caches and zeros. The next run may have another batch size."""
        self._held = {}

    def copy(self) -> State:
        """A state that goes on from here by itself."""
        twin = State(self._carried, self._flag)
        twin._restore(self._held)
        return twin

    __copy__ = copy

    def truncate(self, length: int) -> None:
        """Keep the first `length` rows of each cache, and give back the memory of the others."""
        if not hasattr(length, "__index__") or not 0 <= operator.index(length) <= self.length:
            raise InputError(f"the length must be from 0 to {self.length}, not {length!r}")
        if length == 0:
            self.reset()
        if length == self.length:
            return
        for each in self._carried:
            is_uneven = each.input in self._caches and len(self._held[each.input]) != self.length
            if each.update == "replaced" or is_uneven:
                raise InputError(
                    f"`{each.input}` does not keep a row for each position, so it cannot be cut "
                    "back: take a `copy` of the state to return to"
                )
        self._held = self._held | {name: self._held[name][:length] for name in self._caches}
        for name in self._caches:
            release_rest(self._held[name])

    def select(self, items: ArrayLike) -> None:
        """Keep these items of the batch, in this order. An item may be taken several times."""
        chosen, arrays = np.asarray(items), {}
        if chosen.ndim != 1 or chosen.dtype.kind not in "iu" or not chosen.size:
            raise InputError(f"expected a list of positions in the batch, not {items!r}")
        for name, array in self._held.items():
            if (axis := self._find(name).batch_axis) is None:
                raise InputError(f"`{name}` has no open dimension that is known to be the batch")
            if chosen.min() < 0 or chosen.max() >= array.shape[axis]:
                raise InputError(f"{chosen.tolist()} are not all in a batch of {array.shape[axis]}")
            arrays[name] = array.take(chosen, axis)
        self._restore(arrays)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._carried, self._flag, self._held

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        State.__init__(self, *saved[:-1])
        self._restore(saved[-1])

    def __repr__(self) -> str:
        rows = f"{self.length} rows, " * bool(self._caches)
        count = len(self._carried)
        return f"<State: {rows}{format_bytes(self.nbytes)} in {count} tensor{'s' * (count != 1)}>"


class Advance:
    """One run's use of a state: its inputs, the places of its outputs, and then `commit`."""

    def __init__(self, state: State | None, carried: Sequence[Carried]) -> None:
        if not carried:
            raise InputError('this model has no state: compile it with carry="auto"')
        if not isinstance(state, State):
            raise InputError(f"pass state=model.new_state(), not {type(state).__name__}")
        if state._carried != carried:
            raise InputError("this state belongs to a model that carries other tensors")
        self._state, self._is_first, self.by_output = state, not state.length, state._by_output
        self._held = state._held

    def inputs(self, graph: Graph, feeds: Feeds) -> list[Array]:
        """All of the graph's, in order: the caller's, and the state's."""
        state = self._state
        if isinstance(feeds, Mapping):
            for name in filter(state._by_input.__contains__, feeds):
                raise InputError(f"`{name}` is carried: leave it out, or give it to `new_state`")
            if (flag := state._flag) and flag in feeds:
                if bool(np.any(feeds[flag])) == self._is_first:
                    raise InputError(f"`{flag}` contradicts {state!r}: leave it out")
                feeds = {name: given for name, given in feeds.items() if name != flag}
        fed = [value for value in graph.inputs if value.name not in state._by_input]
        arrays = dict(zip((value.name for value in fed), checked_values(fed, feeds), strict=True))
        if len(self._held) < len(state._carried):
            missing = (each for each in state._carried if each.input not in self._held)
            arrays |= {each.input: _zeros(each, arrays) for each in missing}
        arrays |= self._held
        # An appended cache keeps all but its length. Other state may have changed its shape.
        return [
            arrays[value.name]
            if value.name in state._caches
            else checked_input(value, arrays[value.name])
            for value in graph.inputs
        ]

    def place(self, output: str, shape: tuple[int, ...], dtype: DType) -> Array | None:
        """Where the run should write this output; None for a new array."""
        each = self.by_output.get(output)
        if each is None or each.update == "replaced":
            return None
        if self._is_first:
            return new_cache(shape, dtype) if each.update == "appended" else None
        old = self._held[each.input]
        return lengthened(old, shape) if each.update == "appended" else old

    def commit(self, results: dict[str, Array]) -> None:
        """Take the state's outputs out of the results."""
        state = self._state
        state._held = dict(zip(state._by_input, map(results.pop, self.by_output), strict=True))

    def describe(self) -> str | None:
        """For an error about shapes."""
        for name in self._held:
            shape = format_shape(self._state[name].shape)
            rows = self._state.length
            mask = f" A mask must cover its {rows} rows and the new ones." * bool(rows)
            return f"The state holds `{name}`{shape}.{mask} After `reset` it takes any batch."
        return None


def _zeros(each: Carried, fed: Mapping[str, Array]) -> Array:
    shape = []
    for size in each.start:
        if size is None:
            raise InputError(
                f"the other inputs do not tell the first shape of `{each.input}`: "
                f"pass it as `new_state({{{each.input!r}: array}})`"
            )
        shape.append(fed[size[0]].shape[size[1]] if isinstance(size, tuple) else size)
    return np.zeros(shape, each.dtype)
