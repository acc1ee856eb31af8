"""The display of what a model carries from one run to the next."""

import math
from collections import defaultdict

from markupsafe import Markup

from nbpasses.ir import Graph, Value
from nbpasses.ops.carried import Carried, carried_by
from nbpasses.render import markup
from nbpasses.render.markup import code, counted, tag
from nbpasses.units import format_bytes

_GROUP_LIMIT = 12


def state_details(graph: Graph) -> Markup:
    """For a graph with shapes. Like tensors, as a decoder has for each layer, are listed once."""
    groups: dict[object, list[Carried]] = defaultdict(list)
    for each in carried_by(graph):
        value = graph.outputs[each.output]
        groups[each.update, value.dtype, value.shape].append(each)
    listed = list(groups.values())
    parts = [_group(alike, graph.outputs[alike[0].output]) for alike in listed[:_GROUP_LIMIT]]
    if hidden := sum(map(len, listed[_GROUP_LIMIT:])):
        parts.append(markup.note(f"… and {counted(hidden, 'more tensor')}"))
    parts.append(markup.note("That is one state, after this run. Each further one holds its own."))
    return markup.join(parts)


def _group(alike: list[Carried], value: Value) -> Markup:
    first, count = alike[0], len(alike)
    names = [code(first.input, 40), f" and {count - 1:,} more" if count > 1 else None]
    if not value.is_static:
        return tag("div", names, markup.note("Its size depends on data."))
    nbytes = count * value.nbytes
    if first.update == "appended":
        row_bytes = count * value.dtype.itemsize * math.prod(value.dims[1:])
        how = f"grows in place: {counted(value.dims[0], 'row')} of {format_bytes(row_bytes)}"
    elif first.update == "constant":
        how = "made once, by the first run"
    else:
        nbytes, how = 2 * nbytes, "replaced by each run, which holds the old and the new"
    if first.wide:
        how += f", kept in {'int8' if first.is_packed else first.dtype}"
    return tag("div", tag("b", format_bytes(nbytes)), " ", names, markup.note(how))
