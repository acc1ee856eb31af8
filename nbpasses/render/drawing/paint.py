"""Ways to colour a drawing."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nbpasses.ops import op_of
from nbpasses.render.drawing.items import Item
from nbpasses.render.drawing.scene import Box
from nbpasses.render.markup import counted
from nbpasses.render.svg import HEATS, HUES
from nbpasses.units import format_bytes, format_seconds


@dataclass(frozen=True)
class Paint:
    """For each box, a class of the stylesheet and a remark; and what the classes mean."""

    styles: Sequence[str]
    remarks: Sequence[str]
    legend: Sequence[tuple[str, str]]


Painter = Callable[[Sequence[Box]], Paint]

_FAMILIES = {
    "hue8": "block of ops",
    "hue0": "with weights",
    "hue1": "element-wise",
    "hue2": "other",
    "hue5": "view",
    "hue4": "control flow",
    "removed": "cannot run",
}


def _family(item: Item) -> str:
    if item.node is None:
        return ""
    op = op_of(item.node)
    if op is None or item.node.regions:
        return "hue4" if op else "removed"
    if op.elementwise or op.view:
        return "hue5" if op.view else "hue1"
    return "hue0" if any(value.weight for value in item.node.operands) else "hue2"


def by_op(boxes: Sequence[Box]) -> Paint:
    plain = {"block": "hue8", "stub": ""}
    styles = [plain[box.kind] if box.kind in plain else _family(box.items[0]) for box in boxes]
    legend = [(style, name) for style, name in _FAMILIES.items() if style in styles]
    return Paint(styles, [""] * len(boxes), legend)


def by_storage(items: Iterable[Item]) -> Painter:
    """Ops whose results share a variable share a colour."""
    values = dict.fromkeys(value for item in items for value in item.values)
    versions = Counter(value.storage for value in values)
    shared = [storage for storage, count in versions.items() if count > 1]
    hues = {storage: f"hue{index % HUES}" for index, storage in enumerate(shared)}

    def paint(boxes: Sequence[Box]) -> Paint:
        styles, remarks = [], []
        for box in boxes:
            held = [value for item in box.items if item.node for value in item.values]
            if box.kind == "op" and held:
                styles.append(hues.get(held[0].storage, "heat0"))
                remarks.append(f"@{held[0].storage}" if held[0].storage != held[0].name else "")
            else:
                styles.append("")
                remarks.append(counted(len({v.storage for v in held}), "variable") if held else "")
        return Paint(styles, remarks, [("hue0", "one colour, one variable"), ("heat0", "unshared")])

    return paint


def _by_amount(
    amount_of: Callable[[Box], float], written: Callable[[float], str], meaning: str
) -> Painter:
    def paint(boxes: Sequence[Box]) -> Paint:
        amounts = [amount_of(box) for box in boxes]
        most = max(amounts, default=0) or 1
        styles = [f"heat{math.ceil((HEATS - 1) * amount / most - 0.2)}" for amount in amounts]
        remarks = [written(amount) if amount else "" for amount in amounts]
        return Paint(styles, remarks, [("heat1", "little"), ("heat5", meaning)])

    return paint


def _largest_result(box: Box) -> float:
    sizes = (sum(v.nbytes for v in item.values if v.is_static) for item in box.items)
    return max(sizes, default=0)


def by_bytes(boxes: Sequence[Box]) -> Paint:
    """A box that holds a result of unknown size has no colour, and says so."""
    known = _by_amount(_largest_result, format_bytes, "largest result")(boxes)
    styles, remarks = list(known.styles), list(known.remarks)
    for index, box in enumerate(boxes):
        if not all(value.is_static for item in box.items for value in item.values):
            styles[index], remarks[index] = "", "size unknown"
    return Paint(styles, remarks, known.legend if any(styles) else [])


def by_time(seconds: Mapping[str, float]) -> Painter:
    """`seconds` is by the op's name."""

    def total(box: Box) -> float:
        return sum(seconds.get(item.name, 0) for item in box.items if item.node)

    return _by_amount(total, format_seconds, "most time")


def by_change(changes: Mapping[str, str]) -> Painter:
    """`changes` says of an item's key whether it was added, removed or changed."""
    signs = {"removed": "−", "added": "+", "changed": "~"}

    def paint(boxes: Sequence[Box]) -> Paint:
        styles, remarks = [], []
        for box in boxes:
            counts = Counter(changes[item.key] for item in box.items if item.key in changes)
            styles.append("changed" if len(counts) > 1 else next(iter(counts), "heat0"))
            tally = " ".join(f"{signs[kind]}{counts[kind]}" for kind in signs if counts[kind])
            remarks.append(tally if box.kind == "block" else "")
        return Paint(styles, remarks, [(kind, kind) for kind in signs])

    return paint
