"""A product as a sum over groups of its rows: `concat(a, b) @ W = a @ W[:k] + b @ W[k:]`.

The cut is followed back until it ends in weights. Each group then makes its own columns of the
operand, and adds its share to the sum.
"""

import itertools
from collections.abc import Sequence

from nbpasses.ir import Fused, Graph, Node
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.linalg import is_constant_matrix
from nbpasses.passes.tiling.parts import Part, Recipe, emit_like, follow, replaces_whole, trace
from nbpasses.rewrite import replace

# A group's matrices keep a multiple of this many columns, which fills the kernels' tiles.
_COLUMNS = 64, 32


def is_projection(node: Node) -> bool:
    """A plain product by a constant matrix."""
    if node.op != "matmul" or any(attrs_of(node).values()):
        return False
    x, weight = node.operands
    return is_constant_matrix(weight) and x.is_static and node.inputs.count(x) == 1


def group_recipes(graph: Graph, projection: Node, counts: Sequence[int]) -> list[Recipe]:
    """For the first of `counts` into which the operand can be cut with no work done twice."""
    x = projection.inputs[0]
    width, axis = x.dims[-1], len(x.dims) - 1
    for columns, count in itertools.product(_COLUMNS, counts):
        if width % (count * columns) == 0:
            size = width // count
            recipes = [trace(Part(x, axis, i * size, (i + 1) * size)) for i in range(count)]
            if all(replaces_whole(graph, _costly(recipe), projection) for recipe in recipes):
                return recipes
    return []


def _costly(recipe: Recipe) -> Recipe:
    """Without what needs no real arithmetic, such as a mask. Layers may share the whole of that."""
    costly: Recipe = {}
    for part, needs in recipe.items():
        node = part.value.producer
        if needs and node and (OPS[node.op].flops or any(own in costly for own in needs)):
            costly[part] = needs
    return costly


def sum_groups(graph: Graph, projection: Node, recipes: list[Recipe]) -> None:
    # The bias and the residual start the sum, so that it can grow in the residual's place.
    steps = list(projection.fused_steps())
    leading = next((i for i, (step, _) in enumerate(steps) if step.op != "add"), len(steps))
    post = steps[:leading]
    for recipe in recipes:
        part = next(reversed(recipe))
        rows = trace(Part(projection.inputs[1], 0, part.start, part.stop))
        operands = [follow(graph, own, projection) for own in (recipe, rows)]
        post += steps[leading:] if recipe is recipes[-1] else []
        total = emit_like(graph, projection, part, operands, post, projection)
        post = [(Fused("add", binary=True), total)]
    replace(graph, projection, total)
