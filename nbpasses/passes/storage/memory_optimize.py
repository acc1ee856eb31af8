"""Reuse of dead variables.

At each op, every reusable result takes the best fit from a pool of dead variables. Then the
variables that die at the op join the pool, so an op never takes its own input.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from nbpasses.analysis.gaps import Gaps, gaps_of
from nbpasses.analysis.liveness import BORROWED, Variable, variables_of
from nbpasses.errors import PassError
from nbpasses.ir import Graph, Node
from nbpasses.ops import op_of
from nbpasses.passes.storage.reuse_clusters import clusters
from nbpasses.passes.storage.reuse_pool import (
    REUSE_POOL,
    Entry,
    Pool,
    PoolEvent,
    PoolTrace,
    entry_for,
)
from nbpasses.rewrite import Argument, Pass, Record, register_pass
from nbpasses.units import format_bytes


@register_pass
@dataclass(frozen=True)
class MemoryOptimizePass(Pass):
    """Give each result a variable that is dead by then.

    `fit` takes the "smallest" variable that is large enough, as Paddle 1.3 did, or only one of
    "equal" bytes, as 1.4 did. `strategy="cluster"` is Paddle Inference's method, with no pool.
    Values named in `skip`, or with fewer than `min_elements`, neither give nor take.
    `sub_blocks` lets regions reuse variables too: their own and the enclosing graph's dead ones.
    """

    runs_in_regions = False

    fit: Literal["smallest", "equal"] = "smallest"
    strategy: Literal["pool", "cluster"] = "pool"
    skip: tuple[str, ...] = ()
    min_elements: int = 0
    sub_blocks: bool = True

    def initialize(self, argument: Argument) -> None:
        if self.skip:
            blocks = argument.graph.walk()
            names = {value.name for block in blocks for value in block.values + block.weights}
            for name in sorted(set(self.skip) - names):
                raise PassError(f"`{self.name}` cannot skip `{name}`: the graph has no such value")

    def run(self, graph: Graph, record: Record) -> None:
        if self.strategy == "pool":
            self._reuse(graph, record, None, gaps_of(graph))
            return
        for block in graph.walk() if self.sub_blocks else [graph]:
            block.attrs.pop(REUSE_POOL, None)
            for opener, *members in clusters(self._reusable(block, variables_of(block), record)):
                for variable in members:
                    _rename(variable, entry_for(opener), record)

    def _reusable(
        self, graph: Graph, variables: dict[str, Variable], record: Record
    ) -> list[Variable]:
        skipped = dict.fromkeys(graph.attrs.get(BORROWED, ()), "belongs to the enclosing graph")
        for node in graph.nodes:
            if node.regions or op_of(node) is None:
                lent = [name for region in node.regions for name in region.attrs.get(BORROWED, ())]
                names = [*lent, *(value.storage for value in node.inputs + node.outputs)]
                skipped |= dict.fromkeys(names, f"is in the skip set, because of `{node.name}`")
        reusable, named = [], set(self.skip)
        for variable in variables.values():
            why = skipped.get(variable.name) or self._obstacle(graph, variable, named)
            if why is None:
                reusable.append(variable)
            elif variable.first >= 0:
                record.refused(variable.versions[0].producer, f"`{variable.name}` {why}")
        return reusable

    def _obstacle(self, graph: Graph, variable: Variable, named: set[str]) -> str | None:
        if variable.external:
            returned = any(map(graph.is_output, variable.versions))
            return "is an output of the graph" if returned else "is an input or a weight"
        for value in variable.versions:
            if value.name in named:
                return "is in the skip set"
            if value.shape is None:
                return "has no known shape"
        if self.min_elements and variable.versions[0].size < self.min_elements:
            return f"has fewer than {self.min_elements} elements"
        return None

    def _reuse(self, graph: Graph, record: Record, outer: Pool | None, gaps: Gaps) -> None:
        variables = variables_of(graph)
        born, dying = defaultdict[int, list[Variable]](list), defaultdict[int, list[Variable]](list)
        for variable in self._reusable(graph, variables, record):
            born[variable.first].append(variable)
            dying[variable.last].append(variable)
        pool, loans = Pool(), _Loans(graph, variables, outer)
        entries: dict[str, Entry] = {}
        events, equal = [], self.fit == "equal"
        for position, node in enumerate(graph.nodes):
            for region in node.regions if self.sub_blocks else ():
                self._reuse(region, record, pool, gaps)
            taken = []
            for variable in born.get(position, ()):
                wanted = entry_for(variable)
                found = pool.take(wanted, equal=equal) or loans.take(wanted, equal=equal)
                entries[variable.name] = found or wanted
                if found:
                    taken.append((variable.name, found))
                    _rename(variable, found, record)
                else:
                    _note_no_fit(node, wanted, record)
            freed = tuple(entries[variable.name] for variable in dying.get(position, ()))
            for entry in freed:
                pool.put(entry)
            events.append(PoolEvent(node.name, tuple(taken), freed))
        loans.settle()
        graph.attrs[REUSE_POOL] = PoolTrace(tuple(events), gaps)


class _Loans:
    """The dead variables that a region takes from the enclosing graph, for as long as it runs."""

    def __init__(self, region: Graph, variables: dict[str, Variable], outer: Pool | None) -> None:
        self._region, self._outer = region, outer
        self._taken: list[Entry] = []
        self._clashing: list[Entry] = []
        self._own_names = set(variables)
        if outer is not None:
            self._own_names.update(value.name for value in region.values + region.weights)

    def take(self, wanted: Entry, *, equal: bool) -> Entry | None:
        while self._outer is not None and (entry := self._outer.take(wanted, equal=equal)):
            if entry.name not in self._own_names:
                self._taken.append(entry)
                return entry
            self._clashing.append(entry)
        return None

    def settle(self) -> None:
        if self._outer is None:
            return
        for entry in self._taken + self._clashing:
            self._outer.put(entry)
        if self._taken:
            attrs, names = self._region.attrs, {entry.name for entry in self._taken}
            attrs[BORROWED] = attrs.get(BORROWED, frozenset()) | names
            for name in names:
                self._region.reserve(name)


def _rename(variable: Variable, entry: Entry, record: Record) -> None:
    for value in variable.versions:
        value.storage = entry.name
    sizes = f"{format_bytes(variable.nbytes)} of {entry.size_text}"
    sizes = sizes if entry.is_static and variable.versions[0].is_static else "sizes unknown"
    text = f"`{variable.name}` reuses `{entry.name}` ({sizes})"
    record.did(variable.versions[0].producer, text, "reused")


def _note_no_fit(node: Node, wanted: Entry, record: Record) -> None:
    record.refused(node, f"no dead variable fits `{wanted.name}` ({wanted.size_text})")
