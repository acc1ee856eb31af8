"""Read the operand of a softmax as `query @ key.T * scale`, plus masks."""

from dataclasses import dataclass, field, replace

import numpy as np

from nbpasses.ir import Node, Shape, Value
from nbpasses.ops import OPS
from nbpasses.ops.linalg import ABSORBING
from nbpasses.passes.recognize.polynomials import linear_step, number_beside, plain_producer
from nbpasses.tuning.passes import MAX_CHAIN_OPS


@dataclass(frozen=True)
class Mask:
    """`value * factor` is added to scores of `shape`.

    With a `fill`, `value` is a condition: where it is not `keeps`, the score becomes `fill`.
    """

    value: Value
    factor: float
    shape: Shape | None
    fill: float | None = None
    keeps: bool = True

    def scaled(self, factor: float) -> "Mask":
        if self.fill is None:
            return replace(self, factor=self.factor * factor)
        with np.errstate(over="ignore"):
            return replace(self, fill=float(np.float32(self.fill) * np.float32(factor)))


@dataclass
class Scores:
    product: Node
    scale: float = 1.0
    masks: list[Mask] = field(default_factory=list)
    #: A very low number, to which masked scores are raised.
    floor: float | None = None
    #: What marks in the last mask stand for, if it selects as that of `attention` does.
    fill: float | None = None
    #: Every node from the product on.
    nodes: list[Node] = field(default_factory=list)


def read_scores(value: Value, steps: int = MAX_CHAIN_OPS) -> Scores | None:
    """None if `value` is something else. The search goes back at most `steps` nodes."""
    node = value.producer
    if node is None or node.epilogue or not steps:
        return None
    if node.op == "matmul":
        return Scores(node, nodes=[node])
    found = None
    if step := linear_step(value):
        source, factor, shift = step
        if factor > 0 and not shift and (found := read_scores(source, steps - 1)):
            found.scale *= factor
            found.masks = [mask.scaled(factor) for mask in found.masks]
    elif is_regrouping(node):
        found = read_scores(node.inputs[0], steps - 1)
    elif plain_producer(value, "add"):
        for source, mask in (node.inputs, node.inputs[::-1]):
            if _may_hold(source, mask) and (found := read_scores(source, steps - 1)):
                found.masks.append(Mask(mask, 1.0, source.shape))
                break
    elif plain_producer(value, "where"):
        if marked := _read_marks(node, steps):
            return marked
        found = _read_choice(node, steps)
    elif plain_producer(value, "maximum"):
        return _read_floor(node, steps)
    if found and (found.floor, found.fill) != (None, None) and not is_regrouping(node):
        return None
    if found:
        found.nodes.append(node)
    return found


def _read_floor(node: Node, steps: int) -> Scores | None:
    source, least = node.inputs
    floor = number_beside(least, source)
    found = read_scores(source, steps - 1) if floor is not None and floor <= ABSORBING else None
    if found is None or (found.floor, found.fill) != (None, None):
        return None
    return replace(found, floor=floor, nodes=[*found.nodes, node])


def _compares(condition: Value, op: str, mask: Value, number: float) -> bool:
    node = plain_producer(condition, op)
    given = number_beside(node.inputs[1], mask) if node and node.inputs[0] is mask else None
    return given is not None and np.float32(given) == np.float32(number)


def _read_marks(node: Node, steps: int) -> Scores | None:
    """`where(mask <= ABSORBING, mask, where(mask == inf, fill, scores + mask))`, as we save it."""
    absorbs, mask, rest = node.inputs
    inner = plain_producer(rest, "where")
    if inner is None or not _compares(absorbs, "less_equal", mask, ABSORBING):
        return None
    is_marked, filler, source = inner.inputs
    fill = number_beside(filler, source)
    if fill is None or not _compares(is_marked, "equal", mask, np.inf):
        return None
    found = read_scores(source, steps - 1) if plain_producer(source, "add") else None
    if found is None or not found.masks or found.masks[-1].value is not mask:
        return None
    if any(each.fill is not None for each in found.masks):
        return None
    return replace(found, fill=fill, nodes=[*found.nodes, inner, node])


def _read_choice(node: Node, steps: int) -> Scores | None:
    condition, *options = node.inputs
    for order in (1, -1):
        source, filler = options[::order]
        fill = number_beside(filler, source)
        if fill is None or not fill < 0:
            continue
        if _may_hold(source, condition) and (found := read_scores(source, steps - 1)):
            found.masks.append(Mask(condition, 1.0, source.shape, fill, keeps=order == 1))
            return found
    return None


def _may_hold(scores: Value, mask: Value) -> bool:
    """False if the mask is known to be the larger of the two."""
    if scores.shape is None or mask.shape is None or len(mask.shape) > len(scores.shape):
        return False
    pairs = zip(scores.shape[::-1], mask.shape[::-1], strict=False)
    return not any(dim == 1 != other for dim, other in pairs)


def is_regrouping(node: Node) -> bool:
    """A reshape that keeps each matrix, such as one between [batch * heads] and [batch, heads]."""
    if node.op not in OPS or not OPS[node.op].reshapes or node.epilogue:
        return False
    old, new = node.inputs[0], node.output
    return old.is_static and new.is_static and len(old.dims) > 1 and old.dims[-2:] == new.dims[-2:]
