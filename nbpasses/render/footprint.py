"""Displays of a footprint: its parts, and the layers that hold its weights."""

from markupsafe import Markup

from nbpasses.plan.footprint import Footprint
from nbpasses.render import markup
from nbpasses.render.markup import Name, tag
from nbpasses.units import format_bytes

# One for each of `Footprint.parts`. Only the arena has a colour of the map, which lies beside it.
COLOURS = {
    "weights": "#b98a5a",
    "arena": "#5b8def",
    "state": "#e0709b",
    "outputs": "#3fb6c6",
    "code and tables": "#9aa3b0",
}


def footprint_html(footprint: Footprint) -> Markup:
    facts = [tag("b", footprint.gaps.figure(footprint.total_bytes))]
    states = markup.note(markup.prose("Each further `new_state()` adds a state of its own."))
    body = parts_bar(footprint), states if footprint.state_bytes else None, layers_table(footprint)
    return markup.card("Footprint", facts, *body, gaps=footprint.gaps)


def parts_bar(footprint: Footprint) -> Markup:
    """One bar for the total, with a legend that has the figures."""
    segments, legend = [], []
    for part, nbytes in footprint.parts.items():
        if nbytes:
            fill = f"display:inline-block;background-color:{COLOURS[part]}"
            width = f"width:{int(1e4 * nbytes / footprint.total_bytes) / 100}%"
            segments.append(tag("span", style=f"{fill};{width};height:10px"))
            swatch = tag("span", style=f"{fill};width:8px;height:8px;margin-right:4px")
            style = "display:inline-block;margin-right:14px;white-space:nowrap"
            legend.append(tag("span", swatch, f"{part} {format_bytes(nbytes)}", style=style))
    bar = tag("div", segments, style="max-width:840px;margin-top:4px;white-space:nowrap")
    return markup.join([bar, tag("div", legend), *_remarks(footprint)])


def _remarks(footprint: Footprint) -> list[Markup]:
    return [markup.note(remark) for remark in footprint.remarks]


def layers_table(footprint: Footprint, limit: int = 10) -> Markup:
    layers = footprint.layers
    rows = [
        (
            Name(layer.name, 44),
            layer.label,
            layer.kernel,
            format_bytes(layer.bytes),
            markup.bar(layer.bytes / max(1, layers[0].bytes)),
        )
        for layer in layers[:limit]
    ]
    header = ["Layer", "Op", "Kernel", ">Weights, as packed", ""]
    return markup.table(header, rows, total=len(layers), limit=limit) if rows else Markup()


def folded_layers(footprint: Footprint) -> Markup | None:
    summary = f"The weights: {footprint.gaps.figure(footprint.weights_bytes)}"
    return markup.folded(summary, layers_table(footprint)) if footprint.layers else None
