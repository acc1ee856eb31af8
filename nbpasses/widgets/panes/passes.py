"""The pipeline: toggle, reorder and configure its passes."""

import ast
from dataclasses import MISSING, Field, fields
from typing import Any, Literal, get_args, get_origin

from nbpasses.errors import InputError
from nbpasses.passes import FAMILIES
from nbpasses.render.markup import counted
from nbpasses.render.passes import step_facts
from nbpasses.rewrite.base import is_built_in
from nbpasses.rewrite.registry import lacking_options
from nbpasses.rewrite.source import default_of
from nbpasses.widgets.outcome import Outcome
from nbpasses.widgets.panes.pane import Pane, View
from nbpasses.widgets.pipeline import Entry, Pipeline
from nbpasses.widgets.state import State

_FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names}


class PassesPane(Pane):
    """What a pass is worth takes a plan without it, so the script asks for those when idle."""

    script = "passes"

    def view(self, state: State, options: None) -> View:
        outcome = state.outcome
        rows = self.memo(_rows, state.pipeline, outcome, len(outcome.without))
        shown = {"shown": state.shown_pass, "measured": not outcome.unmeasured}
        return View(options, {"rows": rows, "code": outcome.code, **shown})

    def on_toggle(self, name: str, enabled: bool) -> None:
        entry = self.session.pipeline()[name]
        if enabled and lacking_options(entry.kind, entry.options):
            self.session.show_pass(name)  # The toggle will fail, beside the field that mends it.
        self.session.toggle(name, enabled)

    def on_preset(self, defaults: bool) -> None:
        pipeline = self.session.pipeline()
        self.session.change(pipeline=pipeline.defaults() if defaults else pipeline.cleared())

    def on_move(self, name: str, position: int) -> None:
        self.session.move(name, position)

    def on_show(self, name: str) -> None:
        self.session.show_pass(name)

    def on_option(self, name: str, option: str, text: str) -> None:
        entry = self.session.pipeline()[name]
        old = next(_value(entry, each) for each in fields(entry.kind) if each.name == option)
        self.session.configure(name, **{option: _typed(option, text, old)})

    def on_measure(self) -> None:
        self.session.state.outcome.measure_next()
        self.adjust()

    def facts(self) -> str:
        return f"{counted(len(self.session.state.outcome.entries), 'pass', 'passes')} on"


def _rows(pipeline: Pipeline, outcome: Outcome, measured: int) -> list[dict[str, Any]]:
    return [_row(entry, outcome) for entry in pipeline.entries]


def _row(entry: Entry, outcome: Outcome) -> dict[str, Any]:
    step, is_users = outcome.steps.get(entry.name), not is_built_in(entry.kind)
    changes, worth = _worth(entry.name, outcome)
    tip = [entry.name, entry.kind.description, ", ".join(step_facts(step)) if step else "", worth]
    # A default pass that is off stays in sight, to be turned on again.
    idle = not step.changed if step else entry.name not in _FAMILY_OF
    return {
        "name": entry.name,
        "family": "Yours" if is_users else _FAMILY_OF.get(entry.name, "Others"),
        "tip": "\n".join(filter(None, tip)),
        "enabled": entry.enabled,
        "own": is_users,
        "idle": idle and not is_users,
        **changes,
        "options": [_option(option, entry) for option in fields(entry.kind) if option.init],
    }


def _worth(name: str, outcome: Outcome) -> tuple[dict[str, str], str]:
    """What would change if the pass were unticked, as figures and as a sentence."""
    plan, without = outcome.plan, outcome.without.get(name)
    if plan is None or without is None:
        return {"footprint": "…" * (name in outcome.unmeasured), "arena": "", "time": ""}, ""
    sizes = without.total_bytes, without.weights_bytes, without.arena_bytes
    result = "the footprint is {}: weights {}, arena {}".format(*map(plan.gaps.figure, sizes))
    return without.changes_from(plan), f"Without it, {without.obstacle or result}"


def _value(entry: Entry, option: Field[Any]) -> Any:
    value = entry.options.get(option.name, default_of(option))
    return tuple(value) if isinstance(value, list) else value


def _option(option: Field[Any], entry: Entry) -> dict[str, Any]:
    value = _value(entry, option)
    choices = get_args(option.type) if get_origin(option.type) is Literal else ()
    choices = (True, False) if isinstance(value, bool) else choices
    text = "" if value is MISSING else repr(value)
    return {"name": option.name, "text": text, "choices": list(map(repr, choices))}


def _typed(option: str, text: str, old: Any) -> Any:
    """A Python literal; where names are wanted, they need no quotes."""
    try:
        return ast.literal_eval(text.strip())
    except (SyntaxError, TypeError, ValueError):
        if isinstance(old, str) or (old is MISSING and text):
            return text
        if old is None or isinstance(old, tuple):
            return tuple(text.replace(",", " ").split()) or (old and ())
        example = "a Python literal" if old is MISSING else f"a value such as {old!r}"
        raise InputError(f"`{option}` takes {example}, not {text!r}") from None
