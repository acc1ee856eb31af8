"""What all panes share: their scripts, their messages, progress and errors."""

import re
from functools import cache
from importlib.resources import files
from typing import Any, ClassVar

import anywidget
import traitlets

from nbpasses.errors import Error
from nbpasses.ir import Graph
from nbpasses.render.svg import stylesheet
from nbpasses.widgets.session import Session

_IMPORT = re.compile(r'^import .* from "\./(\w+)\.js";\n', re.MULTILINE)
#: Scripts send these by themselves, so they must not clear an error that the user is reading.
_UNASKED = ("look", "measure", "resize")


@cache
def _read(path: str) -> str:
    return files("nbpasses.widgets").joinpath(path).read_text(encoding="utf-8")


def bundle(script: str) -> str:
    """A script and those that it imports as one module, since anywidget takes only one."""
    names = [script]
    for name in names:
        names += [found for found in _IMPORT.findall(_read(f"js/{name}.js")) if found not in names]
    return "\n".join(_IMPORT.sub("", _read(f"js/{name}.js")) for name in reversed(names))


class Pane(anywidget.AnyWidget):  # type: ignore[misc]
    """A view of a session, or of a new one for a graph.

    The script draws `state` and `art`, and sends actions: `{"action": "x"}` calls `on_x`.
    """

    script: ClassVar[str]

    state = traitlets.Dict().tag(sync=True)
    #: SVG, which is sent apart since it is large and changes seldom.
    art = traitlets.Unicode().tag(sync=True)
    #: The work in hand, and the error of the last action.
    progress = traitlets.Unicode().tag(sync=True)
    error = traitlets.Unicode().tag(sync=True)

    def __init__(self, source: Session | Graph, **settings: Any) -> None:
        self.session = source if isinstance(source, Session) else Session(source, **settings)
        self._esm, self._css = bundle(self.script), stylesheet() + _read("style.css")
        super().__init__()
        self.start()
        self.refresh()
        self.session.listeners.append(self.refresh)
        self.on_msg(lambda _, message, buffers: self.act(**message))

    def start(self) -> None:
        """Set the pane's own settings."""

    def refresh(self) -> None:
        """Bring `state` and `art` up to date with the session."""
        raise NotImplementedError

    def act(self, action: str, **arguments: Any) -> None:
        """Do what the script asks. A failure is shown in the pane, which stays usable."""
        quiet, failure = self.session.say, ""
        if action not in _UNASKED:
            self.error = ""
        self.session.say = lambda words: setattr(self, "progress", words)
        try:
            getattr(self, f"on_{action}")(**arguments)
        except Error as error:
            failure = str(error)
        except KeyboardInterrupt:
            failure = "Interrupted."
        except Exception as error:  # From a user's op, say. A notebook would hide it in its log.
            failure = f"{type(error).__name__}: {error}"
        finally:
            self.session.say, self.progress = quiet, ""
            self.error = failure or self.error
            self.send({"succeeded": not failure})

    def on_select(self, name: str) -> None:
        self.session.select(name)

    def close(self) -> None:
        if hasattr(self, "session") and self.refresh in self.session.listeners:
            self.session.listeners.remove(self.refresh)
        super().close()

    def facts(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.facts()}>"
