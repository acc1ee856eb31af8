"""A picture of a widget's last state, which the notebook saves, and shows once the kernel is gone.

A saved widget is only the id of a model that died with its kernel. So a widget is displayed as two
outputs: itself, and this picture, which follows every change and is hidden while the widget lives.
"""

from collections.abc import Callable
from typing import Any

from IPython.display import publish_display_data
from markupsafe import Markup

from nbpasses.render import markup
from nbpasses.render.markup import tag
from nbpasses.render.page import settings_table
from nbpasses.render.plan import plan_body, plan_facts
from nbpasses.widgets.execution import verdict_html
from nbpasses.widgets.session import Session
from nbpasses.widgets.state import State

_publish: Callable[..., None] = publish_display_data
_WIDGET = "application/vnd.jupyter.widget-view+json"
# A trusted notebook would say "model not found" above the picture; an untrusted one drops both that
# and this style. The picture waits a moment, so that it does not flash up before a live widget.
_STYLE = Markup("""
.jp-OutputArea-child:has(+ * .nbp-still) > .jp-OutputArea-output:not(:has(.nbp-pane)) {
  display: none;
}
.nbp-still { animation: nbp-wait 1s steps(1); }
@keyframes nbp-wait { from { visibility: hidden; } }
""")


class Still:
    """`name` is its class in the page, by which a live pane hides it."""

    def __init__(self, session: Session, model_id: str, title: str) -> None:
        self._session, self._model_id, self._title = session, model_id, title
        self.name = f"nbp-still-{model_id}"
        self._shown: object = None

    def display(self) -> None:
        state, widget = self._session.state, {"version_major": 2, "version_minor": 0}
        # Any text beside the widget would be saved as it was when the cell ran.
        _publish({_WIDGET: widget | {"model_id": self._model_id}, "text/plain": ""})
        _publish(self._bundle(state), transient={"display_id": self.name})
        self._shown = _subject(state)
        if self._watch not in self._session.watchers:
            self._session.watchers.append(self._watch)

    def close(self) -> None:
        if self._watch in self._session.watchers:
            self._session.watchers.remove(self._watch)

    def _watch(self, state: State) -> Callable[[], None]:
        bundle = self._bundle(state) if _subject(state) != self._shown else None

        def show() -> None:
            self._shown = _subject(state)
            if bundle:
                _publish(bundle, transient={"display_id": self.name}, update=True)

        return show

    def _bundle(self, state: State) -> dict[str, Any]:
        title = f"{self._title} {state.outcome.graph.name}"
        html = tag(
            "div", tag("style", _STYLE), still_html(title, state), class_=f"nbp-still {self.name}"
        )
        text = state.outcome.gaps.noted(f"<{title}: {state.outcome.facts}>")
        # The browser then draws the images only if the picture is ever shown.
        lazy = str(html).replace("<img ", '<img loading="lazy" ')
        return {"text/html": lazy, "text/plain": text}


def _subject(state: State) -> object:
    return state.outcome, state.verdict, state.stale


def still_html(title: str, state: State) -> Markup:
    outcome, plan = state.outcome, state.outcome.plan
    parts: list[object] = [
        markup.note("This is how it was left. Run the cell again for the live explorer."),
        markup.note(markup.prose(state.staleness)) if state.stale else None,
        settings_table(outcome.findings),
        tag("div", verdict_html(state.verdict)) if state.verdict else None,
    ]
    if plan:
        parts += plan_body(plan, plan.footprint, outcome.peak)
    else:
        parts.append(tag("div", "No plan: ", markup.prose(outcome.obstacle)))
    code = tag("pre", outcome.code, style="font-size:12px;white-space:pre")
    parts.append(markup.folded("These settings as code", markup.scrolled(code, 360)))
    facts = plan_facts(plan, plan.footprint) if plan else []
    return markup.card(title, facts, parts, gaps=outcome.gaps)
