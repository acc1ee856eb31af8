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
        found = _read_choice(node, steps)
    elif plain_producer(value, "maximum"):
        return _read_floor(node, steps)
    if found and found.floor is not None and not is_regrouping(node):
        return None
    if found:
        found.nodes.append(node)
    return found


def _read_floor(node: Node, steps: int) -> Scores | None:
    source, least = node.inputs
    floor = number_beside(least, source)
    found = read_scores(source, steps - 1) if floor is not None and floor <= ABSORBING else None
    if found is None or found.floor is not None:
        return None
    return replace(found, floor=floor, nodes=[*found.nodes, node])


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
