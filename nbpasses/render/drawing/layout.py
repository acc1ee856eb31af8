"""Positions from Graphviz. It is given sizes only, so no name or font can change a layout."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import graphviz

from nbpasses.errors import Error
from nbpasses.render.drawing.scene import Scene
from nbpasses.render.markup import clip
from nbpasses.render.svg import text_width

SECONDS = 10
MARGIN = 12
_POINTS = 72  # to the inch

# In a process of its own, Graphviz can be stopped, and cannot crash the kernel or write to it.
_PROGRAM = (
    "import sys, pygraphviz;"
    "sys.stdout.buffer.write(pygraphviz.AGraph(string=input()).draw(format='json0', prog='dot'))"
)

Point = tuple[float, float]
#: Left, top, width and height.
Rectangle = tuple[float, float, float, float]


class LayoutError(Error):
    """Graphviz cannot be loaded, or took too long."""


@dataclass(frozen=True)
class Layout:
    width: int
    height: int
    boxes: list[Rectangle]
    frames: list[Rectangle]
    #: From the tail to the head: the control points of cubic curves.
    edges: dict[tuple[int, int], list[Point]]


def frame_title(title: str) -> str:
    return f"− {clip(title, 24)}"


def layout_of(scene: Scene) -> Layout:
    placed = _run_dot(_dot_source(scene))
    _, _, width, height = map(float, placed["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return x + MARGIN, height - y + MARGIN

    objects = {entry["name"]: entry for entry in placed.get("objects", ())}
    boxes, frames, edges = [], [], {}
    for index, box in enumerate(scene.boxes):
        (x, y), (wide, high) = point(objects[str(index)]["pos"]), box.size
        boxes.append((x - wide / 2, y - high / 2, wide, high))
    for index in range(len(scene.frames)):
        left, bottom, right, top = map(float, objects[f"cluster{index}"]["bb"].split(","))
        frames.append((left + MARGIN, height - top + MARGIN, right - left, top - bottom))
    for edge in placed.get("edges", ()):
        tail, head = map(int, edge["id"].split())
        points = [point(text) for text in edge.get("pos", "").split()]
        if len(points) >= 4:
            edges[tail, head] = points[::-1] if scene.edges[tail, head] == "back" else points
    return Layout(round(width) + 2 * MARGIN, round(height) + 2 * MARGIN, boxes, frames, edges)


def _dot_source(scene: Scene) -> str:
    dot = graphviz.Digraph(
        graph_attr={"ranksep": "0.22", "nodesep": "0.22", "nslimit": "8", "newrank": "true"},
        node_attr={"shape": "box", "fixedsize": "true", "label": ""},
        edge_attr={"dir": "none"},
    )
    clusters = {"": dot}
    for index, (block, _) in enumerate(scene.frames):
        # An empty table keeps room for the title.
        wide = round(text_width(frame_title(block.title), 10.5))
        room = f'<<table border="0" fixedsize="true" width="{wide}" height="8"><tr><td></td></tr>'
        attributes = {"label": f"{room}</table>>", "labeljust": "l", "margin": "8"}
        clusters[block.key] = graphviz.Digraph(f"cluster{index}", graph_attr=attributes)
    for index, box in enumerate(scene.boxes):
        width, height = (f"{side / _POINTS:.2f}" for side in box.size)
        clusters[box.frame].node(str(index), width=width, height=height)
    for block, parent in reversed(scene.frames):
        clusters[parent].subgraph(clusters[block.key])
    for (tail, head), style in scene.edges.items():
        ends = (head, tail) if style == "back" else (tail, head)
        dot.edge(*map(str, ends), id=f"{tail} {head}", weight="4" if head == tail + 1 else "1")
    return str(dot.source).replace("\n", " ")


@lru_cache(maxsize=64)
def _run_dot(source: str) -> Any:
    command = [sys.executable, "-P", "-c", _PROGRAM]
    try:
        done = subprocess.run(
            command, input=source.encode(), capture_output=True, timeout=SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise LayoutError(f"Graphviz took over {SECONDS} s: draw fewer open blocks") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise LayoutError(f"Graphviz could not run ({cause}): check that `import pygraphviz` works")
    return json.loads(done.stdout)
