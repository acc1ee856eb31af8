"""What is visible of an outline when some of its blocks are open."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from nbpasses.render.drawing.items import Item
from nbpasses.render.drawing.outline import Block, Outline
from nbpasses.render.markup import clip, counted, shape_text
from nbpasses.render.svg import text_width

#: Graphviz spends its time on long edges. One over this many ranks is drawn as a labelled stub,
#: and so is a shorter one from a source that has many.
LONG_EDGE, FANNED_EDGE, FAN = 40, 4, 4


@dataclass(frozen=True, eq=False)
class Box:
    """`kind` is op, port, block or stub; `frame` is the key of the open block around it.

    The second line is `lead`, then the shape or, if there is one, a painter's remark.
    """

    key: str
    kind: str
    title: str
    frame: str
    items: Sequence[Item] = ()
    lead: str = ""
    shape: str = ""
    remark: str = ""

    @property
    def detail(self) -> str:
        return self.lead + (self.remark or self.shape)

    @property
    def size(self) -> tuple[float, float]:
        # A short remark does not narrow the box, so that new colours seldom move anything.
        detail = max(text_width(self.lead + last, 10.5) for last in (self.shape, self.remark))
        if self.kind == "stub":
            return text_width(self.title, 10.5) + 8, 14
        if self.kind == "port":
            return text_width(self.title, 13) + detail + 30, 22
        return max(text_width(self.title, 13), detail, 70) + 18, 34


@dataclass
class Scene:
    boxes: list[Box] = field(default_factory=list)
    #: Each open block, with the key of the one around it. Parents come first.
    frames: list[tuple[Block, str]] = field(default_factory=list)
    #: Styles, by the indices of the two boxes.
    edges: dict[tuple[int, int], str] = field(default_factory=dict)


def scene_of(outline: Outline, opened: Set[str]) -> Scene:
    scene = Scene()
    pending = [(child, "") for child in reversed(outline.root.children)]
    while pending:
        child, frame = pending.pop()
        if isinstance(child, Item):
            scene.boxes.append(_item_box(child, frame))
        elif child.key in opened:
            scene.frames.append((child, frame))
            pending += [(inner, child.key) for inner in reversed(child.children)]
        else:
            scene.boxes.append(_block_box(child, frame))
    box_of = {item.key: index for index, box in enumerate(scene.boxes) for item in box.items}
    for key, head in box_of.items():
        for source, style in outline.items[key].sources.items():
            tail = box_of.get(source, head)
            if tail != head:
                # Between collapsed blocks, an edge that was replaced by another has not changed.
                scene.edges[tail, head] = style * (scene.edges.get((tail, head), style) == style)
    _cut_long_edges(scene)
    return scene


def _result_shape(item: Item) -> str:
    return clip(shape_text(item.values[0].shape), 30) if item.values else ""


def _local_name(item: Item) -> str:
    """Without the scope, which the frames around it show."""
    return item.name.rpartition("/")[2] if item.scope and item.name.startswith("/") else item.name


def _item_box(item: Item, frame: str) -> Box:
    name, shape = clip(_local_name(item), 26), _result_shape(item)
    if item.node is None:
        return Box(item.key, "port", name, frame, [item], "", shape)
    return Box(item.key, "op", clip(item.node.label, 34), frame, [item], f"{name} · ", shape)


def _block_box(block: Block, frame: str) -> Box:
    count = sum(item.node is not None for item in block.items)
    ops = counted(count, "op") if count else counted(len(block.items), "tensor")
    title, shape = f"+ {clip(block.title, 30)}", _result_shape(block.items[-1])
    return Box(block.key, "block", title, frame, block.items, f"{ops} · ", shape)


def _cut_long_edges(scene: Scene) -> None:
    ranks = [0] * len(scene.boxes)
    for tail, head in sorted(scene.edges):
        if tail < head:
            ranks[head] = max(ranks[head], ranks[tail] + 1)
    spans = {(tail, head): ranks[head] - ranks[tail] for tail, head in scene.edges}
    fans = Counter(tail for (tail, _), span in spans.items() if span > FANNED_EDGE)
    readers = Counter(tail for tail, _ in spans)
    for (tail, head), span in spans.items():
        if readers[tail] > 1 and span > (FANNED_EDGE if fans[tail] > FAN else LONG_EDGE):
            source = scene.boxes[tail]
            name = source.items[0].name if source.kind == "op" else source.title.removeprefix("+ ")
            stub = Box(source.key, "stub", f"from {clip(name, 22)}", scene.boxes[head].frame)
            scene.edges[len(scene.boxes), head] = scene.edges.pop((tail, head))
            scene.boxes.append(stub)
            readers[tail] -= 1
