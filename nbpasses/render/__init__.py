"""Pure functions from objects to HTML, SVG and DOT."""

from nbpasses.render.dispatch import to_html
from nbpasses.render.dot import to_dot
from nbpasses.render.drawing.drawing import Drawing, draw

__all__ = ["Drawing", "draw", "to_dot", "to_html"]
