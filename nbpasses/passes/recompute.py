"""Recomputation, as far as it costs little. Under a budget, the planner may go further."""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.memory.recomputing import MAY_RECOMPUTE, Waits
from nbpasses.ops import flops, is_elementwise, is_view
from nbpasses.rewrite import Pass, Record, register_pass

# Writing an element and reading it again takes about as long as this many operations.
_TRAFFIC = 20


@register_pass
@dataclass(frozen=True)
class RecomputePass(Pass):
    """Compute a cheap, wide tensor twice, from a narrow one, in place of keeping it.

    `extra_work` is the most work that it may add, as a share of the graph's, for tensors that are
    twice their sources. It is half as much again for those four times their sources.
    """

    extra_work: float = 0.07

    def run(self, graph: Graph, record: Record) -> None:
        nodes, waits = graph.nodes, Waits(graph)
        largest = max((value.nbytes for node in nodes for value in node.outputs), default=0)
        allowance = self.extra_work * sum(map(_work, nodes))
        for group in waits.by_size(largest / 3):
            price = sum(_price(waits, value) for value in group)
            for value in group:
                if not waits.recipe(value):
                    why = f"`{value.name}` is not made from anything half its size"
                    record.refused(value.producer, why)
                elif price > allowance:
                    why = f"making `{value.name}` again would add too much work"
                    record.refused(value.producer, why)
                else:
                    for reader in waits.make_again(value):
                        text = f"`{value.name}` is made again for `{reader.name}`"
                        record.did(value.producer, text)
            allowance -= price if price <= allowance else 0
        if not graph.attrs.get(MAY_RECOMPUTE) and waits.may_remain():
            graph.attrs[MAY_RECOMPUTE] = True
            record.did(None, "to meet a budget, the planner may make other tensors again")


def _price(waits: Waits, value: Value) -> float:
    recipe = waits.recipe(value)
    sources = {own for node in recipe for own in node.inputs if own.producer not in (None, *recipe)}
    saves_much = 4 * sum(own.nbytes for own in sources) <= value.nbytes
    return len(waits.later_sweeps(value)) * sum(map(_work, recipe)) / (1.5 if saves_much else 1)


def _work(node: Node) -> int:
    is_free = is_elementwise(node) or is_view(node)
    return flops(node) + (0 if is_free else _TRAFFIC * sum(value.size for value in node.outputs))
