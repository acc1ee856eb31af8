"""Checks made before anything runs: the caller's arrays, and what the graph lacks."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nbpasses.errors import InputError, PlanError, UnsupportedError
from nbpasses.ir import Array, Graph, Value, format_shape
from nbpasses.ops import OPS, op_of, with_shapes
from nbpasses.ops.origin import UNTYPED, origin_of, translated_again, unknown_ops
from nbpasses.units import format_bytes, format_names

Feeds = Mapping[str, ArrayLike]


def changes_since_loading(graph: Graph, feeds: Feeds) -> tuple[frozenset[str], frozenset[str]]:
    """The defaults that are fed, and the awaited ops that have been registered."""
    if (origin := origin_of(graph)) is None:
        return frozenset(), frozenset()
    fed = origin.defaults.intersection(feeds if isinstance(feeds, Mapping) else ())
    return fed, frozenset(op for op in origin.awaited if op in OPS)


def as_run(graph: Graph, feeds: Feeds) -> Graph:
    """The graph with the ops registered since it was loaded, and the fed defaults as inputs."""
    fed, registered = changes_since_loading(graph, feeds)
    if not (fed or registered):
        return graph
    if fresh := translated_again(graph, fed=fed):
        return with_shapes(fresh, {v.name: v.shape for v in graph.inputs if v.shape is not None})
    if fed:
        raise InputError(
            f"`{min(fed)}` has a default, which a pass or an edit may have folded into this graph: "
            "to feed it, compile the graph as it was loaded, and give the passes to `compile`"
        )
    return graph


def checked_inputs(graph: Graph, feeds: Feeds) -> list[Array]:
    """The graph's inputs in order, as dense arrays of the right dtypes."""
    return checked_values(graph.inputs, feeds)


def checked_values(inputs: Sequence[Value], feeds: Feeds) -> list[Array]:
    arrays = []
    # `dict` comes first because it is much quicker to ask about.
    if isinstance(feeds, (dict, Mapping)) and len(feeds) == len(inputs):
        for value in inputs:
            if value.name in feeds:
                arrays.append(checked_input(value, feeds[value.name]))
        if len(arrays) == len(inputs):
            return arrays
    raise InputError(_wrong_names(inputs, feeds))


def _wrong_names(inputs: Sequence[Value], feeds: object) -> str:
    """A decoder has dozens of inputs, so only those at fault are named."""
    if not isinstance(feeds, Mapping):
        return f"expected a dict with {format_names(map(repr, inputs))}, not {type(feeds).__name__}"
    faults, names = [], {value.name for value in inputs}
    if missing := [repr(value) for value in inputs if value.name not in feeds]:
        faults.append(f"lack {format_names(missing)}")
    if extra := [name for name in feeds if name not in names]:
        faults.append(f"have {format_names(extra)}, which the model does not take")
    return f"the feeds {', and '.join(faults)}"


def checked_input(value: Value, given: ArrayLike) -> Array:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InputError(f"the input `{value.name}` is not an array: {error}") from None
    if converts := array.dtype != value.dtype:
        _check_conversion(value, array)
    shape = value.shape
    if shape is not None and shape != array.shape:
        fits = len(shape) == array.ndim
        for declared, size in zip(shape, array.shape, strict=False):  # `any` takes twice as long.
            if declared != size and isinstance(declared, int):
                fits = False
        if not fits:
            raise InputError(
                f"the input `{value.name}` must have shape {format_shape(shape)}, "
                f"not {format_shape(array.shape)}"
                + "; for another size, load or build the graph with that shape"
                * (len(shape) == array.ndim)
            )
    flags = array.flags
    ready = not converts and flags.c_contiguous and flags.aligned
    try:
        return array if ready else np.array(array, value.dtype, order="C")
    except MemoryError as error:
        raise PlanError(f"there is no room to convert the input `{value.name}`: {error}") from None


def _check_conversion(value: Value, array: Array) -> None:
    """Widths may change, kinds may not: raw uint8 pixels are a mistake more often than not."""
    kinds = {array.dtype.kind, value.dtype.kind}
    if len(kinds) > 1 and kinds != {"i", "u"}:
        raise InputError(f"the input `{value.name}` must be {value.dtype}, not {array.dtype}")
    if kinds <= {"i", "u"} and array.size:
        limits = np.iinfo(value.dtype)
        if array.min() < limits.min or array.max() > limits.max:
            raise InputError(f"the input `{value.name}` holds numbers too large for {value.dtype}")


def check_runnable(graph: Graph) -> None:
    """Name, in one message, every op and weight that is missing."""
    blocks = list(graph.walk())
    opaque = [node for block in blocks for node in block.nodes if op_of(node) is None]
    lacks = []
    if unknown := Counter(unknown_ops(graph)):
        listed = ", ".join(f"`{op}` ({count})" for op, count in sorted(unknown.items()))
        lacks.append(f"no implementation of {listed}: declare each with `nbp.register_op`")
    elif opaque:
        lacks.append(
            f"`{opaque[0].name}` follows an op that was unknown when the model was loaded, and "
            "the graph has been changed since: load it again, now that the op is registered"
        )
    for node in opaque:
        if "unsupported" in node.hints and UNTYPED not in node.hints:
            lacks.append(f"`{node.op}` is not supported where {node.hints['unsupported']}")
    for weight in (value.weight for block in blocks for value in block.weights):
        if weight is not None and not weight.available:
            try:
                weight.array()
            except UnsupportedError as error:
                lacks.append(str(error))
    if lacks:
        causes = list(dict.fromkeys(lacks))
        more = f"; and {len(causes) - 8} more" if len(causes) > 8 else ""
        raise UnsupportedError(f"`{graph.name}` cannot run: {'; '.join(causes[:8])}{more}")


def out_of_memory(graph: Graph, error: MemoryError) -> PlanError:
    """The refusal for work that the process has no room for, with the likely cause."""
    values = (value for block in graph.walk() for value in (*block.values, *block.weights))
    largest = max(values, key=lambda value: value.nbytes)
    return PlanError(
        f"there is not enough memory for `{graph.name}`, whose largest tensor is {largest!r}, of "
        f"{format_bytes(largest.nbytes)}: use smaller inputs, or free some memory"
        + f" ({error})"
        * bool(str(error))
    )
