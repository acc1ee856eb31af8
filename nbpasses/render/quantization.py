"""The display of a quantised graph: what its error buys, and each layer's format."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from markupsafe import Markup

from nbpasses.quantization.result import LayerReport, Point, Quantized
from nbpasses.render import markup
from nbpasses.render.axes import Scale, marks, rules
from nbpasses.render.drawing.drawing import Drawing
from nbpasses.render.drawing.paint import Paint, Painter
from nbpasses.render.drawing.scene import Box
from nbpasses.render.markup import Name, counted, tag
from nbpasses.render.svg import Picture, label, line, with_legend
from nbpasses.units import format_bytes

# By the start of a format's name, from wide to narrow.
_HUES = {
    "float32": "hue7",
    "float16": "hue2",
    "bfloat16": "hue4",
    "int16": "hue6",
    "int8 × int16": "hue3",
    "int8": "hue0",
    "int6": "hue5",
    "int4": "hue1",
}
_WIDTH, _HEIGHT = 390, 230
_LEGEND = [("hue1", "chosen"), ("hue0", "measured"), ("hue7", "original")]


def quantized_html(result: Quantized) -> Markup:
    drawing = Drawing(result.graph)
    drawing.painter = by_format(result.layers)
    facts = [markup.prose(fact) for fact in result.facts]
    body = markup.columns(drawing.figure(), _layer_tables(result)) if result.layers else None
    return markup.card(f"Quantised {result.graph.name}", facts, _charts(result), body)


def _family(format: str) -> str:
    return next(name for name in _HUES if format.removeprefix("u").startswith(name))


def by_format(layers: Sequence[LayerReport]) -> Painter:
    """A box has the colour of most of its weights, and says its largest sensitivity."""
    by_name = {name: layer for layer in layers for name in (layer.name, *layer.sharers)}

    def paint(boxes: Sequence[Box]) -> Paint:
        styles, remarks = [], []
        for box in boxes:
            items = box.items if box.kind in ("op", "block") else ()
            held = [by_name[item.name] for item in items if item.node and item.name in by_name]
            sizes: Counter[str] = Counter()
            for layer in held:
                sizes[_family(layer.format)] += layer.original_bytes
            family = max(sizes, key=sizes.__getitem__, default="")
            worst = max((layer.sensitivity or 0 for layer in held), default=0)
            parts = [family + "…" * (len(sizes) > 1), f"{worst:.2g}" if worst else ""]
            styles.append(_HUES.get(family, "heat0"))
            remarks.append(" · ".join(filter(None, parts)))
        return Paint(styles, remarks, [(hue, name) for name, hue in _HUES.items() if hue in styles])

    return paint


def _charts(result: Quantized) -> Markup | None:
    if not result.trials:
        return None
    pictures = (
        _chart(result, "estimated time, relative to the original", lambda p: p.relative_time),
        _chart(result, "footprint", lambda point: point.footprint_bytes, in_bytes=True),
    )
    legend = _LEGEND + [("curve", "estimated")] * bool(result.estimates)
    samples = (
        f"Fitted to {counted(result.fitted_samples, 'sample')}. The errors were measured on "
        f"{counted(result.held_out_samples, 'other')}, and keep a margin for their spread."
    )
    charts = markup.columns(*(with_legend(picture, legend).image() for picture in pictures))
    return charts + markup.note(samples)


def _chart(
    result: Quantized, title: str, height_of: Callable[[Point], float], in_bytes: bool = False
) -> Picture:
    assert result.original is not None and result.chosen and result.tolerance is not None
    trials = [point for point in result.trials if math.isfinite(point.error)]
    widest = max(1.5 * result.tolerance, *(point.error for point in (result.original, *trials)))
    x = Scale(0, 1.08 * widest or 1, 58, _WIDTH - 18)
    y = Scale(0, 1.08 * max(map(height_of, (result.original, *trials))), _HEIGHT - 38, 26)
    ticks = y.byte_ticks(34) if in_bytes else [(at, f"{at:.3g}×") for at in y.ticks(34)]

    def dot(point: Point, radius: float, hue: str) -> Markup:
        return tag(
            "circle", cx=x(point.error), cy=y(height_of(point)), r=radius, class_=f"dot {hue}"
        )

    curve = [result.original, *(point for point in result.estimates if point.error <= x.high)]
    path = "L".join(f"{x(point.error):.1f} {y(height_of(point)):.1f}" for point in curve)
    limit = x(result.tolerance)
    parts = [
        rules(ticks, x, y),
        marks([(at, f"{at:.3g}") for at in x.ticks(56)], x, y),
        label(title, 8, 14, "small"),
        label("error", (x.start + x.stop) / 2, _HEIGHT - 8, "small middle"),
        line(limit, y.start, limit, y.stop, "wire"),
        label("tolerance", limit + 5, y.stop + 9, "small halo"),
        tag("path", d=f"M{path}", class_="curve"),
        [dot(point, 3.5, "hue0") for point in trials],
        dot(result.original, 3.5, "hue7"),
        dot(result.chosen, 5.5, "hue1"),
    ]
    return Picture(_WIDTH, _HEIGHT, markup.join(parts), f"The {title} against the error")


def _layer_tables(result: Quantized) -> Markup:
    sizes: Counter[str] = Counter()
    for layer in result.layers:
        sizes[layer.format] += layer.nbytes
    counts = result.format_counts()
    rows = [(name, counts[name], format_bytes(nbytes)) for name, nbytes in sizes.most_common()]
    # First come the layers that hold back the result: those that error kept wide, by sensitivity.
    held_back = [layer for layer in result.layers if layer.reason]
    held_back.sort(key=lambda layer: (-(layer.sensitivity or 0), -layer.nbytes))
    # A name such as `MatMul_129` says nothing without its scope.
    paths = {node.name: node.scoped_name for block in result.graph.walk() for node in block.nodes}
    return markup.join(
        [
            markup.table(["Format", ">Layers", ">Weights"], rows),
            _layer_table(held_back, paths, 8) if held_back else None,
            markup.folded("All layers", markup.scrolled(_layer_table(result.layers, paths, 300))),
        ]
    )


def _layer_table(layers: Sequence[LayerReport], paths: Mapping[str, str], limit: int) -> Markup:
    most = max(layer.sensitivity or 0 for layer in layers)
    rows = []
    for layer in layers[:limit]:
        share = layer.sensitivity
        bar = [f"{share:.2g} ", markup.bar(share / most, 36)] if share else ""
        uses = f", used {len(layer.sharers) + 1} times" * bool(layer.sharers)
        remark = f"{layer.op}, {format_bytes(layer.nbytes)}{uses}"
        name = Name(paths.get(layer.name, layer.name), 34, remark)
        rows.append((name, layer.format, *[bar] * bool(most), markup.wrapping(layer.reason)))
    header = ["Layer", "Format", *[">Sensitivity"] * bool(most), "Why no narrower"]
    return markup.table(header, rows, total=len(layers), limit=limit)
