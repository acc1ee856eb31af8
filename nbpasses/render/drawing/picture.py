"""A laid-out scene as SVG."""

import math
from collections.abc import Sequence
from dataclasses import replace

from markupsafe import Markup

from nbpasses.render.drawing.layout import Point, Rectangle, frame_title, layout_of
from nbpasses.render.drawing.paint import Paint
from nbpasses.render.drawing.scene import Box, Scene
from nbpasses.render.markup import clip, join, tag
from nbpasses.render.svg import Picture, label, rectangle

_ARROW = 6


def picture_of(scene: Scene, paint: Paint, description: str) -> Picture:
    """Raises LayoutError."""
    remarks = (clip(remark, 24) for remark in paint.remarks)
    boxes = [replace(box, remark=remark) for box, remark in zip(scene.boxes, remarks, strict=True)]
    layout = layout_of(replace(scene, boxes=boxes))
    frames, titles = [], []
    for (block, _), place in zip(scene.frames, layout.frames, strict=True):
        key = key_attribute(block.key)
        frames.append(tag("g", rectangle(*place, rx=7), class_="frame", data_key=key))
        title = label(frame_title(block.title), place[0] + 7, place[1] + 14, "small halo")
        titles.append(tag("g", title, class_="frame-title", data_key=key))
    edges = [_edge(points, scene.edges[ends]) for ends, points in layout.edges.items()]
    drawn = list(map(_box, boxes, layout.boxes, paint.styles))
    return Picture(layout.width, layout.height, join([frames, edges, titles, drawn]), description)


def key_attribute(key: str) -> str:
    """A key as an attribute holds it: XML has no way to write control characters."""
    return key.encode("unicode_escape").decode()


def key_from(attribute: str) -> str:
    return attribute.encode().decode("unicode_escape")


def _box(box: Box, place: Rectangle, style: str) -> Markup:
    left, top, width, height = place
    middle = left + width / 2
    if box.kind == "stub":
        parts = [label(box.title, middle, top + 10, "small middle")]
    elif box.kind == "port":
        words = [tag("tspan", box.title, class_="strong"), tag("tspan", box.detail, class_="small")]
        text = tag("text", words[0], " ", words[1], x=middle, y=top + 15, class_="middle")
        parts = [rectangle(*place, rx=11), text]
    else:
        stacked = [rectangle(left + 3, top + 3, width, height, rx=5)] if box.kind == "block" else []
        parts = [
            *stacked,
            rectangle(*place, rx=5),
            label(box.title, middle, top + 15, "strong middle"),
            label(box.detail, middle, top + 28, "small middle"),
        ]
    return tag(
        "g", parts, class_=f"box {box.kind} {style}".strip(), data_key=key_attribute(box.key)
    )


def _edge(points: Sequence[Point], style: str) -> Markup:
    start, *rest = (f"{x:.0f} {y:.0f}" for x, y in points)
    dashed = " dashed" if style in ("back", "removed") else ""
    wire = tag("path", d=f"M{start}C{' '.join(rest)}", class_=f"wire {style}{dashed}".strip())
    x, y = points[-1]
    from_x, from_y = next((point for point in reversed(points) if point != (x, y)), (x, y - 1))
    angle = math.atan2(from_y - y, from_x - x)
    barbs = (
        f"L{x + _ARROW * math.cos(angle + turn):.1f} {y + _ARROW * math.sin(angle + turn):.1f}"
        for turn in (-0.5, 0.5)
    )
    tip = tag("path", d=f"M{x:.1f} {y:.1f}{''.join(barbs)}Z", class_=f"tip {style}".strip())
    return wire + tip
