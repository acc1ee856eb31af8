"""Every pass that can be chosen, in order, each on or off."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any

from nbpasses.errors import PassError
from nbpasses.passes import DEFAULT_PIPELINE
from nbpasses.rewrite import PASSES, DfgPassManager, Pass, PassLike, make_pass


@dataclass(frozen=True)
class Entry:
    pass_: Pass
    enabled: bool
    #: It is the pass that was registered under its name, so a new registration replaces it.
    registered: bool

    @classmethod
    def of(cls, each: Pass, enabled: bool) -> Entry:
        return cls(each, enabled, PASSES.get(each.name) is type(each))

    def renewed(self) -> Entry:
        kind = PASSES.get(self.pass_.name)
        if not self.registered or kind is None or kind is type(self.pass_):
            return self
        known = {option.name for option in fields(kind)}
        old_defaults = {option.name: option.default for option in fields(self.pass_)}
        options = self.pass_.options.items()
        kept = {key: given for key, given in options if key in known and given != old_defaults[key]}
        return replace(self, pass_=make_pass(kind, **kept))


@dataclass(frozen=True)
class Pipeline:
    """Each edit gives a new pipeline."""

    entries: tuple[Entry, ...]

    @classmethod
    def of(cls, passes: Iterable[PassLike] | None) -> Pipeline:
        return cls(tuple(Entry.of(each, True) for each in DfgPassManager(passes))).up_to_date()

    def up_to_date(self) -> Pipeline:
        """With every registered pass: a user's come first, and the others in their places."""
        entries = [entry.renewed() for entry in self.entries]
        place = 0
        for name in dict.fromkeys([*DEFAULT_PIPELINE, *PASSES]):
            names = [entry.pass_.name for entry in entries]
            if name in names:
                place = names.index(name) + 1
            elif not any(map(_is_required, fields(PASSES[name]))):
                each = make_pass(name)
                other = len(entries) if each.built_in else 0
                entries.insert(place if name in DEFAULT_PIPELINE else other, Entry.of(each, False))
                place += 1
        return Pipeline(tuple(entries))

    @property
    def manager(self) -> DfgPassManager:
        return DfgPassManager([entry.pass_ for entry in self.entries if entry.enabled])

    def index(self, name: str) -> int:
        names = [entry.pass_.name for entry in self.entries]
        if name not in names:
            raise PassError(f"there is no pass `{name}`: the passes are {', '.join(names)}")
        return names.index(name)

    def toggled(self, name: str, enabled: bool | None = None) -> Pipeline:
        entry = self.entries[self.index(name)]
        return self._with(replace(entry, enabled=not entry.enabled if enabled is None else enabled))

    def only(self, names: Iterable[str]) -> Pipeline:
        chosen = set(names)
        return Pipeline(tuple(replace(e, enabled=e.pass_.name in chosen) for e in self.entries))

    def configured(self, name: str, **options: Any) -> Pipeline:
        entry = self.entries[self.index(name)]
        return self._with(replace(entry, pass_=make_pass(entry.pass_, **options)))

    def moved(self, name: str, position: int) -> Pipeline:
        entries = list(self.entries)
        entries.insert(max(0, position), entries.pop(self.index(name)))
        return Pipeline(tuple(entries))

    def _with(self, entry: Entry) -> Pipeline:
        entries = list(self.entries)
        entries[self.index(entry.pass_.name)] = entry
        return Pipeline(tuple(entries))


def _is_required(option: Any) -> bool:
    return option.default is MISSING and option.default_factory is MISSING
