"""Tie outputs to inputs, and turn each cache so that it can grow in place.

    present = concat(past, new, axis)

becomes, with T the transpose that moves `axis` to the front,

    present_rows = extend(past_rows, T(new));  past = T'(past_rows);  present = T'(present_rows)

For a narrow cache, T also rounds and T' widens.

A merged decoder is an `if` on an input that says whether there is a cache. That input becomes
`len(past_rows) > 0`, so a plan has only the branch that its shapes lead into.
"""

import numpy as np

from nbpasses.errors import InputError
from nbpasses.ir import UNKNOWN, Graph, Node, Value
from nbpasses.ops import attrs_of, emit, infer_shapes
from nbpasses.ops.carried import CARRIED, EXTEND, Carried
from nbpasses.ops.dimensions import DECLARED
from nbpasses.ops.misfit import restore
from nbpasses.ops.origin import ORIGIN
from nbpasses.ops.storage import unshare
from nbpasses.ops.verifier import compatible
from nbpasses.rewrite.edits import remove_unused
from nbpasses.rewrite.interface.cache_form import (
    check_cache_format,
    emit_restored,
    emit_stored,
    narrowed,
    stored_shape,
)
from nbpasses.rewrite.interface.pairing import Carry, pairs_of

#: In the `attrs` of a merged decoder: the name of the input that its state has taken over.
CACHE_FLAG = "cache_flag"


def with_state(graph: Graph, carry: Carry, cache: str | None = None) -> Graph:
    """A copy in which these outputs are state: `{output: input}`, or "auto" for the usual names.

    With a `cache` of "float16" or "int8", keys and values are rounded to that as they are kept.
    """
    check_cache_format(cache)
    if CARRIED in graph.attrs:
        raise InputError(f"`{graph.name}` has its state already")
    graph = graph.copy()
    graph.attrs.pop(ORIGIN, None)
    pairs = pairs_of(graph, carry)
    for output, past in pairs.items():
        _check_pair(output, graph.outputs[output], past)
    for block in graph.walk():
        restore(block)
        unshare(block, {value.storage for value in block.values})
    fed = [value for value in graph.inputs if value not in pairs.values()]
    merged = _merged_decoder(graph, pairs, fed)
    carried = []
    for output, past in pairs.items():
        each = _described(graph, output, past, merged)
        each = each._replace(start=_start_shape(each, past, fed))
        carried.append(each := narrowed(each, past, cache) if cache else each)
        if each.update != "replaced":
            _grow_in_place(graph, each, past, merged)
    if cache and not any(each.wide or each.dtype == cache for each in carried):
        raise InputError(
            f"`{graph.name}` has no cache to keep in {cache}: that takes floats that each run "
            "appends to, with a last axis of fixed size"
        )
    if merged:
        appended = next(pairs[each.output] for each in carried if each.update == "appended")
        _take_over_flag(graph, merged, appended)
    # What the file declared has the caches' axes in their old order.
    names = {value.name for value in graph.inputs} - {each.input for each in carried}
    declared = graph.attrs.get(DECLARED, {})
    graph.attrs[DECLARED] = {name: shape for name, shape in declared.items() if name in names}
    graph.attrs[CARRIED] = tuple(carried)
    infer_shapes(graph)
    return graph


def _check_pair(name: str, present: Value, past: Value) -> None:
    if past.shape is None:
        raise InputError(f"give the input `{past.name}` a shape, so that it can be carried")
    if present.dtype != past.dtype or not compatible(present.shape, past.shape):
        raise InputError(
            f"the output `{name}`, {present!r}, does not fit the input {past!r}; "
            "a cache needs an open dimension to grow along"
        )


def _source(value: Value) -> Value:
    while (node := value.producer) and node.op == "assign" and not node.epilogue:
        value = node.inputs[0]
    return value


def _appending_axis(present: Value, past: Value) -> int | None:
    node = _source(present).producer
    if node is None or node.op != "concat" or node.dynamic_attrs or node.epilogue:
        return None
    if _source(node.inputs[0]) is not past or not past.shape:
        return None
    return int(attrs_of(node)["axis"] % len(past.shape))


def _ends_in(region: Graph, node: Node, present: Value, past: Value) -> tuple[Value, Value]:
    """A result and an operand of an `if`, as one of its branches sees them."""
    result = list(region.outputs.values())[node.outputs.index(_source(present))]
    return result, region.inputs[node.inputs[1:].index(past)]


def _passes_through(node: Node, present: Value, past: Value) -> bool:
    """Whether only the first branch of the `if` reads `past`, and both make `present`."""
    if _source(present).producer is not node or node.inputs[1:].count(past) != 1:
        return False
    _, unused = _ends_in(node.regions[1], node, present, past)
    return not unused.readers and not node.regions[1].is_output(unused)


def _merged_decoder(graph: Graph, pairs: dict[str, Value], fed: list[Value]) -> Node | None:
    """The `if` that appends to a cache or starts it, as an input says."""
    for output, past in pairs.items():
        present = graph.outputs[output]
        node = _source(present).producer
        if node is None or node.op != "if" or _source(node.inputs[0]) not in fed:
            continue
        if not _passes_through(node, present, past):
            continue
        if _appending_axis(*_ends_in(node.regions[0], node, present, past)) is not None:
            return node
    return None


def _described(graph: Graph, output: str, past: Value, merged: Node | None) -> Carried:
    present, each = graph.outputs[output], Carried(past.name, output, "replaced", past.dtype, ())
    if merged and _passes_through(merged, present, past):
        present, past = _ends_in(merged.regions[0], merged, present, past)
        # An exporter gives an empty tensor in place of one that does not change.
        if _source(present) is past or 0 in (present.shape or ()):
            return each._replace(update="constant")
    axis = _appending_axis(present, past)
    return each if axis is None else each._replace(update="appended", axis=axis)


def _start_shape(
    each: Carried, past: Value, fed: list[Value]
) -> tuple[int | tuple[str, int] | None, ...]:
    sources = {
        dim: (value.name, axis)
        for value in reversed(fed)
        for axis, dim in enumerate(value.shape or ())
        if isinstance(dim, str) and dim != UNKNOWN
    }
    batch = next(((v.name, 0) for v in fed if v.shape and isinstance(v.shape[0], str)), None)
    dims = list(past.shape or ())
    if each.update == "appended":
        del dims[each.axis]
    open_dims = [dim for dim in dims if isinstance(dim, str)]

    def size(dim: int | str) -> int | tuple[str, int] | None:
        if not isinstance(dim, str) or dim in sources:
            return sources[dim] if isinstance(dim, str) else dim
        if "batch" in dim.lower() or open_dims == [UNKNOWN]:
            return batch
        return 0 if each.update == "constant" or "past" in dim.lower() else None

    return (*[0] * (each.update == "appended"), *map(size, dims))


def _store(graph: Graph, held: Value, each: Carried, keep: Node | None = None) -> None:
    """It is in the stored form from now on. Its readers, but for `keep`, get it restored."""
    assert held.shape is not None
    readers = [node for node in held.readers if node is not keep]
    held.dtype, held.shape = each.dtype, stored_shape(each, held.shape)
    before = graph.after(held.producer) if held.producer else next(iter(graph.nodes), None)
    restored = emit_restored(graph, each, held, before)
    for node in readers:
        graph.set_inputs(node, [restored if value is held else value for value in node.inputs])
    for name in [name for name, value in graph.outputs.items() if value is held]:
        graph.set_output(name, restored)
    remove_unused(graph, [restored])


def _extended(graph: Graph, present: Value, rows: Value, each: Carried) -> Value:
    """Replace the concat that makes `present`."""
    joined = _source(present)
    concat = joined.producer
    assert concat is not None
    new = [emit_stored(graph, each, value, concat) for value in concat.inputs[1:]]
    longer = emit(graph, EXTEND, [rows, *new], name=f"{joined.name}.rows", before=concat).output
    graph.replace_uses(joined, emit_restored(graph, each, longer, concat))
    remove_unused(graph, [joined])
    return longer


def _grow_in_place(graph: Graph, each: Carried, past: Value, merged: Node | None) -> None:
    present = graph.outputs[each.output]
    if merged is None or _source(present).producer is not merged:
        _store(graph, past, each)
        _set_output(graph, each.output, _extended(graph, present, past, each))
        return
    result = _source(present)
    for region in merged.regions:
        name = list(region.outputs)[merged.outputs.index(result)]
        _, rows = _ends_in(region, merged, result, past)
        _store(region, rows, each)
        if region is merged.regions[1]:
            made = emit_stored(region, each, region.outputs[name], None)
            if each.wide:  # This shows the passes that the rounding is only a cache's.
                made = emit(region, EXTEND, [made], name=f"{name}.rows").output
        elif each.update == "constant":
            made = emit(region, EXTEND, [rows], name=f"{name}.rows").output
        else:
            made = _extended(region, region.outputs[name], rows, each)
        _set_output(region, name, made)
    _store(graph, past, each, keep=merged)
    result.shape = (UNKNOWN,) * len(each.start)
    _store(graph, result, each)
    _set_output(graph, each.output, result)


def _set_output(graph: Graph, name: str, value: Value) -> None:
    former = graph.outputs[name]
    graph.set_output(name, value)
    remove_unused(graph, [former])


def _take_over_flag(graph: Graph, merged: Node, cache: Value) -> None:
    flag, first = _source(merged.inputs[0]), graph.nodes[0]

    def add(op: str, *operands: Value, **attrs: object) -> Value:
        return emit(graph, op, operands, attrs, name=f"{flag.name}.{op}", before=first).output

    zero = graph.add_weight(f"{flag.name}.zero", np.zeros((1,) * len(flag.shape or ()), np.int64))
    has_rows = add("greater_than", add("gather", add("shape", cache), zero), zero)
    graph.replace_uses(flag, add("cast", has_rows, dtype=flag.dtype.name))
    graph.inputs.remove(flag)
    graph.attrs[CACHE_FLAG] = flag.name
