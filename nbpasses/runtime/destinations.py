"""Have a run write its outputs into the caller's arrays, and into a state."""

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from nbpasses.errors import InputError
from nbpasses.ir import Array, DType, format_shape
from nbpasses.runtime.state import Advance

Out = Mapping[str, Array]


class Destinations:
    """For one run. An array that kernels cannot write directly gets a copy at the end."""

    def __init__(
        self,
        out: Out | None,
        outputs: Collection[str],
        inputs: Sequence[Array],
        advance: Advance | None,
    ) -> None:
        self._out, self._inputs, self._advance = {} if out is None else out, inputs, advance
        self._carried = advance.by_output if advance else {}
        #: With no arrays of the caller's, a call is saved for each cache.
        self.place = advance.place if advance and out is None else self._place
        if out is not None:
            _check_arrays(out, [name for name in outputs if name not in self._carried])

    def _place(self, name: str, shape: tuple[int, ...], dtype: DType) -> Array | None:
        if self._advance and name in self._carried:
            return self._advance.place(name, shape, dtype)
        if (target := self._out.get(name)) is None:
            return None
        _check_fit(name, target, shape, dtype)
        is_dense = target.flags.c_contiguous and target.flags.aligned
        is_input = any(np.may_share_memory(target, each) for each in self._inputs)
        return target if is_dense and not is_input else None

    def finish(self, results: dict[str, Array]) -> dict[str, Array]:
        pending = {name: array for name, array in self._out.items() if results[name] is not array}
        for name, target in pending.items():
            _check_fit(name, target, results[name].shape, results[name].dtype)
        for name, target in pending.items():
            target[...] = results[name]
        results.update(pending)
        if self._advance:
            self._advance.commit(results)
        return results


def _check_arrays(out: Out, outputs: Sequence[str]) -> None:
    if not isinstance(out, Mapping):
        raise InputError(f"`out` must be a dict of arrays, not a {type(out).__name__}")
    for name, array in out.items():
        if name not in outputs:
            raise InputError(f"`out` names `{name}`, but the outputs are {', '.join(outputs)}")
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise InputError(f"out[{name!r}] must be a NumPy array that can be written to")
        if any(
            size > 1 and not step for size, step in zip(array.shape, array.strides, strict=True)
        ):
            raise InputError(f"out[{name!r}] is broadcast, so its elements share memory")
    for first, second in itertools.combinations(out, 2):
        if np.shares_memory(out[first], out[second]):
            raise InputError(f"out[{first!r}] and out[{second!r}] share memory")


def _check_fit(name: str, target: Array, shape: tuple[int, ...], dtype: DType) -> None:
    if (target.dtype, target.shape) != (dtype, shape):
        raise InputError(
            f"out[{name!r}] must be {dtype}{format_shape(shape)}, "
            f"not {target.dtype}{format_shape(target.shape)}"
        )
