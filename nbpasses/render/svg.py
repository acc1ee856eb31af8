"""The frame of every drawing, and its stylesheet."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from markupsafe import Markup

from nbpasses.render.markup import clip, join, tag

#: The number of `hue` classes in the stylesheet, and of `heat` classes.
HUES, HEATS = 10, 6


@cache
def stylesheet() -> str:
    return files("nbpasses.render").joinpath("drawing.css").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Picture:
    """`body` is SVG whose classes are those of the stylesheet."""

    width: int
    height: int
    body: Markup
    description: str

    def inline(self) -> Markup:
        """For a page that has the stylesheet."""
        return self._svg()

    def standalone(self) -> Markup:
        """A whole SVG file, with a background of its own so that it reads on any page."""
        style = tag("style", ":root{color-scheme:light dark}", stylesheet())
        return self._svg(style, tag("rect", class_="paper", width="100%", height="100%", rx=6))

    def image(self) -> Markup:
        """An `<img>`, which an untrusted notebook keeps where it would drop an `<svg>`."""
        source = (
            "data:image/svg+xml;base64," + base64.b64encode(self.standalone().encode()).decode()
        )
        return tag("img", src=source, alt=self.description, style="max-width:100%;margin:0")

    def _svg(self, *first: Markup) -> Markup:
        return tag(
            "svg",
            *first,
            self.body,
            xmlns="http://www.w3.org/2000/svg",
            class_="nbp-art",
            width=self.width,
            height=self.height,
            viewBox=f"0 0 {self.width} {self.height}",
            role="img",
            aria_label=self.description,
        )


def label(text: str, x: float, y: float, style: str | None = None) -> Markup:
    return tag("text", clip(text), x=float(x), y=float(y), class_=style)


def rectangle(x: float, y: float, width: float, height: float, **attributes: object) -> Markup:
    place = {"x": float(x), "y": float(y), "width": float(width), "height": float(height)}
    return tag("rect", **place, **attributes)


def line(x1: float, y1: float, x2: float, y2: float, style: str) -> Markup:
    return tag("path", d=f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}", class_=style)


def text_width(text: str, size: float) -> float:
    """Wide enough for common sans-serif fonts, with no font at hand to measure."""
    narrow = sum(character in "fijlrt.,:;/·1 " for character in text)
    wide = sum(character > "\u2e7f" or character in "mwMW+×…" for character in text)
    return size * (0.63 * len(text) - 0.22 * narrow + 0.32 * wide)


def legend(entries: Sequence[tuple[str, str]], width: float) -> Picture:
    """Swatches with their meanings, wrapped to `width`. A style that starts `curve` is a line."""
    parts, x, y, widest = [], 10.0, 4, 0.0
    for style, meaning in entries:
        room = text_width(meaning, 10.5) + 28
        if x > 10 and x + room > width:
            x, y = 10.0, y + 16
        if style.startswith("curve"):
            parts.append(line(x - 2, y + 5, x + 12, y + 5, style))
        else:
            parts.append(rectangle(x, y, 10, 10, rx=2, class_=f"key {style}"))
        parts.append(label(meaning, x + 15, y + 9, "small"))
        x += room
        widest = max(widest, x)
    return Picture(round(widest), y + 18 if entries else 0, join(parts), "Legend")


def with_legend(picture: Picture, entries: Sequence[tuple[str, str]]) -> Picture:
    key = legend(entries, max(picture.width, 260))
    width = max(picture.width, key.width)
    drawing = tag("g", picture.body, transform=f"translate({(width - picture.width) // 2} 0)")
    below = tag("g", key.body, transform=f"translate(0 {picture.height})")
    return Picture(width, picture.height + key.height, drawing + below, picture.description)
