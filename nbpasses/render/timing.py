"""Displays of time: a profile, and memory against time."""

from collections.abc import Sequence

from markupsafe import Markup

from nbpasses.debug.profile import Profile
from nbpasses.render import markup
from nbpasses.render.axes import Scale, marks, rules
from nbpasses.render.drawing.drawing import Drawing
from nbpasses.render.markup import Name, counted, tag
from nbpasses.render.svg import Picture, label
from nbpasses.runtime.sizing import Frontier
from nbpasses.units import format_bytes, format_seconds

_SLOWEST = 20


def seconds_by_op(profile: Profile) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for row in profile.rows:
        seconds[row.name] = seconds.get(row.name, 0) + row.seconds
    return seconds


def profile_html(profile: Profile) -> Markup:
    ordered = sorted(profile.rows, key=lambda row: -row.seconds)
    slowest, rest = ordered[:_SLOWEST], ordered[_SLOWEST:]
    rows: list[Sequence[object]] = [
        (
            Name(row.name),
            markup.clip(row.label, 30),
            f"{row.seconds * 1e3:.3f}",
            markup.bar(row.seconds / (slowest[0].seconds or 1), 50),
            f"{row.gflops:.0f}" if row.flops else "",
            format_bytes(row.bytes),
        )
        for row in slowest
    ]
    if rest:
        milliseconds = f"{sum(row.seconds for row in rest) * 1e3:.3f}"
        rows.append((counted(len(rest), "other step"), "", milliseconds, "", "", ""))
    header = ["Slowest first", "Op", ">ms", "", ">GFLOP/s", ">Bytes"]
    table = markup.table(header, rows)
    drawing = Drawing(profile.plan.graph)
    drawing.colour_by(seconds_by_op(profile))
    facts = [format_seconds(profile.seconds), counted(len(profile.rows), "step")]
    return markup.card("Profile", facts, markup.columns(drawing.figure(), table))


def frontier_picture(frontier: Frontier, width: int = 520, height: int = 270) -> Picture:
    points = frontier.points
    times = [point.relative_time for point in points]
    margin = max(0.02, (max(times) - min(times)) / 10)
    x = Scale(0, max(1, *(point.arena_bytes for point in points)) * 1.08, 50, width - 20)
    y = Scale(min(times) - margin, max(times) + margin, height - 38, 26)
    places = [(x(point.arena_bytes), y(point.relative_time)) for point in points]
    # A budget between two points gets the smaller one, so the curve is a staircase.
    stairs = "".join(f"H{left:.1f}V{top:.1f}" for left, top in places)
    parts = [
        rules([(at, f"{at:.3g}×") for at in y.ticks(34)], x, y),
        marks(x.byte_ticks(80), x, y),
        label("estimated time, relative to the fastest plan", 8, 14, "small"),
        label("arena", (x.start + x.stop) / 2, height - 8, "small middle"),
        tag("path", d=f"M{places[0][0]:.1f} {places[0][1]:.1f}{stairs}H{x.stop}", class_="wire"),
        [tag("circle", cx=left, cy=top, r=3.5, class_="dot hue0") for left, top in places],
    ]
    left, top = places[frontier.default]
    parts.append(tag("circle", cx=left, cy=top, r=5.5, class_="dot hue7"))
    parts.append(label("default", min(left + 8, width - 50), top - 8, "halo"))
    return Picture(width, height, markup.join(parts), "Arena size against time")


def frontier_html(frontier: Frontier) -> Markup:
    rows = [
        (
            frontier.gaps.figure(p.arena_bytes),
            f"{p.relative_time:.2f}×",
            "default" * (i == frontier.default),
        )
        for i, p in enumerate(frontier.points)
    ]
    table = markup.scrolled(markup.table([">Arena", ">Time", ""], rows), 270)
    facts = [counted(len(rows), "plan"), f"{rows[0][0]} to {rows[-1][0]}"]
    body = markup.columns(frontier_picture(frontier).image(), table)
    return markup.card("Frontier", facts, body, gaps=frontier.gaps)
