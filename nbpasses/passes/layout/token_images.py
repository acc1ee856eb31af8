"""Linear layers on either side of a convolution over tokens, as in SegFormer and PVT.

image(x @ w + b)       =  transpose(grid(x) @ w + b)
f(tokens(x)) @ w + b   =  flatten(f(transpose(x)) @ w + b)

At an open width, no band of tokens is whole rows of the image at every size. On a grid of
[item, row, column, channel], the layers stream along with the convolution.
"""

from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.sizes import is_open
from nbpasses.ops import is_elementwise
from nbpasses.ops.linalg import is_constant_matrix
from nbpasses.rewrite import GraphPatternDetector, Match, Record


def _turns_tokens(node: Node) -> bool:
    return node.output.is_static and node.attrs.get("perm") == (0, 2, 1)


def _is_activation(node: Node) -> bool:
    return is_elementwise(node) and len(node.inputs) == 1


_WHERE = {
    "image": lambda image: image.is_static and len(image.dims) == 4 and is_open(image.dims[3]),
    "w": is_constant_matrix,
    "bias": lambda bias: bias.is_static and len(bias.dims) == 1,
}
_BEFORE = GraphPatternDetector(
    "product = matmul(x, w, transpose_x=False); turned = transpose(add(product, bias))\n"
    "image = reshape(turned)",
    name="token_image",
    where=_WHERE,
    where_op={"turned": _turns_tokens},
)
_AFTER = GraphPatternDetector(
    "flat = reshape(image); turned = transpose(flat); active = _(turned)\n"
    "product = matmul(active, w, transpose_x=False); y = add(product, bias)",
    name="token_image",
    where=_WHERE,
    where_op={"turned": _turns_tokens, "active": _is_activation},
)


def keep_tokens_as_images(graph: Graph, record: Record) -> None:
    _BEFORE.apply(graph, _before, record)
    _AFTER.apply(graph, _after, record)


def _layer(match: Match, grid: Value) -> Value:
    product = match.emit("matmul", grid, match.w, **match.attrs("product"))
    return match.emit("add", product, match.bias)


def _before(match: Match) -> Value | str:
    items, _, *sides = match.image.dims
    if match.turned.dims[:2] != match.image.dims[:2]:
        return "the image does not keep the items and channels"
    grid = match.emit("reshape", match.x, shape=(items, *sides, match.x.dims[2]))
    return match.emit("transpose", _layer(match, grid), perm=(0, 3, 1, 2))


def _after(match: Match) -> Value | str:
    if match.flat.dims[:2] != match.image.dims[:2]:
        return "the tokens do not keep the items and channels"
    grid = match.emit("transpose", match.image, perm=(0, 2, 3, 1))
    active = match.emit(match.node("active").op, grid, **match.attrs("active"))
    return match.emit("reshape", _layer(match, active), shape=match.y.dims)
