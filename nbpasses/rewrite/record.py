"""What a pass did, and why it refused the rest. It holds names, so it outlives any graph."""

from collections import Counter
from typing import Any, NamedTuple

from nbpasses.display import Displayed
from nbpasses.errors import PassError
from nbpasses.ir import Graph, Node, Value

_NOTES_IN_TEXT = 20


class Argument(dict[str, Any]):
    """What a manager hands to all its passes: the graph, and whatever they leave each other."""

    def __init__(self, graph: Graph, **shared: Any) -> None:
        super().__init__(shared)
        self.graph = graph


class Note(NamedTuple):
    """The verdict on one candidate. `node` is its name, or "" for the graph as a whole."""

    node: str
    done: bool
    text: str

    def __str__(self) -> str:
        subject = f"{self.node}: " if self.node else ""
        return f"{subject}{'' if self.done else 'refused: '}{self.text}"


class Record(Displayed):
    """A pass writes the notes; the manager fills in `removed`, `added` and `changed`."""

    def __init__(self, name: str = "", argument: Argument | None = None) -> None:
        self.name = name
        self.argument = argument
        self.notes: list[Note] = []
        #: How often each named rule fired.
        self.statistics: Counter[str] = Counter()
        self.removed: tuple[str, ...] = ()
        self.added: tuple[str, ...] = ()
        self.changed = False

    def did(self, node: Node | None, text: str, rule: str | None = None) -> None:
        """Note a change. A built-in pass must note each: it is not verified if it notes none."""
        self.notes.append(Note(_name_of(node), True, str(text)))
        self.changed = True
        if rule:
            self.statistics[str(rule)] += 1

    def refused(self, node: Node | None, why: str | Exception) -> None:
        self.notes.append(Note(_name_of(node), False, str(why)))

    @property
    def actions(self) -> list[Note]:
        return [note for note in self.notes if note.done]

    @property
    def refusals(self) -> list[Note]:
        return [note for note in self.notes if not note.done]

    def about(self, name: str) -> list[Note]:
        """The notes on the node of this name, and those that mention the name."""
        return [note for note in self.notes if note.node == name or f"`{name}`" in note.text]

    def __repr__(self) -> str:
        lines = [f"<Record {self.name}: {len(self.actions)} done, {len(self.refusals)} refused>"]
        lines += [f"  {note}" for note in self.notes[:_NOTES_IN_TEXT]]
        if len(self.notes) > _NOTES_IN_TEXT:
            lines.append(f"  and {len(self.notes) - _NOTES_IN_TEXT} more")
        return "\n".join(lines)


def _name_of(subject: object) -> str:
    if subject is None:
        return ""
    if not isinstance(subject, Node | Value):
        raise PassError(f"a note is about a node, or None for the whole graph, not {subject!r}")
    return subject.name
