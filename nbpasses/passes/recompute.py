"""Recomputation: keep a narrow tensor, and make the wide one again when it is next needed.

A squeeze-excite block is the usual case: `y = wide(x) * gate(pool(wide(x)))`. The first sweep only
pools, the second multiplies, and `wide(x)` is never whole.
"""

import itertools
from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import flops, is_elementwise, op_of
from nbpasses.passes.pool_first import pools_globally
from nbpasses.rewrite import Pass, Record, opaque_use, register_pass

_LONGEST_RECIPE = 6
# Writing an element and reading it again takes about as long as this many operations.
_TRAFFIC = 20
# Readers this many ops apart are not going to share a loop of bands.
_FAR = 24


@register_pass
@dataclass(frozen=True)
class RecomputePass(Pass):
    """Compute a cheap, wide tensor twice, from a narrow one, in place of keeping it.

    `extra_work` is the most work that it may add, as a share of the graph's.
    """

    extra_work: float = 0.07

    def run(self, graph: Graph, record: Record) -> None:
        nodes = graph.nodes
        position = {node: index for index, node in enumerate(nodes)}
        values = [value for node in nodes for value in node.outputs if value.is_static]
        values.sort(key=lambda value: -value.nbytes)
        large = [value for value in values if 3 * value.nbytes >= values[0].nbytes]
        allowance = self.extra_work * sum(map(_work, nodes))
        # The peak stays where it is unless every tensor of one size goes, so they go together.
        for _, same_size in itertools.groupby(large, key=lambda value: value.nbytes):
            worthy = [value for value in same_size if _is_worth_it(graph, value, position, record)]
            work = sum(
                len(_sweeps(value, position)[1:]) * sum(map(_work, _recipe(value)))
                for value in worthy
            )
            for value in worthy:
                node, recipe = value.producer, _recipe(value)
                if work > allowance:
                    record.refused(node, f"making `{value.name}` again would add too much work")
                    continue
                for readers in _sweeps(value, position)[1:] if recipe else ():
                    _repeat(graph, recipe, readers, position)
                    record.did(node, f"`{value.name}` is made again for `{readers[0].name}`")
            allowance -= work if work <= allowance else 0


def _is_worth_it(graph: Graph, value: Value, position: dict[Node, int], record: Record) -> bool:
    if not _sweeps(value, position)[1:] or graph.is_output(value) or opaque_use(value):
        return False
    if not (recipe := _recipe(value)):
        record.refused(value.producer, f"`{value.name}` is not made from anything half its size")
    return bool(recipe)


def _work(node: Node) -> int:
    fuses = is_elementwise(node)
    return flops(node) + (0 if fuses else _TRAFFIC * sum(value.size for value in node.outputs))


def _sweeps(value: Value, position: dict[Node, int]) -> list[list[Node]]:
    """The readers, in groups that a global pool or a long wait keeps apart."""
    sweeps: list[list[Node]] = []
    for reader in sorted(value.readers, key=position.__getitem__):
        before = sweeps[-1][-1] if sweeps else None
        if before is None or _ends_in_pool(before) or position[reader] - position[before] > _FAR:
            sweeps.append([])
        sweeps[-1].append(reader)
    return sweeps


def _ends_in_pool(node: Node) -> bool:
    """Whether the node's result is only there to be pooled, as for a variance."""
    while is_elementwise(node) and len(node.output.readers) == 1:
        node = next(iter(node.output.readers))
    reduces = node.op in ("sum", "mean", "max") and node.output.is_static
    return pools_globally(node) or (reduces and node.output.dims[2:] == (1, 1))


def _recipe(value: Value) -> list[Node]:
    """The few ops, in order, that make the value from tensors of at most half its size."""
    recipe: list[Node] = []
    node = value.producer
    while node and len(recipe) < _LONGEST_RECIPE and len(node.outputs) == 1:
        op = op_of(node)
        if op is None or op.reach is None or not all(own.is_static for own in node.inputs):
            break
        recipe.insert(0, node)
        made = [own for own in dict.fromkeys(node.inputs) if own.producer is not None]
        if 2 * sum(own.nbytes for own in made) <= value.nbytes:
            return recipe
        if len(made) > 1:
            break
        node = made[0].producer
    return []


def _repeat(
    graph: Graph, recipe: list[Node], readers: list[Node], position: dict[Node, int]
) -> None:
    twins: dict[Value, Value] = {}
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
        twins[old] = graph.new_value(f"{old.name}.again", old.dtype, old.shape)
        position[graph.insert(twin, [twins[old]], readers[0])] = position[readers[0]]
    for reader in readers:
        graph.set_inputs(reader, [twins[old] if value is old else value for value in reader.inputs])
