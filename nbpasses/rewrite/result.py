"""What a manager's run gives back."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from nbpasses.analysis import variable_bytes
from nbpasses.analysis.gaps import Gaps, gaps_of
from nbpasses.display import Displayed
from nbpasses.errors import PassError
from nbpasses.formats import Program
from nbpasses.ir import Graph
from nbpasses.rewrite.base import Pass
from nbpasses.rewrite.fingerprint import node_print
from nbpasses.rewrite.record import Note, Record
from nbpasses.units import format_bytes


@dataclass(frozen=True)
class Snapshot:
    """The graph between two passes. Runs share it, so it is only ever handed out as a copy."""

    graph: Graph

    @cached_property
    def ops(self) -> int:
        return sum(len(block) for block in self.graph.walk())

    @cached_property
    def nbytes(self) -> int:
        return variable_bytes(self.graph)

    @cached_property
    def gaps(self) -> Gaps:
        return gaps_of(self.graph)


class PassStep(Displayed):
    """One pass's part in a run. Bytes are those of all intermediate variables, before packing."""

    def __init__(self, each: Pass, record: Record, before: Snapshot, after: Snapshot) -> None:
        self.pass_ = each
        self.name = each.name
        self.record = record
        self.changed = record.changed
        self._before, self._after = before, after

    @cached_property
    def before(self) -> Graph:
        return self._before.graph.copy()

    @cached_property
    def after(self) -> Graph:
        return self._after.graph.copy()

    @property
    def ops_before(self) -> int:
        return self._before.ops

    @property
    def ops_after(self) -> int:
        return self._after.ops

    @property
    def bytes_before(self) -> int:
        return self._before.nbytes

    @property
    def bytes_after(self) -> int:
        return self._after.nbytes

    @property
    def gaps(self) -> Gaps:
        return self._before.gaps

    @property
    def bytes_change(self) -> int:
        """0 where open dimensions leave it unknown."""
        change = self.bytes_after - self.bytes_before
        return 0 if change and self.gaps.is_open else change

    @cached_property
    def edited(self) -> tuple[str, ...]:
        """The nodes that stayed, with other operands, attributes, storage or hints."""
        old, new = (
            {
                (b.name, node.name): node_print(node)
                for b in snapshot.graph.walk()
                for node in b.nodes
            }
            for snapshot in (self._before, self._after)
        )
        return tuple(key[1] for key, state in new.items() if old.get(key, state) != state)

    @property
    def summary(self) -> str:
        parts = []
        if self.ops_after != self.ops_before:
            parts.append(f"{self.ops_after - self.ops_before:+} ops")
        if change := self.bytes_change:
            parts.append(f"{'+' if change > 0 else ''}{format_bytes(change)}")
        if done := len(self.record.actions):
            parts.append(f"{done} done")
        if not parts:
            parts.append("changed" if self.changed else "no change")
        if refused := len(self.record.refusals):
            parts.append(f"{refused} refused")
        return ", ".join(parts)

    def __repr__(self) -> str:
        notes = repr(self.record).splitlines()[1:]
        return "\n".join([self.gaps.noted(f"<PassStep {self.name}: {self.summary}>"), *notes])


class PassResult(Displayed):
    """The new graph, and a step for each pass, found by position or by name."""

    def __init__(self, graph: Graph, steps: Sequence[PassStep], first: Snapshot, code: str) -> None:
        self.graph = graph
        self.steps = tuple(steps)
        #: Python that rebuilds the pipeline.
        self.code = code
        self._first, self._last = first, steps[-1]._after if steps else first

    @property
    def changed(self) -> bool:
        return any(step.changed for step in self.steps)

    @property
    def gaps(self) -> Gaps:
        return self._first.gaps

    @property
    def bytes_summary(self) -> str:
        first, last = self._first, self._last
        if first.gaps.is_open:
            return "bytes of variables unknown"
        return f"{first.gaps.figure(first.nbytes)} -> {last.gaps.figure(last.nbytes)} of variables"

    @property
    def statistics(self) -> Counter[str]:
        """How often each named rule fired."""
        return sum((step.record.statistics for step in self.steps), Counter())

    @property
    def program(self) -> Program:
        """What `graph_to_program_pass` made."""
        step = self["graph_to_program_pass"]
        if "program" not in self.graph.attrs:
            raise PassError(f"`{step.name}` made no program: {step.record.refusals[0].text}")
        return cast(Program, self.graph.attrs["program"])

    def about(self, name: str) -> list[tuple[str, Note]]:
        """What each pass said about the node or value of this name."""
        return [(step.name, note) for step in self.steps for note in step.record.about(name)]

    def __iter__(self) -> Iterator[PassStep]:
        return iter(self.steps)

    def __getitem__(self, key: int | str) -> PassStep:
        if isinstance(key, int):
            return self.steps[key]
        for step in self.steps:
            if step.name == key:
                return step
        names = ", ".join(step.name for step in self.steps)
        raise PassError(f"`{key}` did not run; the passes that did are {names}")

    def __repr__(self) -> str:
        ops = f"{self._first.ops} -> {self._last.ops} ops"
        head = self.gaps.noted(f"<PassResult {self.graph.name}: {ops}, {self.bytes_summary}>")
        return "\n".join([head, *(f"  {step.name}: {step.summary}" for step in self.steps)])
