"""Run the parts of a graph whose batch items are independent on a few items at a time.

Independence is proved from each op's `reach`. A value's batch axis is the one that holds the items
one after another, so it can be followed through transposes and reshapes.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.sizes import Mode, is_open, size_mode, typical
from nbpasses.ops import attrs_of, op_of, reach
from nbpasses.ops.carried import carried_by
from nbpasses.ops.control import FOR_EACH
from nbpasses.plan.cost import HIDING_ROWS
from nbpasses.plan.flow import STREAM
from nbpasses.tuning import planner as tuning

SLICE = "slice"  # the hint on a node that may run on slices of the batch
# An *elastic* slice takes one long item, or as many short ones as hide the wait for the weights.
# It is planned as this many long ones, so that its batch axis stays open.
_ELASTIC_ITEMS = 2


@dataclass
class Independence:
    """`axes` has each value's batch axis; `refusals` says why a node needs every item at once."""

    items: int
    axes: dict[Value, int] = field(default_factory=dict)
    #: For each independent node, the batch axis of each input; None where it is read whole.
    cuts: dict[Node, list[int | None]] = field(default_factory=dict)
    refusals: dict[Node, str] = field(default_factory=dict)
    #: Nodes that follow from weights alone, such as masks. They run before the slices.
    constant: set[Node] = field(default_factory=set)

    def is_constant(self, value: Value) -> bool:
        return value.weight is not None or value.producer in self.constant


def independence(graph: Graph) -> Independence:
    carried = {each.input for each in carried_by(graph)}  # Their first axis is seldom the batch.
    known = [v for v in graph.inputs if v.is_static and len(v.dims) > 1 and v.name not in carried]
    found = Independence(max(known, key=lambda value: typical(value.size)).dims[0] if known else 1)
    if found.items < 2:
        return found
    for node in graph.nodes:
        if not all(value.is_static and value.size for value in node.inputs + node.outputs):
            found.refusals[node] = "its shapes are not known"
            continue
        for axis in range(len(node.output.dims) if node.outputs else 0):
            if (cuts := _cuts(node, axis, found)) is not None:
                found.cuts[node] = cuts
                found.axes.update(dict.fromkeys(node.outputs, axis))
                break
        else:
            found.refusals[node] = "its result mixes the items of the batch, or has none"
            if op_of(node) and all(map(found.is_constant, node.inputs)):
                found.constant.add(node)
    return found


def _batch_axis(value: Value, found: Independence) -> int | None:
    """A value made outside the sliced nodes is dense, so it can be cut along its first axis."""
    if value in found.axes:
        return found.axes[value]
    return 0 if value.dims and value.dims[0] % found.items == 0 else None


def _cuts(node: Node, axis: int, found: Independence) -> list[int | None] | None:
    op = op_of(node)
    if op is None or op.reach is None:
        return None
    if any(axis >= len(value.dims) or value.dims[axis] % found.items for value in node.outputs):
        return None
    reaches = reach(node, axis)
    if reaches is None:
        return None
    cuts: list[int | None] = []
    for value, rows in zip(node.inputs, reaches, strict=True):
        if rows is None and value in found.axes:
            return None
        if rows is not None and (
            rows.axis != _batch_axis(value, found) or (rows.first is not None and not op.reshapes)
        ):
            return None
        cuts.append(None if rows is None else rows.axis)
    pairs = list(zip(node.inputs, cuts, strict=True))
    if len(set(pairs)) != len(set(node.inputs)):
        return None
    # A broadcast starts a batch of its own; any other op must follow one.
    follows = any(cut is not None and not found.is_constant(value) for value, cut in pairs)
    return cuts if follows or (node.op == "expand" and axis == 0) else None


def slice_sizes(found: Independence) -> list[int]:
    """The sizes worth trying. A divisor is preferred, as what is left over needs its own plan."""
    items = found.items
    sizes = [1] if items > 1 else []
    count = typical(items)
    for usual in tuning.SLICE_SIZES:
        nearby = range(usual, min(usual + usual // 2, count // 2) + 1)
        if divisors := [size for size in nearby if count % size == 0]:
            sizes.append(divisors[0])
        elif nearby and not is_open(items):  # An open batch's last slice is planned as a full one.
            sizes.append(usual)
    return sorted({*sizes, _ELASTIC_ITEMS}) if _may_be_elastic(found) else sizes


def _may_be_elastic(found: Independence) -> bool:
    """Whether a typical item hides that wait, so that no slice has more rows than was planned."""
    return is_open(found.items) and typical(_rows_per_item(found)) >= HIDING_ROWS


def _rows_per_item(found: Independence) -> int:
    """Those that use the largest matrix of weights, if their number is open; otherwise 0."""
    products = [op for op in found.cuts if op.op.endswith("matmul") and op.inputs[1].weight]
    for node in sorted(products, key=lambda op: -op.inputs[1].nbytes):
        if is_open(rows := math.prod(node.output.dims[:-1]) // found.items):
            return rows
    return 0


@size_mode(Mode.SHAPES)  # No quotient is taken for an offset within a row.
def _slicing(found: Independence, size: int) -> tuple[int, int]:
    """The items of a full slice, and how many slices there are."""
    items: Any = found.items
    if size != _ELASTIC_ITEMS or not _may_be_elastic(found):
        return size, -(-items // size)
    wanted = -(-HIDING_ROWS // _rows_per_item(found))
    fewest = -(-items // wanted)
    even = items.trace.chosen(-(-items // fewest), size)
    # An odd item is planned into the last slice, whose batch axis would not stay open at 1.
    return even, items.trace.chosen(-(-items // even), typical(items) // size)


def sliced(graph: Graph, size: int) -> Graph | None:
    """The graph with each run of marked, independent nodes as one node that takes `size` items."""
    twin = graph.copy()
    found = independence(twin)
    runs = [run for run in _runs(twin, found) if len(run) > 1]
    if not runs:
        return None
    size, slices = _slicing(found, size)  # It reads nodes that outlining takes out of the graph.
    for run in runs:
        _move_constants_ahead(twin, run, found)
        _outline(twin, run, found, size, slices)
    return twin


def _runs(graph: Graph, found: Independence) -> list[list[Node]]:
    """Each run ends where all that leaves it has the batch as its first axis."""
    runs: list[list[Node]] = []
    run: list[Node] = []
    reads: dict[Value, int | None] = {}
    for node in (*(op for op in graph.nodes if op not in found.constant), None):
        cuts = found.cuts.get(node) if node and node.hints.get(SLICE) else None
        pairs = list(zip(node.inputs, cuts, strict=True)) if node and cuts is not None else None
        if pairs is None or not _continues(pairs, reads):
            runs.append(_closed(graph, run, found))
            run, reads = [], {}
        if node and pairs is not None and _continues(pairs, reads):
            run.append(node)
            reads.update(pairs)
            reads.update({value: found.axes[value] for value in node.outputs})
    return runs


def _continues(pairs: list[tuple[Value, int | None]], reads: dict[Value, int | None]) -> bool:
    return all(reads[value] == cut if value in reads else not cut for value, cut in pairs)


def _closed(graph: Graph, run: list[Node], found: Independence) -> list[Node]:
    position = {node: index for index, node in enumerate(run)}
    length = needed = 0
    for index, node in enumerate(run):
        for value in node.outputs:
            if found.axes[value] != 0:
                later = [position.get(reader, len(run)) for reader in value.readers]
                needed = max(needed, len(run) if graph.is_output(value) else 0, *later)
        if needed <= index:
            length = index + 1
    return run[:length]


def _move_constants_ahead(graph: Graph, run: list[Node], found: Independence) -> None:
    node: Node | None = run[0]
    while node is not None and node is not run[-1]:
        passed, node = node, graph.after(node)
        if passed in found.constant:
            graph.move(passed, run[0])


def _outline(graph: Graph, run: list[Node], found: Independence, size: int, slices: int) -> None:
    inside = set(run)
    cut = {
        value: axis
        for node in run
        for value, axis in zip(node.inputs, found.cuts[node], strict=True)
        if value.producer not in inside and (axis is not None or value.weight is None)
    }
    outputs = [
        value
        for node in run
        for value in node.outputs
        if graph.is_output(value) or not inside.issuperset(value.readers)
    ]
    axes = [*cut.values(), *(found.axes[value] for node in run for value in node.outputs)]
    last = found.items - (slices - 1) * size
    sizes = (size,) if last == size else (size, last)
    bodies = [graph.extract(run, list(cut), outputs) for _ in sizes]
    for body, body_size in zip(bodies, sizes, strict=True):
        _shrink(body, axes, found.items, body_size)
        for node in body.nodes if is_open(size) else ():
            # Bands would hold the slice to its typical items, unless the rows are shorter then.
            if not is_open(node.output.size // body_size):
                node.hints.pop(STREAM, None)
    is_cut = tuple(axis is not None for axis in cut.values())
    attrs = {"slices": slices, "sizes": sizes, "cut": is_cut}
    graph.insert(Node(FOR_EACH, "batch", list(cut), attrs, regions=bodies), outputs, run[0])
    for node in reversed(run):
        graph.remove(node)


def _shrink(body: Graph, axes: list[int | None], items: int, size: int) -> None:
    """`axes` has the batch axis of each value."""
    for value, axis in zip(body.values, axes, strict=True):
        if axis is not None:
            dims = list(value.dims)
            dims[axis] = dims[axis] // items * size
            value.shape, value.known = tuple(dims), None
    for node in body.nodes:
        _settle_attrs(body, node)


def _settle_attrs(body: Graph, node: Node) -> None:
    """Attributes that spell out the whole batch must now spell a slice of it."""
    if node.dynamic_attrs:
        node.attrs = attrs_of(node)
        body.set_inputs(
            node, node.operands + node.inputs[len(node.operands) + len(node.dynamic_attrs) :]
        )
        node.dynamic_attrs = ()
    if "shape" in node.attrs:
        node.attrs["shape"] = node.output.dims
    if node.op == "interpolate" and node.attrs.get("size"):
        node.attrs["size"] = node.output.dims[-len(node.attrs["size"]) :]
