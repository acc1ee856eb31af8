"""Keep a narrow tensor, and make the wide one again when it is next needed.

A squeeze-excite block is the usual case: `y = wide(x) * gate(pool(wide(x)))`. The first sweep only
pools, the second multiplies, and `wide(x)` is never whole.
"""

import itertools

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import attrs_of, is_elementwise, is_view, op_of
from nbpasses.ops.storage import aliases_base
from nbpasses.rewrite import Record, opaque_use
from nbpasses.rewrite.sharing import share_storage

MAY_RECOMPUTE = "may_recompute"  # the graph attribute that lets a budget ask for more of it
_LONGEST_RECIPE = 8
# Readers this many ops apart are not going to share a loop of bands.
_FAR = 24


class Waits:
    """The tensors of a graph that wait, whole, between two sweeps of their readers."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._position = {node: index for index, node in enumerate(graph.nodes)}

    def by_size(self, least_bytes: float) -> list[list[Value]]:
        """The largest first. The peak stays where it is unless all of one size go."""
        made = (value for node in self._graph.nodes for value in node.outputs)
        large = [value for value in made if value.is_static and value.nbytes >= least_bytes]
        waiting = [value for value in large if self.later_sweeps(value)]
        waiting.sort(key=lambda value: -value.nbytes)
        return [list(own) for _, own in itertools.groupby(waiting, key=lambda value: value.nbytes)]

    def may_remain(self) -> bool:
        """Whether any could be made again, now or once the ops are in their last order."""
        pooled = (node.inputs[0] for node in self._position if _reduces_pixels(node))
        if any(len(value.readers) > 1 and not self._graph.is_output(value) for value in pooled):
            return True
        return any(self.recipe(value) for group in self.by_size(0) for value in group)

    def later_sweeps(self, value: Value) -> list[list[Node]]:
        """The readers, in groups that a global pool or a long wait keeps apart; not the first."""
        if len(value.readers) < 2 or self._graph.is_output(value) or opaque_use(value):
            return []
        sweeps: list[list[Node]] = []
        position = self._position
        for reader in sorted(value.readers, key=position.__getitem__):
            last = sweeps[-1][-1] if sweeps else None
            if last is None or _ends_in_pool(last) or position[reader] - position[last] > _FAR:
                sweeps.append([])
            sweeps[-1].append(reader)
        return sweeps[1:]

    def recipe(self, value: Value) -> list[Node]:
        """The few ops, in order, that make the value while at most half as much waits instead."""
        if not (sweeps := self.later_sweeps(value)):
            return []
        position, until = self._position, self._position[sweeps[-1][0]]
        recipe: list[Node] = []
        waiting = {value: value.nbytes}  # with the bytes that each would hold
        while 2 * sum(waiting.values()) > value.nbytes:
            makers = (own.producer for own in waiting if own.producer)
            node = max(makers, key=position.__getitem__)
            if len(recipe) == _LONGEST_RECIPE or not _can_repeat(node):
                return []
            recipe.insert(0, node)
            held = waiting.pop(node.output)
            for own in node.inputs:
                if own.producer and max(map(position.__getitem__, own.readers)) < until:
                    lies_inside = node.op == "concat" or is_view(node)
                    waiting[own] = max(own.nbytes, held if lies_inside else 0)
        return recipe

    def make_again(self, value: Value) -> list[Node]:
        """Gives the first reader of each sweep that now has a value of its own."""
        recipe = self.recipe(value)
        sweeps = self.later_sweeps(value) if recipe else []
        for readers in sweeps:
            self._repeat(recipe, readers)
        return [readers[0] for readers in sweeps]

    def _repeat(self, recipe: list[Node], readers: list[Node]) -> None:
        graph, twins = self._graph, dict[Value, Value]()
        for node in recipe:
            twin = Node(
                node.op,
                f"{node.name}.again",
                [twins.get(value, value) for value in node.inputs],
                node.attrs,
                late=node.late,
                post=node.post,
                scope=readers[0].scope,
                source=node.source,
            )
            twin.hints.update(node.hints)
            old = node.output
            new = twins[old] = graph.new_value(f"{old.name}.again", old.dtype, old.shape)
            for before, now in zip(node.inputs, twin.inputs, strict=True):
                if before.storage == old.storage and (before in twins or aliases_base(node, old)):
                    new.storage = now.storage
            self._position[graph.insert(twin, [new], readers[0])] = self._position[readers[0]]
        for reader in readers:
            graph.set_inputs(reader, [new if value is old else value for value in reader.inputs])
        # Its views, and the results that were written over it, move along with it.
        followers = list(readers) if new.storage != old.storage else []
        for follower in followers:
            for result in follower.outputs:
                if result.storage == old.storage:
                    result.storage = new.storage
                    followers += result.readers


def recomputed(graph: Graph, sizes: int) -> Graph | None:
    """A copy in which the waiting tensors of the largest few `sizes` are made again, at any cost.

    None if the last of those sizes adds nothing.
    """
    twin = graph.copy()
    waits = Waits(twin)
    groups = [group for group in waits.by_size(0) if any(map(waits.recipe, group))]
    if len(groups) < sizes:
        return None
    for value in itertools.chain(*groups[:sizes]):
        waits.make_again(value)
    share_storage(twin, Record())
    return twin


def pools_globally(node: Node) -> bool:
    return node.op == "adaptive_pool2d" and not node.late and attrs_of(node)["size"] == (1, 1)


def _reduces_pixels(node: Node) -> bool:
    reduces = node.op in ("sum", "mean", "max") and node.output.is_static
    return pools_globally(node) or (reduces and node.output.dims[2:] == (1, 1))


def _ends_in_pool(node: Node) -> bool:
    """Whether the node's result is only there to be pooled, as for a variance."""
    while not _reduces_pixels(node):
        passes_on = is_elementwise(node) or is_view(node) or node.op == "sum"
        if not passes_on or len(node.outputs) != 1 or len(node.output.readers) != 1:
            return False
        node = next(iter(node.output.readers))
    return True


def _can_repeat(node: Node) -> bool:
    op = op_of(node)
    if op is None or op.reach is None or len(node.outputs) != 1:
        return False
    return all(value.is_static for value in node.inputs)
