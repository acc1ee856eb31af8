"""Why the arena is no smaller: what is live at its peak, and what stands in the way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from nbpasses.analysis.gaps import Gaps
from nbpasses.display import Displayed
from nbpasses.plan.flow import STREAM, Flow
from nbpasses.plan.poolmap import OTHER_LANES, MapBuffer, MapStep, PoolMap
from nbpasses.units import format_bytes

if TYPE_CHECKING:
    from nbpasses.plan.plan import Plan


class PeakRow(NamedTuple):
    """A buffer's part in the peak; or, with no buffer, a sum of others or their overlap."""

    bytes: int
    buffer: MapBuffer | None
    reason: str


@dataclass(frozen=True, repr=False)
class Peak(Displayed):
    """The buffers that are live at the fullest step, largest first, each with its reason."""

    step: MapStep | None
    bytes: int
    entries: list[tuple[MapBuffer, str]]
    blocker: str
    gaps: Gaps

    def rows(self, limit: int) -> list[PeakRow]:
        """Rows that add up to `bytes`: the `limit` largest buffers, the rest, and the overlap."""
        rows = [PeakRow(buffer.size, buffer, reason) for buffer, reason in self.entries]
        overlap = sum(row.bytes for row in rows) - self.bytes
        if len(rows) > limit + 1:
            rest = rows[limit:]
            total = sum(row.bytes for row in rest)
            rows[limit:] = [PeakRow(total, None, f"{len(rest):,} smaller buffers")]
        if overlap:
            rows.append(PeakRow(-overlap, None, "overlap, where one is written over another"))
        return rows

    def __repr__(self) -> str:
        if self.step is None:
            return self.gaps.noted(self.blocker)
        total = self.gaps.figure(self.bytes)
        lines = [f"Peak: {total} at `{self.step.name}` ({self.step.label})"]
        for nbytes, buffer, reason in self.rows(8):
            name = f"`{buffer.name}`: " if buffer else ""
            lines.append(f"  {format_bytes(nbytes):>11}  {name}{reason}")
        return self.gaps.noted("\n".join([*lines, self.blocker]))


def explain_peak(plan: Plan) -> Peak:
    flat = plan.map
    if not flat.buffers:
        return Peak(None, 0, [], "Nothing is kept in the arena.", plan.gaps)
    live = [buffer for buffer in flat.buffers if buffer.first <= flat.peak <= buffer.last]
    live.sort(key=lambda buffer: -buffer.size)
    entries = [(buffer, _reason(flat, buffer)) for buffer in live]
    step, blocker = flat.steps[flat.peak], _blocker(plan, live[0])
    return Peak(step, flat.live[flat.peak], entries, blocker, plan.gaps)


def _users(flat: PoolMap, buffer: MapBuffer) -> list[MapStep]:
    steps = flat.steps[buffer.first : buffer.last + 1]
    return [step for step in steps if buffer.index in step.reads + step.writes] or steps


def _reason(flat: PoolMap, buffer: MapBuffer) -> str:
    users = _users(flat, buffer)
    first, last = users[0], users[-1]
    if buffer.name == OTHER_LANES:
        return "as much again for each further slice that runs at once"
    if buffer.kind == "scratch":
        return f"the working space of `{first.name}`"
    if buffer.kind == "ring":
        rows = f"{buffer.rows} of {buffer.full_rows} rows"
        if first.name == last.name:
            return f"{rows}, in the layout that `{first.name}` needs"
        return f"{rows}, passing from `{first.name}` to `{last.name}`"
    held = "one slice of the batch" if flat.holds_slice(buffer) else "whole"
    old = None if buffer.takes_over is None else flat.buffers[buffer.takes_over]
    if old is not None and flat.peak <= old.last:
        shared = format_bytes(buffer.shared)
        return f"{held}; {shared} of it is written over `{old.name}`, as that is used up"
    if first is last:
        return f"written by `{first.name}`"
    if first.name == last.name:  # An op's steps, such as a copy and its kernel, share its name.
        return f"{held}, for `{first.name}` alone"
    return f"{held}, from when `{first.name}` writes it until `{last.name}` has read it"


def _blocker(plan: Plan, largest: MapBuffer) -> str:
    """Name the op that keeps the largest buffer at the peak from being smaller."""
    flat, name = plan.map, f"`{largest.name}`"
    if largest.name == OTHER_LANES:
        return "Each thread runs slices of its own, which is faster; a `budget` can prevent that."
    if largest.kind == "scratch":
        return f"{name} is the least that its kernel works in."
    if largest.kind == "ring":
        reader = _users(flat, largest)[-1].name
        return f"{name} is already a ring: it holds one band, and what `{reader}` looks back on."
    users, plans = _users(flat, largest), [plan]
    stays = f"{name} {'is not streamed' if flat.holds_slice(largest) else 'stays whole'}"
    for part in plans:
        plans.extend(child for children in part.nested.values() for child in children)
        for step, passage in zip(part.steps, Flow(list(part.steps)).passages, strict=True):
            if not users[0].index <= flat.index_of[step] <= users[-1].index:
                continue
            stops = f"{stays} because `{step.node.name}` ({step.label})"
            if step.accumulates and flat.index_of[step] < users[-1].index:
                return f"{stops} must see every row before what follows can start."
            if step.rows < 2:
                return f"{stops} cannot run in bands of rows."
            if not step.node.hints.get(STREAM):
                return f"{stops} is not marked by `stream_pass`."
            if (
                passage.barrier >= 0
                and flat.index_of[part.steps[passage.barrier]] >= users[0].index
            ):
                return f"{stops} needs all of `{part.steps[passage.barrier].output.name}` at once."
    return (
        f"{stays} because streaming it on to `{users[-1].name}` would cost more time, "
        "or more memory in rings, than it saves."
    )
