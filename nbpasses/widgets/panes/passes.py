"""The pipeline: toggle, reorder and configure its passes."""

import ast
from dataclasses import Field, fields
from typing import Any, Literal, get_args, get_origin

from nbpasses.errors import InputError
from nbpasses.passes import DEFAULT_PIPELINE
from nbpasses.render.markup import counted
from nbpasses.render.passes import bytes_change, ops_change, step_facts
from nbpasses.units import format_bytes
from nbpasses.widgets.panes.pane import Pane
from nbpasses.widgets.pipeline import Entry


class PassesPane(Pane):
    """Each pass's effect on the arena takes a plan, so the script asks for them when idle."""

    script = "passes"

    def refresh(self) -> None:
        outcome = self.session.outcome
        changes = outcome.arena_changes()
        self.state = {
            "rows": [self._row(entry, changes) for entry in self.session.pipeline().entries],
            "shown": self.session.shown_pass,
            "code": self.session.code,
            "measured": outcome.measured,
        }

    def _row(self, entry: Entry, changes: dict[str, tuple[int, int]]) -> dict[str, Any]:
        each, outcome = entry.pass_, self.session.outcome
        step = next((step for step in outcome.result if step.name == each.name), None)
        tip, change = f"{each.name}\n{each.description}", ""
        if each.name in changes:
            before, after = changes[each.name]
            change = bytes_change(after - before)
            tip += f"\nArena if the passes stopped here: {format_bytes(after)}"
        elif step and step.changed and not outcome.measured:
            change = "…"
        return {
            "name": each.name,
            "tip": f"{tip}\n{', '.join(step_facts(step))}" if step else tip,
            "enabled": entry.enabled,
            "own": not each.built_in,
            "idle": not (step and step.changed),
            "ops": ops_change(step).split(" ")[0] if step else "",
            "bytes": change,
            "options": [_option(option, each.options[option.name]) for option in fields(each)],
        }

    def on_toggle(self, name: str, enabled: bool) -> None:
        self.session.toggle(name, enabled)

    def on_preset(self, defaults: bool) -> None:
        self.session.use(self.session.pipeline().only(DEFAULT_PIPELINE if defaults else ()))

    def on_move(self, name: str, position: int) -> None:
        self.session.move(name, position)

    def on_show(self, name: str) -> None:
        self.session.show_pass(name)

    def on_option(self, name: str, option: str, text: str) -> None:
        pipeline = self.session.pipeline()
        old = pipeline.entries[pipeline.index(name)].pass_.options[option]
        self.session.configure(name, **{option: _typed(option, text, old)})

    def on_look(self) -> None:
        """Another cell may have registered a pass."""
        self.refresh()

    def on_measure(self) -> None:
        self.session.outcome.measure_next()
        self.refresh()

    def facts(self) -> str:
        return f"{counted(len(self.session.passes), 'pass', 'passes')} on"


def _option(option: Field[Any], value: Any) -> dict[str, Any]:
    choices = get_args(option.type) if get_origin(option.type) is Literal else ()
    choices = (True, False) if isinstance(value, bool) else choices
    return {"name": option.name, "text": repr(value), "choices": list(map(repr, choices))}


def _typed(option: str, text: str, old: Any) -> Any:
    """A Python literal; where names are wanted, they need no quotes."""
    try:
        return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError):
        if isinstance(old, str):
            return text
        if old is None or isinstance(old, tuple):
            return tuple(text.replace(",", " ").split()) or (old and ())
        raise InputError(f"`{option}` takes a value such as {old!r}, not {text!r}") from None
