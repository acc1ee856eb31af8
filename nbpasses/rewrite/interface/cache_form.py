"""Between a tensor as its model has it, and as a state keeps it: rows first, and perhaps narrow."""

from typing import Any

import numpy as np

from nbpasses.errors import InputError
from nbpasses.ir import Array, DType, Graph, Node, Shape, Value
from nbpasses.ops.caches import cache_blocks, pack_rows, unpack_rows
from nbpasses.ops.carried import Carried
from nbpasses.ops.emit import emit

#: The dtype in which each format of a cache is stored.
_STORED: dict[str, DType] = {"float16": np.dtype(np.float16), "int8": np.dtype(np.uint8)}


def check_cache_format(cache: Any) -> None:
    if cache is not None and not (isinstance(cache, str) and cache in _STORED):
        raise InputError(f'cache must be "float16", "int8" or None, not {cache!r}')


def _rows_first(shape: Shape, axis: int) -> Shape:
    return (shape[axis], *shape[:axis], *shape[axis + 1 :])


def narrowed(each: Carried, past: Value, cache: str) -> Carried:
    """In the format `cache`, if it is a cache of wider floats whose last axis is fixed."""
    dtype, (_, *inner) = _STORED[cache], _rows_first(past.shape or (0,), each.axis)
    width = inner[-1] if inner else None
    is_wider = past.dtype.name in ("float32", "float16") and past.dtype.itemsize > dtype.itemsize
    if each.update == "replaced" or not is_wider or not isinstance(width, int) or not width:
        return each
    stored = cache_blocks(width).nbytes if dtype == np.uint8 else width
    return each._replace(dtype=dtype, start=(*each.start[:-1], stored), wide=(past.dtype, width))


def stored_shape(each: Carried, shape: Shape) -> Shape:
    *outer, last = _rows_first(shape, each.axis)
    return (*outer, cache_blocks(each.wide[1]).nbytes if each.wide and each.is_packed else last)


def _moving(rank: int, old: int, new: int) -> list[int]:
    perm = [axis for axis in range(rank) if axis != old]
    perm.insert(new, old)
    return perm


def _applied(
    graph: Graph, value: Value, before: Node | None, ops: list[tuple[str, dict[str, Any]]]
) -> Value:
    for op, attrs in ops:
        if op != "cast" or value.dtype != attrs["dtype"]:
            value = emit(graph, op, [value], attrs, name=value.name, before=before).output
    return value


def emit_stored(graph: Graph, each: Carried, value: Value, before: Node | None) -> Value:
    perm = _moving(len(each.start), each.axis, 0)
    ops: list[tuple[str, dict[str, Any]]] = [("transpose", {"perm": perm})] if each.axis else []
    if each.is_packed:
        ops += [("cast", {"dtype": "float32"}), ("pack_rows", {})]
    return _applied(graph, value, before, [*ops, ("cast", {"dtype": each.dtype.name})])


def emit_restored(graph: Graph, each: Carried, value: Value, before: Node | None) -> Value:
    ops: list[tuple[str, dict[str, Any]]] = []
    if each.wide:
        ops += [("unpack_rows", {"width": each.wide[1]})] if each.is_packed else []
        ops.append(("cast", {"dtype": each.wide[0].name}))
    if each.axis:
        ops.append(("transpose", {"perm": _moving(len(each.start), 0, each.axis)}))
    return _applied(graph, value, before, ops)


def stored_array(each: Carried, array: Array) -> Array:
    array = np.moveaxis(array, each.axis, 0) if each.axis else array
    with np.errstate(all="ignore"):
        return pack_rows(array.astype(np.float32)) if each.is_packed else array.astype(each.dtype)


def restored_array(each: Carried, array: Array) -> Array:
    """A copy."""
    if each.wide and each.is_packed:
        array = unpack_rows(array, width=each.wide[1])
    array = np.moveaxis(array, 0, each.axis) if each.axis else array
    return np.array(array, each.wide[0] if each.wide else None, order="C")


def restored_input(each: Carried, stored: Value) -> Value:
    """A stand-in for the input as the model declared it."""
    dtype, dims = stored.dtype, list(stored.shape or ())
    if each.wide:
        dtype, dims[-1] = each.wide
    if dims:
        dims.insert(each.axis, dims.pop(0))
    return Value(stored.name, dtype, tuple(dims))
