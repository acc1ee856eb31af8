"""The footprint against an open dimension, as stacked areas."""

from collections.abc import Sequence

from markupsafe import Markup

from nbpasses.render import markup
from nbpasses.render.axes import Scale, marks, rules
from nbpasses.render.footprint import COLOURS
from nbpasses.render.markup import clip, prose, tag
from nbpasses.render.svg import Picture, label, line, rectangle, text_width
from nbpasses.runtime.growth import Growth, Reading
from nbpasses.units import format_bytes


def growth_html(growth: Growth) -> Markup:
    body = markup.columns(growth_picture(growth).image(), readings_table(growth))
    facts = [tag("b", prose(growth.answer))]
    return markup.card("Growth", facts, body, conditions(growth), gaps=growth.gaps)


def conditions(growth: Growth) -> Markup:
    fixed = ", ".join(f"`{label}` is {size:,}" for label, size in list(growth.fixed.items())[:6])
    plan = "default" if growth.total_budget is None else "smallest"
    text = f"Each dot is the {plan} plan that serves all sizes up to it"
    text += f", where {fixed}" * bool(fixed)
    return markup.note(prose(f"{text}. The caller's inputs come on top."))


def _charted(growth: Growth) -> Sequence[Reading]:
    """A guess that overshot by far would squeeze the rest into a corner."""
    largest = growth.largest if growth.total_budget else None
    near = [each for each in growth.readings if largest and each.sizes[0] <= 1.5 * largest.sizes[0]]
    return near if len(near) > 2 else growth.readings


def _parts(readings: Sequence[Reading]) -> list[str]:
    return [part for part in COLOURS if any(each.parts[part] for each in readings)]


def readings_table(growth: Growth) -> Markup:
    """Parts that hardly change are left to the chart."""
    readings = _charted(growth)
    spread = readings[-1].total_bytes - readings[0].total_bytes
    parts = [p for p in COLOURS if 20 * abs(readings[-1].parts[p] - readings[0].parts[p]) > spread]
    rows = []
    for each in readings:
        sizes = (*(each.parts[part] for part in parts), each.total_bytes)
        verdict = "" if growth.total_budget is None else "fits" if growth.fits(each) else "over"
        cells: list[object] = [each.label, *map(format_bytes, sizes), verdict]
        rows.append(
            [tag("b", cell) for cell in cells] if verdict and each is growth.largest else cells
        )
    header = [">Size", *(f">{part.split()[0].capitalize()}" for part in parts), ">Footprint", ""]
    return markup.scrolled(markup.table(header, rows), 270)


def growth_picture(growth: Growth, width: int = 520, height: int = 270) -> Picture:
    readings, budget = _charted(growth), growth.total_budget
    highest = max(each.total_bytes for each in readings)
    # A budget far above the curve would flatten it, and is then only in the text.
    is_drawn = budget is not None and budget <= 3 * highest
    top = max(highest, budget if budget and is_drawn else 0, 1)
    x = Scale(0, readings[-1].sizes[0], 62, width - 22)
    y = Scale(0, 1.08 * top, height - 38, 26)
    title = clip(growth.along[0], 40)
    if others := growth.along[1:]:
        title += f", with {clip(', '.join(others), 30)} in proportion"
    parts: list[object] = [
        rules(y.byte_ticks(34), x, y),
        marks([(at, f"{at:,.0f}") for at in x.ticks(60, least=1)], x, y),
        label(title, (x.start + x.stop) / 2, height - 8, "small middle"),
        _areas(readings, x, y),
        [
            tag("circle", cx=x(each.sizes[0]), cy=y(each.total_bytes), r=2.5, class_="dot")
            for each in readings
        ],
        _key(_parts(readings), x.start),
    ]
    if budget and is_drawn:
        parts.append(line(x.start, y(budget), x.stop, y(budget), "curve bound"))
        parts.append(label(format_bytes(budget), x.start + 4, y(budget) - 4, "small halo"))
    if budget and (largest := growth.largest):
        left, level = x(largest.sizes[0]), y(largest.total_bytes)
        parts.append(line(left, y.start, left, level, "curve"))
        parts.append(tag("circle", cx=left, cy=level, r=4.5, class_="peak"))
        parts.append(label(largest.label, left - 7, level - 6, "strong halo end"))
    return Picture(width, height, markup.join(parts), f"The footprint against {title}")


def _areas(readings: Sequence[Reading], x: Scale, y: Scale) -> list[Markup]:
    """What grows least lies lowest, so that the slope of the rest can be read."""
    areas, floor = [], [0] * len(readings)
    first, last = readings[0].parts, readings[-1].parts
    for part in sorted(_parts(readings), key=lambda part: last[part] - first[part]):
        roof = [below + each.parts[part] for below, each in zip(floor, readings, strict=True)]
        edge = [*zip(readings, roof, strict=True), *zip(readings[::-1], floor[::-1], strict=True)]
        points = " ".join(f"{x(each.sizes[0]):.1f},{y(nbytes):.1f}" for each, nbytes in edge)
        areas.append(tag("polygon", points=points, fill=COLOURS[part], fill_opacity="0.75"))
        floor = roof
    return areas


def _key(parts: Sequence[str], left: float) -> list[Markup]:
    entries = []
    for part in parts:
        entries.append(rectangle(left, 6, 9, 9, rx=2, fill=COLOURS[part]))
        entries.append(label(part, left + 13, 14, "small"))
        left += text_width(part, 10.5) + 24
    return entries
