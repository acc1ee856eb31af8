"""Liveness of variables over the ops in program order."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nbpasses.analysis.gaps import Gaps, gaps_of
from nbpasses.analysis.live_bytes import live_bytes
from nbpasses.display import Displayed
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops.storage import BORROWED as BORROWED
from nbpasses.ops.storage import aliases_base

_ROWS_IN_TEXT = 40


@dataclass
class Variable:
    """The values that share one storage, and the positions of the first and last op to touch it.

    `external` marks an input, a weight or an output, whose bytes are the caller's or the model's.
    """

    name: str
    versions: list[Value]
    nbytes: int
    first: int
    last: int
    external: bool = False


class LivenessRow(NamedTuple):
    node: Node
    uses: frozenset[str]
    defs: frozenset[str]
    live_in: frozenset[str]
    live_out: frozenset[str]


def variables_of(graph: Graph) -> dict[str, Variable]:
    """One graph's variables, without its regions', in the order in which they appear."""
    variables = {v.storage: Variable(v.storage, [v], v.nbytes, -1, -1, True) for v in graph.inputs}
    for position, node in enumerate(graph.nodes):
        for value in node.inputs:
            if value.storage in variables:
                variables[value.storage].last = position
        for value in node.outputs:
            variable = variables.get(value.storage)
            if variable is None:
                variable = variables[value.storage] = Variable(value.storage, [], 0, position, 0)
                variable.external = aliases_base(node, value)  # a view of a weight
            variable.versions.append(value)
            variable.last = position
            if not aliases_base(node, value):
                variable.nbytes = max(variable.nbytes, value.nbytes)
    for value in graph.outputs.values():
        if value.storage in variables:
            variables[value.storage].external = True
    return variables


def result_bytes(graph: Graph) -> int:
    """The bytes of all results of known size, those in regions too, less the graph's outputs."""
    results = (value for block in graph.walk() for node in block.nodes for value in node.outputs)
    return sum(v.nbytes for v in results if v.is_static and not graph.is_output(v))


def variable_bytes(graph: Graph) -> int:
    """The bytes of all intermediate variables, each as large as its largest version."""
    total = 0
    for block in graph.walk():
        outer = block.attrs.get(BORROWED, ())
        inner = (v for v in variables_of(block).values() if v.name not in outer)
        total += sum(variable.nbytes for variable in inner if not variable.external)
    return total


class Liveness(Displayed):
    """The table of uses, defs, live-in and live-out, by variable name. Weights are left out.

    As in Paddle, a variable is live while an op is still to read it: being an output is not a
    read. Rows are made as they are asked for, since a wide graph's table is quadratic in size.
    The counts of bytes take each open dimension as 1; `gaps` says whether there are any.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = graph.nodes
        #: For each value, the position of the last op that reads it.
        self.last_read = {v: at for at, node in enumerate(self.nodes) for v in node.inputs}

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return variables_of(self.graph)

    @cached_property
    def gaps(self) -> Gaps:
        return gaps_of(self.graph)

    @property
    def summary(self) -> str:
        peak = self.gaps.figure(self.peak_bytes)
        return f"peak {peak}" if self.gaps else f"at most {peak} live"

    def __len__(self) -> int:
        return len(self.nodes)

    def __iter__(self) -> Iterator[LivenessRow]:
        live = {value for value in self.graph.inputs if value in self.last_read}
        live_in = frozenset(value.storage for value in live)
        for position, node in enumerate(self.nodes):
            live -= {value for value in node.inputs if self.last_read[value] == position}
            live |= {value for value in node.outputs if value in self.last_read}
            live_out = frozenset(value.storage for value in live)
            uses = frozenset(value.storage for value in node.inputs if value.weight is None)
            defs = frozenset(value.storage for value in node.outputs)
            yield LivenessRow(node, uses, defs, live_in, live_out)
            live_in = live_out

    @cached_property
    def live_bytes(self) -> list[int]:
        """At each op, the bytes of the intermediate variables that it or a later op needs."""
        spans = []
        position = {node: index for index, node in enumerate(self.nodes)}
        for variable in self.variables.values():
            if variable.external:
                continue
            covered = 0
            for value in variable.versions:
                born = position[value.producer] if value.producer else 0
                start, stop = max(born, covered), self.last_read.get(value, born) + 1
                if stop > start:
                    spans.append((start, stop, variable.nbytes))
                    covered = stop
        return live_bytes(spans, len(self.nodes))

    @property
    def peak_bytes(self) -> int:
        return max(self.live_bytes, default=0)

    def __repr__(self) -> str:
        lines = [self.gaps.noted(f"<Liveness: {len(self)} ops, {self.summary}>")]
        for row, _ in zip(self, range(_ROWS_IN_TEXT), strict=False):
            live_in, live_out = (", ".join(sorted(names)) for names in row[3:])
            lines.append(f"  {row.node.name}: {{{live_in}}} -> {{{live_out}}}")
        if len(self) > _ROWS_IN_TEXT:
            lines.append(f"  and {len(self) - _ROWS_IN_TEXT} more")
        return "\n".join(lines)
