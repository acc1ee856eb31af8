"""The tiling transform: make a value tile by tile, so that neither it nor its sources are whole.

Each tile is traced back through its producers, by their `reach`, to tiles of weights. The producers
are then copied for each tile, and the results are joined in one of three ways:

not at all    f(x)[a:b]  =  f(x[a:b])                                  `replace_slices`
by concat     f(x)       =  concat(f(x[:k]), f(x[k:]))                 `join_by_concat`
by sum        f(x) @ W   =  f(x[:k]) @ W[:k] + f(x[k:]) @ W[k:]        `join_by_sum`

A pass chooses the tiles, calls `trace_tiles`, asks whether the join would repeat work, and joins.
Only the join edits the graph.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nbpasses.analysis.phases import base_of
from nbpasses.ir import Fused, Graph, Node, Value
from nbpasses.ops import OPS, emit
from nbpasses.passes.tiling.tiles import Tile, compute_tile, emit_like, operand_tiles, slice_tile
from nbpasses.rewrite import remove_unused, replace
from nbpasses.tuning.passes import MAX_TRACED_OPS
from nbpasses.tuning.planner import NEGLIGIBLE_SHARE

#: The tiles that one tile is made from, sources first and itself last, each with its
#: `operand_tiles`. A tile that has none is sliced from the whole value.
Trace = dict[Tile, list[Tile | None]]


@dataclass(frozen=True)
class Tiling:
    """Tiles, and how to make each of them."""

    graph: Graph
    tiles: Sequence[Tile]
    traces: Sequence[Trace]

    def only_feeds(self, *readers: Node) -> bool:
        """Whether the whole values go away once `readers` read tiles, so no work is done twice."""
        return all(self._is_private(trace, readers) for trace in self.traces)

    def can_join_by_concat(self) -> bool:
        """Whether no work is done twice. The value is made again, so anything may read it."""
        return all(self._is_private(trace, (), self.tiles[0].value) for trace in self.traces)

    def can_join_by_sum(self, product: Node) -> bool:
        """Whether no arithmetic is done twice. Layers may still share a mask, or the like."""
        return all(self._is_private(_with_arithmetic(trace), [product]) for trace in self.traces)

    def replace_slices(
        self,
        slices: Sequence[Value],
        before: Node | None = None,
        shared: dict[Tile, Value] | None = None,
    ) -> dict[Node, Tile]:
        """Make each tile in place of the slice that takes it, and give the ops that now do.

        A tile's ops go before `before`, or else before its slice. `shared` keeps the new slices of
        sources from call to call, so that none is taken twice; later calls must emit earlier.
        """
        producers = {}
        for old, tile, trace in zip(slices, self.tiles, self.traces, strict=True):
            slicer = old.producer
            assert slicer is not None
            if old.readers or self.graph.is_output(old):
                new = self._emit(trace, before or slicer, shared)
                producers[new.producer or before or slicer] = tile
                if len(slicer.outputs) == 1:
                    replace(self.graph, slicer, new)
                else:
                    self.graph.replace_uses(old, new)
        remove_unused(self.graph, (old for old in slices if not old.readers))
        return producers

    def join_by_concat(self, name: str | None = None) -> Node:
        """Replace the value's producer with a concat of the tiles, which must cover it in order."""
        value, axis, *_ = self.tiles[0]
        producer = value.producer
        assert producer is not None
        parts = [self._emit(trace, producer) for trace in self.traces]
        concat = emit(self.graph, "concat", parts, {"axis": axis}, name=name, before=producer)
        replace(self.graph, producer, concat.output)
        return concat

    def join_by_sum(self, product: Node) -> None:
        """Replace `value @ matrix` with a running sum. The tiles must cover the value's columns."""
        # The bias and the residual start the sum, so that it can grow in the residual's place.
        steps = list(product.fused_steps())
        leading = next((i for i, (step, _) in enumerate(steps) if step.op != "add"), len(steps))
        epilogue = steps[:leading]
        for tile, trace in zip(self.tiles, self.traces, strict=True):
            columns = self._emit(trace, product)
            rows = slice_tile(
                self.graph, Tile(product.inputs[1], 0, tile.start, tile.stop), product
            )
            epilogue += steps[leading:] if trace is self.traces[-1] else []
            total = emit_like(self.graph, product, tile, [columns, rows], epilogue, product)
            epilogue = [(Fused("add", binary=True), total)]
        replace(self.graph, product, total)

    def _is_private(self, trace: Trace, readers: Iterable[Node], but: Value | None = None) -> bool:
        values = {tile.value for tile, operands in trace.items() if operands}
        inside = {*readers, *(value.producer for value in values)}
        return bool(values) and all(
            inside.issuperset(value.readers) and not self.graph.is_output(value)
            for value in values - {but}
        )

    def _emit(self, trace: Trace, before: Node, shared: dict[Tile, Value] | None = None) -> Value:
        made: dict[Tile, Value] = {}
        for tile, operands in trace.items():
            if not operands:
                made[tile] = self._slice(tile, before, {} if shared is None else shared)
                continue
            assert tile.value.producer is not None
            pairs = zip(operands, tile.value.producer.inputs, strict=True)
            inputs = [made[operand] if operand else whole for operand, whole in pairs]
            made[tile] = compute_tile(self.graph, tile, inputs, before)
        return made[tile]

    def _slice(self, tile: Tile, before: Node, shared: dict[Tile, Value]) -> Value:
        if tile in shared and (slicer := shared[tile].producer):
            self.graph.move(slicer, before)
        else:
            shared[tile] = slice_tile(self.graph, tile, before)
        return shared[tile]


def trace_tiles(graph: Graph, tiles: Sequence[Tile], *, one_op: bool = False) -> Tiling | None:
    """None if an op on the way cannot be tiled. With `one_op`, the trace stops after one."""
    traces = []
    for tile in tiles:
        if not (trace := _trace(tile, one_op)):
            return None
        traces.append(trace)
    return Tiling(graph, tiles, traces)


def _trace(goal: Tile, one_op: bool) -> Trace | None:
    trace: Trace = {}
    pending = [goal]
    while pending:
        tile = pending[-1]
        is_source = tile != goal if one_op else _stays_whole(tile.value, goal.value)
        operands = [] if is_source else operand_tiles(tile)
        if operands is None or (len(trace) + len(pending) > MAX_TRACED_OPS and not one_op):
            return None
        missing = [operand for operand in operands if operand and operand not in trace]
        pending += reversed(missing)
        if not missing:
            trace[pending.pop()] = operands
    return trace


def _stays_whole(value: Value, tiled: Value) -> bool:
    """Weights, and what costs little to keep whole, such as a bias that all layers share."""
    return base_of(value).weight is not None or value.nbytes <= NEGLIGIBLE_SHARE * tiled.nbytes


def _with_arithmetic(trace: Trace) -> Trace:
    """The tiles that a product or the like makes, and all that follows from them."""
    kept: Trace = {}
    for tile, operands in trace.items():
        node = tile.value.producer
        if operands and node and (OPS[node.op].flops or not kept.keys().isdisjoint(operands)):
            kept[tile] = operands
    return kept
