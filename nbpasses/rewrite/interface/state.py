"""Tie outputs to inputs, and turn each cache so that it can grow in place.

    present = concat(past, new, axis)

becomes, with T the transpose that moves `axis` to the front,

    present_rows = extend(past_rows, T(new));  past = T'(past_rows);  present = T'(present_rows)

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
from nbpasses.rewrite.interface.pairing import Carry, pairs_of

#: In the `attrs` of a merged decoder: the name of the input that its state has taken over.
CACHE_FLAG = "cache_flag"


def with_state(graph: Graph, carry: Carry) -> Graph:
    """A copy in which these outputs are state: `{output: input}`, or "auto" for the usual names."""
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
        carried.append(each._replace(start=_start_shape(each, past, fed)))
        if each.update != "replaced":
            _grow_in_place(graph, each, past, merged)
    if merged:
        cache = next(pairs[each.output] for each in carried if each.update == "appended")
        _take_over_flag(graph, merged, cache)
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


def _moved(graph: Graph, value: Value, rank: int, old: int, new: int, before: Node | None) -> Value:
    """`numpy.moveaxis`."""
    perm = [axis for axis in range(rank) if axis != old]
    perm.insert(new, old)
    if old == new:
        return value
    return emit(graph, "transpose", [value], {"perm": perm}, name=value.name, before=before).output


def _turn_input(graph: Graph, past: Value, axis: int, keep: Node | None = None) -> None:
    """The input has its rows first from now on. Its readers, but for `keep`, get it turned back."""
    assert past.shape is not None
    rank, readers = len(past.shape), [node for node in past.readers if node is not keep]
    past.shape = (past.shape[axis], *past.shape[:axis], *past.shape[axis + 1 :])
    turned = _moved(graph, past, rank, 0, axis, graph.nodes[0] if len(graph) else None)
    for node in readers:
        graph.set_inputs(node, [turned if value is past else value for value in node.inputs])
    for name in [name for name, value in graph.outputs.items() if value is past]:
        graph.set_output(name, turned)


def _extended(graph: Graph, present: Value, rows: Value, axis: int) -> Value:
    """Replace the concat that makes `present`."""
    joined = _source(present)
    concat, rank = joined.producer, len(rows.shape or ())
    assert concat is not None
    new = [_moved(graph, value, rank, axis, 0, concat) for value in concat.inputs[1:]]
    longer = emit(graph, EXTEND, [rows, *new], name=f"{joined.name}.rows", before=concat).output
    graph.replace_uses(joined, _moved(graph, longer, rank, 0, axis, concat))
    remove_unused(graph, [joined])
    return longer


def _grow_in_place(graph: Graph, each: Carried, past: Value, merged: Node | None) -> None:
    present, rank = graph.outputs[each.output], len(past.shape or ())
    if merged is None or _source(present).producer is not merged:
        _turn_input(graph, past, each.axis)
        _set_output(graph, each.output, _extended(graph, present, past, each.axis))
        return
    result = _source(present)
    for region in merged.regions:
        name = list(region.outputs)[merged.outputs.index(result)]
        _, rows = _ends_in(region, merged, result, past)
        _turn_input(region, rows, each.axis)
        if region is merged.regions[1]:
            made = _moved(region, region.outputs[name], rank, each.axis, 0, None)
        elif each.update == "constant":
            made = emit(region, EXTEND, [rows], name=f"{name}.rows").output
        else:
            made = _extended(region, region.outputs[name], rows, each.axis)
        _set_output(region, name, made)
    _turn_input(graph, past, each.axis, keep=merged)
    result.shape = (UNKNOWN,) * rank
    graph.replace_uses(result, _moved(graph, result, rank, 0, each.axis, graph.after(merged)))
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
