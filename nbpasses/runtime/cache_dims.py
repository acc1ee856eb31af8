"""What a cache tells of how a model's sizes will change. Dimensions are counted as in `flat`."""

from collections.abc import Iterator, Sequence

from nbpasses.ir import Graph, Value
from nbpasses.ir.sizes import is_open, typical
from nbpasses.ops.carried import Carried, carried_by
from nbpasses.ops.opening import Opened
from nbpasses.rewrite.interface.state import CACHE_FLAG


def _dims(graph: Graph, ranks: Sequence[int]) -> Iterator[tuple[Value, int, Carried | None]]:
    carried = {each.input: each for each in carried_by(graph)}
    for value, rank in zip(graph.inputs, ranks, strict=True):
        yield from ((value, axis, carried.get(value.name)) for axis in range(rank))


def cache_lengths(graph: Graph, ranks: Sequence[int]) -> list[int]:
    """The positions of the dimensions that count the rows of a cache."""
    dims = enumerate(_dims(graph, ranks))
    return [at for at, (_, axis, each) in dims if each and each.update == "appended" and not axis]


def open_lengths(graph: Graph, ranks: Sequence[int], dims: Sequence[int]) -> set[int]:
    """Those of the caches, even at 0 or 1; but a merged decoder takes another branch at 0."""
    return {at for at in cache_lengths(graph, ranks) if dims[at] or CACHE_FLAG not in graph.attrs}


def sequence_dims(graph: Graph, ranks: Sequence[int]) -> set[int]:
    """In a model with a cache, all that is open but the batch: no two prompts are equally long."""
    if not cache_lengths(graph, ranks):
        return set()
    return {
        at
        for at, (value, axis, each) in enumerate(_dims(graph, ranks))
        if axis != (each.batch_axis if each else 0) and value.shape
        if isinstance(value.shape[axis], str)
    }


def _new_rows(opened: Opened) -> int | None:
    """How many a run appends to the first cache, if there is one."""
    graph = opened.graph
    for each in carried_by(graph):
        if each.update == "appended" and (longer := graph.outputs[each.output]).is_static:
            return longer.dims[0] - next(v for v in graph.inputs if v.name == each.input).dims[0]
    return None


def with_room_for_cache(opened: Opened, ranks: Sequence[int], wanted: list[int]) -> list[int]:
    """`wanted`, in which what covers the old rows and the new, as a mask does, still covers them.

    A model seldom insists on that, so `Opened.consistent` cannot tell.
    """
    if (rows := _new_rows(opened)) is None:
        return wanted
    length, dims = cache_lengths(opened.graph, ranks)[0], opened.dims
    if not is_open(dims[length]):
        return wanted
    more = next((wanted[at] for at, dim in enumerate(dims) if is_open(dim) and dim is rows), rows)
    total = typical(dims[length]) + typical(rows)
    covering = [dim is not rows and is_open(dim) and typical(dim) == total for dim in dims]
    return [
        wanted[length] + typical(more) if covers else size
        for size, covers in zip(wanted, covering, strict=True)
    ]


def special_calls(opened: Opened, ranks: Sequence[int]) -> Iterator[dict[int, int]]:
    """The sizes of the calls that need plans of their own: one token; a merged decoder's first."""
    rows = _new_rows(opened)
    if is_open(rows) and (ones := {at: 1 for at, dim in enumerate(opened.dims) if dim is rows}):
        yield ones
    if CACHE_FLAG in opened.graph.attrs:
        yield dict.fromkeys(cache_lengths(opened.graph, ranks), 0)
