"""Every pass that can be chosen, in order, each on or off."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from nbpasses.errors import PassError
from nbpasses.passes import DEFAULT_PIPELINE
from nbpasses.rewrite import PASSES, DfgPassManager, Pass, PassLike, make_pass
from nbpasses.rewrite.base import is_built_in
from nbpasses.rewrite.registry import class_of, lacking_options
from nbpasses.rewrite.source import chosen_options, globals_of, globals_read, variable_of


@dataclass(frozen=True, eq=False)
class Entry:
    """A row of the list. One that is off may still lack a required option."""

    #: The pass's own, with a number if that is taken, as a second lambda's is.
    name: str
    kind: type[Pass]
    #: Only those that were chosen, so that the others follow their defaults through an edit.
    options: Mapping[str, Any] = field(default_factory=dict)
    enabled: bool = False
    #: The user's own object, which may hold more than its options. It serves until they change.
    given: Pass | None = None
    #: Where an edited definition will turn up: in the registry, or else in this global variable.
    registered: bool = True
    variable: str | None = None
    #: The definition and the globals that it reads, as they were.
    seen: tuple[object, ...] = ()

    @classmethod
    def of(cls, name: str, kind: type[Pass], **settings: Any) -> Entry:
        if is_built_in(kind):
            return cls(name, kind, registered=PASSES.get(kind.name) is kind, **settings)
        registered, seen = PASSES.get(kind.name) is kind, tuple(globals_read(kind))
        return cls(
            name, kind, registered=registered, variable=variable_of(kind), seen=seen, **settings
        )

    @cached_property
    def pass_(self) -> Pass:
        return self.given or make_pass(self.kind, **self.options)

    def renewed(self) -> Entry:
        """Itself, unless the pass or a global that it reads has been defined again."""
        kind = self._latest_kind()
        now = () if is_built_in(kind) else globals_read(kind)
        if (
            kind is self.kind
            and len(now) == len(self.seen)
            and all(map(operator.is_, now, self.seen))
        ):
            return self
        known = {option.name for option in fields(kind)}
        options = {name: given for name, given in self.options.items() if name in known}
        given = self.given if kind is self.kind else None
        return Entry.of(self.name, kind, options=options, enabled=self.enabled, given=given)

    def _latest_kind(self) -> type[Pass]:
        if self.registered:
            return PASSES.get(self.kind.name, self.kind)
        try:
            kind = class_of(globals_of(self.kind.__module__).get(self.variable or ""))
        except PassError:  # The variable is gone, or now holds something else.
            return self.kind
        return kind if kind.name == self.kind.name else self.kind


@dataclass(frozen=True)
class Pipeline:
    """Each edit gives a new pipeline."""

    entries: tuple[Entry, ...]

    @classmethod
    def of(cls, passes: Iterable[PassLike] | None) -> Pipeline:
        entries: list[Entry] = []
        for each in DfgPassManager(passes):
            twins = sum(entry.kind.name == each.name for entry in entries)
            name = f"{each.name} {twins + 1}" if twins else each.name
            options = chosen_options(each)
            entries.append(Entry.of(name, type(each), options=options, enabled=True, given=each))
        return cls(tuple(entries)).up_to_date()

    def up_to_date(self) -> Pipeline:
        """With every registered pass: a user's come first, and the others in their places."""
        entries = [entry.renewed() for entry in self.entries]
        place = 0
        for name in dict.fromkeys([*DEFAULT_PIPELINE, *PASSES]):
            names = [entry.name for entry in entries]
            if name in names:
                place = names.index(name) + 1
            else:
                other = len(entries) if is_built_in(PASSES[name]) else 0
                entry = Entry.of(name, PASSES[name])
                entries.insert(place if name in DEFAULT_PIPELINE else other, entry)
                place += 1
        return Pipeline(tuple(entries))

    @property
    def enabled(self) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if entry.enabled)

    def __getitem__(self, name: str) -> Entry:
        for entry in self.entries:
            if entry.name == name:
                return entry
        names = ", ".join(entry.name for entry in self.entries)
        raise PassError(f"there is no pass `{name}`: the passes are {names}")

    def toggled(self, name: str, enabled: bool | None = None) -> Pipeline:
        entry = self[name]
        return self._with(replace(entry, enabled=not entry.enabled if enabled is None else enabled))

    def cleared(self) -> Pipeline:
        return Pipeline(tuple(replace(entry, enabled=False) for entry in self.entries))

    def defaults(self) -> Pipeline:
        """The default passes, order and options. A user's own passes stay listed, and go off."""
        default = Pipeline.of(None).entries
        users = [e for e in self.cleared().entries if not is_built_in(e.kind)]
        users = [entry for entry in users if entry.name not in DEFAULT_PIPELINE]
        names = {entry.name for entry in users}
        return Pipeline((*users, *(entry for entry in default if entry.name not in names)))

    def configured(self, name: str, /, **options: Any) -> Pipeline:
        entry = replace(self[name], options={**self[name].options, **options}, given=None)
        if not lacking_options(entry.kind, entry.options):  # They are given one at a time.
            make_pass(entry.kind, **entry.options)
        return self._with(entry)

    def moved(self, name: str, position: int) -> Pipeline:
        others = [entry for entry in self.entries if entry.name != name]
        others.insert(max(0, position), self[name])
        return Pipeline(tuple(others))

    def _with(self, entry: Entry) -> Pipeline:
        return Pipeline(tuple(entry if old.name == entry.name else old for old in self.entries))
