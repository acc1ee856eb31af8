"""Read a loaded model again, when something that its translation relied on has changed.

A reader builds in the sizes that the file declares, the contents of constants and the ops that are
registered. Overriding a size, feeding an input that has a default and registering a missing op
therefore all need a new translation.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nbpasses.ir import Graph, Shape
from nbpasses.ops.misfit import restore
from nbpasses.ops.registry import OPS

#: In the `attrs` of a loaded graph: its `Origin`.
ORIGIN = "origin"
#: In the `hints` of a node that is opaque only because an unknown op's results have no types. It
#: lists the unknown ops that lie in the node's own subgraphs.
UNTYPED = "untyped"


@dataclass(frozen=True)
class Overrides:
    #: Inputs' shapes, in place of those that the file declares.
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    #: The inputs whose defaults give way to what is fed.
    fed: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    translate: Callable[[Overrides], Graph]
    typed: bool
    #: The inputs that are weights unless they are fed.
    defaults: frozenset[str]
    overrides: Overrides = field(default_factory=Overrides)
    #: The unknown ops, whose rules would give the translation the types that it lacks.
    awaited: frozenset[str] = frozenset()
    outline: list[Any] = field(default_factory=list)

    def graph(self, overrides: Overrides) -> Graph:
        graph = self.translate(overrides)
        graph.attrs[ORIGIN] = replace(
            self,
            defaults=self.defaults - overrides.fed,
            overrides=overrides,
            awaited=frozenset(() if self.typed else unknown_ops(graph)),
            outline=_outline(graph),
        )
        return graph

    @property
    def matters_to_runs(self) -> bool:
        return bool(self.defaults or self.awaited)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle holds the model's description a second time only if a run may need it."""
        return super().__reduce_ex__(protocol) if self.matters_to_runs else (type(None), ())


def translated(
    translate: Callable[[Overrides], Graph], defaults: Collection[str] = (), *, typed: bool = True
) -> Graph:
    """The graph that `translate` gives, which remembers how it was made.

    `typed` says that the format declares every value's type, so that no translation depends on
    which ops are registered.
    """
    origin = Origin(translate, typed, frozenset(defaults))
    return origin.graph(Overrides())


def unknown_ops(graph: Graph) -> list[str]:
    """For each node that waits for an implementation, its op."""
    nodes = (node for block in graph.walk() for node in block.nodes if node.op not in OPS)
    return [op for node in nodes for op in node.hints.get(UNTYPED, [node.op]) if op not in OPS]


def origin_of(graph: Graph) -> Origin | None:
    origin: Origin | None = graph.attrs.get(ORIGIN)
    return origin


def translated_again(
    graph: Graph, shapes: Mapping[str, Shape] | None = None, fed: Collection[str] = ()
) -> Graph | None:
    """None unless the graph is as it was loaded, shapes aside: a pass or an edit would be lost."""
    origin = origin_of(graph)
    if origin is None or origin.outline != _outline(graph):
        return None
    former = origin.overrides
    fresh = origin.graph(Overrides({**former.shapes, **(shapes or {})}, former.fed | {*fed}))
    fresh.name, fresh.attrs = graph.name, graph.attrs | fresh.attrs
    return fresh


def _outline(graph: Graph) -> list[Any]:
    """All that an edit can change, and that binding shapes does not."""
    if any(node.regions for node in graph.nodes):
        graph = graph.copy()
    outline: list[Any] = []
    for block in graph.walk():
        restore(block)
        outline.append([value.name for value in block.inputs])
        for node in block.nodes:
            operands = [value.weight or value.name for value in node.inputs]
            storage = [value.storage for value in node.outputs]
            settings = repr(
                (node.op, node.attrs, node.dynamic_attrs, node.epilogue, node.hints, storage)
            )
            outline.append((settings, *operands))
        outline.append([(name, v.weight or v.name) for name, v in block.outputs.items()])
    return outline
