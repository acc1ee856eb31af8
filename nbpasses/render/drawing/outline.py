"""The tree of blocks that a drawing can collapse: from scopes, or else from structure."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from nbpasses.render.drawing.items import Item

T = TypeVar("T")

#: A block with more children than this is divided.
CROWD = 24
#: Blocks are gathered into stages of about this many.
STAGE = 12
#: A shortcut over this many weighted ops or fewer keeps them in one block. Each is tried in turn.
SHORTCUTS = (10, 3, 0)


@dataclass(eq=False)
class Block:
    title: str
    children: list[Block | Item] = field(default_factory=list)
    key: str = ""
    #: Every item under it.
    items: list[Item] = field(default_factory=list)


class Outline:
    def __init__(self, items: Sequence[Item]) -> None:
        self.items = {item.key: item for item in items}
        self.root = _by_scope(items)
        for block in reversed(list(_walk(self.root))):
            _simplify(block)
        for block in _walk(self.root):
            if len(block.children) > CROWD and len(items) > 2 * CROWD:
                _divide(block)
        self.blocks: dict[str, Block] = {}
        self._parents: dict[str, Block] = {}
        for block in _walk(self.root):
            self._name_children(block)

    def _name_children(self, block: Block) -> None:
        numbers: Counter[str] = Counter()
        for child in block.children:
            if isinstance(child, Block):
                if child.title in ("#block", "#stage", "#inputs", "#outputs"):
                    numbers[child.title] += 1
                    child.title = f"{child.title[1:]} {numbers[child.title]}"
                child.key = f"{block.key or 'block:'}/{child.title}"
                while child.key in self.blocks:
                    child.key += "'"
                self.blocks[child.key] = child
            self._parents[child.key] = block

    def around(self, key: str) -> list[str]:
        """The keys of the blocks that hold an item or a block, outermost first."""
        keys = []
        while key := self._parents.get(key, self.root).key:
            keys.append(key)
        return keys[::-1]

    def opened_for(self, boxes: int) -> set[str]:
        """Which blocks to open, a level at a time, to draw no more than `boxes`."""
        if len(self.items) <= 2 * CROWD:
            return set(self.blocks)
        opened: set[str] = set()
        level, count = _blocks_in(self.root), len(self.root.children)
        while level:
            count += sum(len(block.children) - 1 for block in level)
            if count > boxes:
                break
            opened.update(block.key for block in level)
            level = [child for block in level for child in _blocks_in(block)]
        return opened


def _blocks_in(block: Block) -> list[Block]:
    return [child for child in block.children if isinstance(child, Block)]


def _walk(root: Block) -> Iterator[Block]:
    """Parents first. A block's children are read after it has been given out."""
    pending = [root]
    for block in pending:
        yield block
        pending += _blocks_in(block)


def _items_in(child: Block | Item) -> list[Item]:
    return child.items if isinstance(child, Block) else [child]


def _by_scope(items: Sequence[Item]) -> Block:
    root = Block("")
    blocks: dict[tuple[str, ...], Block] = {}
    for item in items:
        block, scope = root, item.scope[:8]
        for depth, title in enumerate(scope, 1):
            if scope[:depth] not in blocks:
                blocks[scope[:depth]] = Block(title)
                block.children.append(blocks[scope[:depth]])
            block = blocks[scope[:depth]]
            block.items.append(item)
        block.children.append(item)
    return root


def _simplify(block: Block) -> None:
    """Exporters give a scope to each module, though it may hold one op or one other module."""
    children: list[Block | Item] = []
    for child in block.children:
        if isinstance(child, Item):
            children.append(child)
        elif len(child.items) == 1 and not child.items[0].in_region:
            children += child.items
        else:
            if len(child.children) == 1 and isinstance(only := child.children[0], Block):
                child.title, child.children = f"{child.title}/{only.title}", only.children
            children.append(child)
    block.children = children


def _gathered(title: str, children: Sequence[Block | Item]) -> Block | Item:
    if len(children) == 1:
        return children[0]
    return Block(title, list(children), items=[i for child in children for i in _items_in(child)])


def _is_op(child: Block | Item) -> bool:
    return isinstance(child, Item) and child.node is not None


def _is_port(child: Block | Item) -> bool:
    return isinstance(child, Item) and child.node is None


def _divide(block: Block) -> None:
    children: list[Block | Item] = []
    for loose, run in itertools.groupby(block.children, _is_op):
        if loose:
            ops = [child for child in run if isinstance(child, Item)]
            children += [_gathered("#block", part) for part in _motifs(ops)]
        else:
            children += run
    block.children = []
    for ports, run in itertools.groupby(children, _is_port):
        members = list(run)
        title = f"#{members[0].key.partition(':')[0]}s" if ports else "#stage"
        while len(members) > (CROWD if ports else STAGE + 2):
            members = [_gathered(title, stage) for stage in _stages(members)]
        block.children += members


def _motifs(ops: Sequence[Item]) -> list[Sequence[Item]]:
    """Cut before each op with a weight matrix that no shortcut passes over."""
    if len(ops) <= CROWD:
        return [ops] if len(ops) > 3 else [[op] for op in ops]
    weighted = [
        op.node is not None
        and any(v.weight and len(v.shape or ()) > 1 for v in op.node.inputs[1:2])
        for op in ops
    ]
    passed = [0, *itertools.accumulate(weighted)]
    position = {op.key: index for index, op in enumerate(ops)}
    spans = set()
    for index, op in enumerate(ops):
        for source in op.sources:
            if source in position and ops[position[source]].sources:
                spans.add((position[source] + 1, index))
    for reach in SHORTCUTS:
        change = [0] * (len(ops) + 2)
        for first, last in spans:
            if first <= last and passed[last] - passed[first] <= reach:
                change[first + 1] += 1
                change[last + 1] -= 1
        crossing = list(itertools.accumulate(change))
        cuts = [index for index in range(1, len(ops)) if weighted[index] and not crossing[index]]
        parts = [ops[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(ops)])]
        if max(map(len, parts)) <= 0.7 * len(ops):  # Peeling off slivers would nest deeply.
            return parts
    return _evenly(ops)


def _stages(members: Sequence[Block | Item]) -> list[Sequence[Block | Item]]:
    """Runs of one resolution, if there are few enough of them to be worth it."""

    def resolution(member: Block | Item) -> object:
        values = _items_in(member)[-1].values
        return (values[0].shape or ())[2:] if values else None

    runs = [list(run) for _, run in itertools.groupby(members, resolution)]
    if len(runs) > len(members) / 2:
        runs = [list(members)]
    return [part for run in runs for part in _evenly(run)]


def _evenly(members: Sequence[T]) -> list[Sequence[T]]:
    size = math.ceil(len(members) / math.ceil(len(members) / STAGE))
    return [members[start : start + size] for start in range(0, len(members), size)]
