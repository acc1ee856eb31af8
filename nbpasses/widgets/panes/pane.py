"""What all panes share: their scripts, their messages, progress and errors."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib.resources import files
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

import anywidget
import traitlets
from IPython.core.getipython import get_ipython

from nbpasses.ir import Graph
from nbpasses.render.svg import stylesheet
from nbpasses.widgets.printing import caught_output
from nbpasses.widgets.session import Session, describe
from nbpasses.widgets.state import State
from nbpasses.widgets.still import Still

T = TypeVar("T")
_IMPORT = re.compile(r'^import .* from "\./(\w+)\.js";\n', re.MULTILINE)
#: Scripts send these by themselves, so they must not clear a notice that the user is reading.
_UNASKED = ("measure", "resize")
_PRINTED_LIMIT = 4000


@cache
def _read(path: str) -> str:
    return files("nbpasses.widgets").joinpath(path).read_text(encoding="utf-8")


def bundle(script: str) -> str:
    """A script and those that it imports as one module, since anywidget takes only one."""
    names = [script]
    for name in names:
        names += [found for found in _IMPORT.findall(_read(f"js/{name}.js")) if found not in names]
    return "\n".join(_IMPORT.sub("", _read(f"js/{name}.js")) for name in reversed(names))


class View(NamedTuple):
    """What a pane shows. `options` are its own settings, as they stand with this view."""

    options: Any
    state: dict[str, Any]
    art: str = ""


class Pane(anywidget.AnyWidget):  # type: ignore[misc]
    """A view of a session, or of a new one for a graph.

    The script draws `state` and `art`, and sends actions: `{"action": "x"}` calls `on_x`.
    """

    script: ClassVar[str]
    #: The pane's own settings: a frozen dataclass, which only `adjust` and `view` replace.
    options: Any = None

    state = traitlets.Dict().tag(sync=True)
    #: SVG, which is sent apart since it is large and changes seldom.
    art = traitlets.Unicode().tag(sync=True)
    #: The work in hand, and the error and the printed output of the last action.
    progress = traitlets.Unicode().tag(sync=True)
    error = traitlets.Unicode().tag(sync=True)
    printed = traitlets.Unicode().tag(sync=True)
    #: The saved pictures that the pane hides while it is on the page.
    stills = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(self, source: Session | Graph, **settings: Any) -> None:
        self.session = source if isinstance(source, Session) else Session(source, **settings)
        self._esm, self._css = bundle(self.script), stylesheet() + _read("style.css")
        self._memos: dict[Callable[..., Any], tuple[tuple[Any, ...], Any]] = {}
        # The page keeps one stylesheet for each id, and matches every element against them all.
        super().__init__(_anywidget_id="nbpasses")
        self._still = Still(self.session, self.model_id, type(self).__name__)
        self.adjust()
        self.session.watchers.append(self._watch)
        self._shell = get_ipython()
        if self._shell:
            self._shell.events.register("post_run_cell", self._after_cell)
        self.on_msg(lambda _, message, buffers: self.act(**message))

    def view(self, state: State, options: Any) -> View:
        """It changes nothing, since another pane may yet fail and the state be dropped."""
        raise NotImplementedError

    def memo(self, work: Callable[..., T], *arguments: Any) -> T:
        """`work(*arguments)`, which is not done again while the arguments stay equal."""
        if work not in self._memos or self._memos[work][0] != arguments:
            self._memos[work] = arguments, work(*arguments)
        return cast(T, self._memos[work][1])

    def adjust(self, **changes: Any) -> None:
        """Change the pane's own settings."""
        options = replace(self.options, **changes) if changes else self.options
        self._show(self.view(self.session.state, options), self.error)

    def _watch(self, state: State) -> Callable[[], None]:
        return partial(self._show, self.view(state, self.options), "")

    def _show(self, view: View, error: str) -> None:
        with self.hold_sync():
            self.options, self.state, self.art, self.error = *view, error

    def _after_cell(self, result: object) -> None:
        self.session.catch_up()

    def act(self, action: str, ticket: str = "", **arguments: Any) -> None:
        """Do what the script asks. A failure is shown in the pane, which stays usable."""
        with self.session.lock, caught_output() as printed:
            failure = self._attempt(partial(getattr(self, f"on_{action}"), **arguments))
        with self.hold_sync():
            self.progress = ""
            if action not in _UNASKED:
                self.printed = printed.getvalue()[-_PRINTED_LIMIT:].rstrip()
            if failure or action not in _UNASKED:
                self.error = failure
        self.send({"ticket": ticket, "succeeded": not failure})

    def _attempt(self, work: Callable[[], None]) -> str:
        """Gives the reason if it fails, which a notebook would hide in its log."""
        quiet, self.session.say = self.session.say, lambda words: setattr(self, "progress", words)
        try:
            work()
        except BaseException as error:  # Also `SystemExit` from a user's op: it ends the kernel.
            return describe(error)
        finally:
            self.session.say = quiet
        return ""

    def on_dismiss(self) -> None:
        """Any action clears the notices of the last one."""

    def close(self) -> None:
        if hasattr(self, "session") and self._watch in self.session.watchers:
            self.session.watchers.remove(self._watch)
            self._still.close()
            if self._shell:
                self._shell.events.unregister("post_run_cell", self._after_cell)
        super().close()

    def _ipython_display_(self) -> None:
        self.stills = list(dict.fromkeys([*self.stills, self._still.name]))
        self._still.display()

    def facts(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.facts()}>"
