"""Keys and values that exporters repeat for each head of a group, which `attention` shares.

attention(query, repeat(key), repeat(value))  =  attention(query, key, value)
repeat(x)  =  reshape(expand(unsqueeze(x))), or the like by `tile`; a transpose may follow
"""

from typing import NamedTuple

from nbpasses.ir import Node, Value
from nbpasses.ops import op_of
from nbpasses.passes.recognize.polynomials import plain_producer
from nbpasses.rewrite import GraphPatternDetector, Match

_IN_ORDER = (0, 1, 2, 3)


class _Repeated(NamedTuple):
    """Each head of `source`, as `shape` and then transposed by `perm`, serves a `group`."""

    source: Value
    shape: tuple[int, ...]
    perm: tuple[int, ...]
    group: int


def _before_reshapes(value: Value) -> Value:
    while (node := value.producer) and (op := op_of(node)) and op.reshapes and not node.epilogue:
        value = node.inputs[0]
    return value


def _repeated(value: Value) -> _Repeated | None:
    perm: tuple[int, ...] = _IN_ORDER
    if transpose := plain_producer(value, "transpose"):
        value, perm = transpose.inputs[0], tuple(axis % 4 for axis in transpose.attrs["perm"])
    wide, heads = _before_reshapes(value), perm[1]
    node = wide.producer
    if node is None or node.op not in ("expand", "tile") or node.epilogue:
        return None
    narrow = node.inputs[0]
    if not all(x.is_static for x in (value, wide, narrow)) or len(wide.dims) != 5:
        return None
    before, after = value.dims[:heads], value.dims[heads + 1 :]
    shared, group = wide.dims[heads : heads + 2]
    if (narrow.dims, wide.dims) != tuple((*before, shared, n, *after) for n in (1, group)):
        return None
    return _Repeated(_before_reshapes(narrow), (*before, shared, *after), perm, group)


def _has_repeated_keys(attention: Node) -> bool:
    return _repeated(attention.inputs[1]) is not None


REPEATED_HEADS = GraphPatternDetector(
    "y = attention(query, key, value, ...)", name="shared_heads", where_op={"y": _has_repeated_keys}
)


def share_heads(match: Match) -> Value | str:
    key, value = _repeated(match.key), _repeated(match.value)
    if key is None or value is None or key.group != value.group:
        return "its values are not repeated as its keys are"
    if not match.query.is_static or match.query.dims[1] != match.key.dims[1]:
        return "its queries are not known to have a head for each repeat"
    shared = (_once_each(match, repeated) for repeated in (key, value))
    masks = match.root.operands[3:]
    return match.emit("attention", match.query, *shared, *masks, **match.attrs("y"))


def _once_each(match: Match, repeated: _Repeated) -> Value:
    x, shape, perm, _ = repeated
    x = x if x.shape == shape else match.emit("reshape", x, shape=shape)
    return x if perm == _IN_ORDER else match.emit("transpose", x, perm=perm)
