"""Pure functions from objects to HTML, SVG and DOT."""

from nbpasses.render.dispatch import to_html
from nbpasses.render.dot import to_dot
from nbpasses.render.drawing.drawing import Drawing, draw
from nbpasses.render.plan import side_by_side
from nbpasses.render.reporting import report

__all__ = ["Drawing", "draw", "report", "side_by_side", "to_dot", "to_html"]
