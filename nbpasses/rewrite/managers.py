"""Pass managers: ordered registries of passes, with initialize, run_all and finalize."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakKeyDictionary

from nbpasses.analysis import sort_nodes
from nbpasses.display import Displayed
from nbpasses.errors import PassError
from nbpasses.ir import Graph
from nbpasses.ops import verify
from nbpasses.rewrite.apply import Workpiece
from nbpasses.rewrite.base import NodePass, Pass
from nbpasses.rewrite.blame import blamed_on
from nbpasses.rewrite.fingerprint import graph_print
from nbpasses.rewrite.record import Argument, Record
from nbpasses.rewrite.registry import DEFAULTS, PASSES, PassLike, make_pass
from nbpasses.rewrite.result import PassResult, PassStep, Snapshot
from nbpasses.rewrite.source import pass_code


class _History(NamedTuple):
    fingerprint: list[Any]
    first: Snapshot
    steps: list[tuple[Pass, Record, Snapshot]]


# For each graph that is still alive, the stages of the last pipeline that ran on it.
_HISTORIES: WeakKeyDictionary[Graph, _History] = WeakKeyDictionary()


class PassManager(Displayed):
    """Passes in order. An entry is a name, a pass, a function, or a pair `(entry, options)`.

    A name is looked up at each run, so a pass that was registered again is the one that runs.
    """

    def __init__(self, passes: Iterable[PassLike] | None = None) -> None:
        self._entries: list[PassLike] = []
        self._argument: Argument | None = None
        if passes is None:
            passes = self._defaults()
        elif isinstance(passes, PassManager):
            passes = passes._entries
        elif isinstance(passes, str) or not isinstance(passes, Iterable):
            raise PassError(f"a pipeline is a list of passes: write [{passes!r}]")
        self._names: list[str] = []
        for entry in passes:
            self.register(entry)

    def _defaults(self) -> list[str]:
        return []

    def register(self, entry: PassLike) -> Self:
        """Add a pass at the end."""
        name = make_pass(entry).name
        if name in self._names and name != "<lambda>":
            raise PassError(f"`{name}` is already in this pipeline, which takes each name once")
        self._entries.append(entry)
        self._names.append(name)
        return self

    @property
    def passes(self) -> list[Pass]:
        return [make_pass(entry) for entry in self._entries]

    @property
    def names(self) -> list[str]:
        return list(self._names)

    def __iter__(self) -> Iterator[Pass]:
        return iter(self.passes)

    def __len__(self) -> int:
        return len(self._entries)

    def initialize(self, argument: Argument | Graph) -> None:
        """Hand every pass the one shared argument."""
        self._argument = argument if isinstance(argument, Argument) else Argument(argument)
        self._active = self.passes
        _initialize(self._active, self._argument)

    def run_all(self) -> PassResult:
        """Run the passes on a copy of the argument's graph, which the result then replaces."""
        if self._argument is None:
            raise PassError("call `initialize(graph)` before `run_all()`, or call `run(graph)`")
        return self._run_all(self._active, self._argument)

    def finalize(self) -> None:
        if self._argument is None:
            raise PassError("call `initialize(graph)` before `finalize()`")
        self._argument = None
        _finalize(self._active)

    def run(self, graph: Graph, **shared: Any) -> PassResult:
        """All three stages, on a copy of `graph`. `shared` fills the argument."""
        passes, argument = self.passes, Argument(graph, **shared)
        _initialize(passes, argument)
        result = self._run_all(passes, argument)
        _finalize(passes)
        return result

    def transform(self, graph: Graph, **shared: Any) -> list[Record]:
        """All three stages, on `graph` itself, which must be valid. No stage is copied or kept."""
        passes, argument = self.passes, Argument(graph, **shared)
        _initialize(passes, argument)
        work = Workpiece(graph, argument)
        records = [work.apply(each) for each in self._schedule(passes)]
        _finalize(passes)
        return records

    def _schedule(self, passes: list[Pass]) -> list[Pass]:
        return passes

    def _run_all(self, passes: list[Pass], argument: Argument) -> PassResult:
        source, passes = argument.graph, self._schedule(passes)
        history = _history_of(source)
        reusable = 0 if argument else _leading(each.built_in for each in passes)
        known = zip(history.steps, passes[:reusable], strict=False)
        done = history.steps[: _leading(step[0] == each for step, each in known)]
        reused, snapshot = len(done), done[-1][2] if done else history.first
        argument.graph = snapshot.graph.copy()
        work = Workpiece(argument.graph, argument)
        for each in passes[reused:]:
            record = work.apply(each)
            snapshot = Snapshot(work.graph.copy()) if record.changed else snapshot
            done.append((each, record, snapshot))
        if reusable > reused:
            _HISTORIES[source] = history._replace(steps=done[:reusable])
        befores = [history.first, *(step[2] for step in done)]
        steps = [
            PassStep(each, record, before, after)
            for (each, record, after), before in zip(done, befores, strict=False)
        ]
        return PassResult(work.graph, steps, history.first, self.code)

    @property
    def code(self) -> str:
        """Python that rebuilds this manager."""
        entries = "".join(f"    {pass_code(each)},\n" for each in self.passes)
        return f"nbp.{type(self).__name__}([{chr(10) if entries else ''}{entries}])"

    def __repr__(self) -> str:
        return self.code


def _leading(flags: Iterable[bool]) -> int:
    """How many of the first flags are true."""
    return [*flags, False].index(False)


def _history_of(graph: Graph) -> _History:
    fingerprint, history = graph_print(graph), _HISTORIES.get(graph)
    if history is None or history.fingerprint != fingerprint:
        verify(graph)  # A fault that is already there must not be blamed on a pass.
        history = _HISTORIES[graph] = _History(fingerprint, Snapshot(graph.copy()), [])
    return history


def _initialize(passes: Sequence[Pass], argument: Argument) -> None:
    if not isinstance(argument.graph, Graph):
        raise PassError(
            f"passes run on a Graph, not on a {type(argument.graph).__name__}: "
            "make one with `nbp.load` or `nbp.GraphBuilder`"
        )
    earlier: set[str] = set()
    for each in passes:
        for missing in (name for name in each.requires if name not in earlier):
            raise PassError(f"`{each.name}` needs `{missing}` earlier in the pipeline")
        earlier.add(each.name)
        with blamed_on(each, "failed to initialize"):
            if each.initialize(argument) is False:
                raise PassError(f"`{each.name}` failed to initialize")


def _finalize(passes: Sequence[Pass]) -> None:
    for each in passes:
        with blamed_on(each, "failed to finalize"):
            if each.finalize() is False:
                raise PassError(f"`{each.name}` failed to finalize")


class DfgPassManager(PassManager):
    """Gives each pass the whole graph in turn. With no list, the default pipeline."""

    def _defaults(self) -> list[str]:
        return DEFAULTS


class NodePassManager(PassManager):
    """Walks the nodes depth first from the inputs, giving each to every node pass in turn.

    The walk is one step of the result. With no list, the default pipeline's node passes.
    """

    def _defaults(self) -> list[str]:
        return [name for name in DEFAULTS if issubclass(PASSES[name], NodePass)]

    def register(self, entry: PassLike) -> Self:
        if not isinstance(each := make_pass(entry), NodePass):
            raise PassError(f"`{each.name}` is not a node pass: run it with `DfgPassManager`")
        return super().register(entry)

    def _schedule(self, passes: list[Pass]) -> list[Pass]:
        members = tuple(each for each in passes if isinstance(each, NodePass))
        walk = _NodeWalk(members)
        object.__setattr__(walk, "name", " + ".join(each.name for each in members))
        return [walk] if members else []


@dataclass(frozen=True)
class _NodeWalk(Pass):
    description: ClassVar[str] = "Give each node to every node pass in turn."

    members: tuple[NodePass, ...]

    def run(self, graph: Graph, record: Record) -> None:
        for node in sort_nodes(graph, "TDFS"):
            for each in self.members:
                if node in graph:
                    with blamed_on(each):
                        each.run_node(node, graph, record)
