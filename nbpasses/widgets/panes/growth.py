"""The footprint against an open dimension. It takes many plans, so it is drawn only when asked."""

from dataclasses import dataclass

from markupsafe import Markup

from nbpasses.render import markup
from nbpasses.render.growth import conditions, growth_picture, readings_table
from nbpasses.render.markup import clip, counted, prose, tag
from nbpasses.runtime.growth import LIMIT, Growth, GrowthSearch
from nbpasses.runtime.size_range import SizeRange, likely_axes
from nbpasses.widgets.panes.pane import Pane, View
from nbpasses.widgets.pipeline import Entry
from nbpasses.widgets.state import State

_MENU_LIMIT = 30


@dataclass(frozen=True)
class _Options:
    found: Growth | None = None
    #: The passes that it was found with, and the search while that goes on.
    entries: tuple[Entry, ...] = ()
    search: GrowthSearch | None = None


class GrowthPane(Pane):
    """The script asks for one plan at a time, so that other actions can come between."""

    script = "growth"
    options: _Options = _Options()

    def view(self, state: State, options: _Options) -> View:
        outcome = state.outcome
        if options.entries != outcome.entries:
            options = _Options()
        axes = self.memo(likely_axes, outcome.graph)[:_MENU_LIMIT]
        is_working = options.search is not None
        shown = {
            "axes": [(axis, clip(" × ".join(axis), 50)) for axis in axes],
            "working": is_working,
        }
        return View(options, shown, self.memo(_chart, options.found, is_working))

    def on_start(self, along: list[str], budget: str) -> None:
        outcome = self.session.outcome
        self.session.say("Finding the sizes that it takes")
        span = SizeRange(outcome.graph, along, None, LIMIT)
        search = GrowthSearch(span, budget.strip() or None, outcome.passes, outcome.threads)
        self.adjust(found=None, entries=outcome.entries, search=search)

    def on_advance(self) -> None:
        if (search := self.options.search) is None:
            return
        self.session.say("Planning another size")
        try:
            goes_on = search.advance()
        except BaseException:
            self.on_clear()
            raise
        self.adjust(found=search.found, search=search if goes_on else None)

    def on_clear(self) -> None:
        self.adjust(found=None, search=None)

    def facts(self) -> str:
        found, search = self.options.found, self.options.search
        return found.answer if found and not search else "no chart yet"


def _chart(found: Growth | None, is_working: bool) -> Markup:
    if found is None:
        return Markup()
    so_far = f"{counted(len(found.readings), 'size')} planned so far…"
    head = tag("div", so_far if is_working else tag("b", prose(found.answer)), class_="nbp-answer")
    body = markup.columns(growth_picture(found).inline(), readings_table(found))
    return markup.join([head, markup.cautions(found.gaps), body, conditions(found)])
