"""Cut a graph where its layers wait for a shape that depends on data.

Those layers, and all that follows from them, become one `stage` node. When it is reached, its
operands have shapes, and it is planned as a graph with open input shapes is.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nbpasses.ir import Array, Graph, Node, Value
from nbpasses.ops import emit, evaluate_graph, infer_shapes, is_elementwise, op_of, register_op
from nbpasses.ops.facts import KNOWN_LIMIT, scalar
from nbpasses.ops.registry import is_builtin
from nbpasses.ops.storage import unshare
from nbpasses.plan.plan import STAGE
from nbpasses.tuning.runtime import LEAST_STAGE_WEIGHTS

if TYPE_CHECKING:
    from nbpasses.runtime.compiler import Compiler


@dataclass(frozen=True, eq=False)
class Rest:
    """The later part of a graph. The contents of the inputs in `shaping` decide its shapes."""

    compiler: Compiler
    shaping: tuple[int, ...]

    def constants(self, inputs: Sequence[Array]) -> dict[int, Array]:
        """The inputs that a plan takes as given."""
        return {index: inputs[index] for index in self.shaping if inputs[index].size <= KNOWN_LIMIT}

    def __repr__(self) -> str:
        return f"<{len(self.compiler.graph)} ops>"


def _dtypes(*operands: Value, rest: Rest, shapes: object) -> list[Any]:
    return [value.dtype for value in rest.compiler.graph.outputs.values()]


@register_op(
    STAGE,
    shape=lambda *operands, rest, shapes: list(shapes),
    dtype=_dtypes,
    flops=lambda node: 0,
    any_rank=True,
)
def stage(*arguments: Array, rest: Any, shapes: Any) -> list[Array]:
    """The rest of a graph, which is planned when its shapes are known. `compile` makes this op."""
    return evaluate_graph(rest.compiler.graph, arguments)


def _is_layer(node: Node) -> bool:
    """An op that declares more work than one operation an element, and does it with weights."""
    if node.regions:
        blocks = (block for region in node.regions for block in region.walk())
        return any(_is_layer(op) for block in blocks for op in block.nodes if not op.regions)
    op = op_of(node)
    if op is None or op.flops is None or not is_builtin(op):
        return False
    return any(value.weight and value.size >= LEAST_STAGE_WEIGHTS for value in node.operands)


def _has_unknown_shapes(node: Node) -> bool:
    """The branches of a merged decoder give different shapes, so those wait for its condition."""
    is_undecided = node.op == "if" and scalar(node.inputs[0]) is None
    return not all(value.is_static for value in node.inputs + node.outputs * is_undecided)


def _is_product(node: Node) -> bool:
    return node.op in ("matmul", "integer_matmul") or _is_layer(node)


def waiting_nodes(graph: Graph) -> list[Node]:
    """The layers that read a value of unknown shape, and the nodes that need their results.

    Products without weights do not repay a stage, but join one that there is anyway.
    """
    return _waiting(graph, _is_layer) and _waiting(graph, _is_product)


def _waiting(graph: Graph, starts: Callable[[Node], bool]) -> list[Node]:
    waiting: dict[Node | None, None] = {}
    nodes = graph.nodes
    for node in nodes:
        follows = waiting and any(value.producer in waiting for value in node.inputs)
        if follows or (_has_unknown_shapes(node) and starts(node)):
            waiting[node] = None
    return [node for node in nodes if node in waiting]


def ends_of(graph: Graph, nodes: Sequence[Node]) -> tuple[list[Value], list[Value]]:
    """What the nodes read from earlier ones, and which of the graph's outputs they make."""
    made = dict.fromkeys(value for node in nodes for value in node.outputs)
    read = dict.fromkeys(value for node in nodes for value in node.inputs)
    inputs = [value for value in read if value not in made and value.weight is None]
    return inputs, [value for value in made if graph.is_output(value)]


def shaping_inputs(graph: Graph) -> tuple[int, ...]:
    """The inputs whose contents, and not only shapes, decide the shapes that some layer meets."""
    feeds_layer: set[Value] = set()
    shaping: set[Value] = set()
    for node in reversed(graph.nodes):
        if _is_layer(node):
            feeds_layer.update(node.inputs)
            shaping.update(node.inputs[:1] if node.op == "if" else node.dynamic_values.values())
        elif not feeds_layer.isdisjoint(node.outputs):
            feeds_layer.update(node.inputs)
            if node.op != "shape" and not shaping.isdisjoint(node.outputs):
                shaping.update(node.inputs)
            elif not is_elementwise(node):
                shaping.update(node.dynamic_values.values())
    return tuple(index for index, value in enumerate(graph.inputs) if value in shaping)


def replace_by_stage(graph: Graph, nodes: Sequence[Node], rest: Rest) -> None:
    inputs, outputs = ends_of(graph, nodes)
    shapes = tuple(value.shape for value in outputs)
    results = [value.name for value in outputs]
    attrs = {"rest": rest, "shapes": shapes}
    stage_node = emit(graph, STAGE, inputs, attrs, name="later stage", results=results, scope="")
    stage_node.outputs = tuple(outputs)
    for value in outputs:
        value.producer = stage_node
    for node in reversed(nodes):
        graph.remove(node)
    # The stage reads later than its nodes did, so nothing may be written over its operands.
    unshare(graph, {value.storage for value in (*inputs, *outputs)})


def with_constants(graph: Graph, constants: Mapping[int, Array]) -> Graph:
    """A copy in which the readers of these inputs have weights in their place."""
    graph = graph.copy()
    for index, array in constants.items():
        graph.replace_uses(graph.inputs[index], graph.add_weight(graph.inputs[index].name, array))
    return graph


def specialised(graph: Graph, inputs: Sequence[Array], constants: dict[int, Array]) -> Graph:
    """A copy with the shapes of `inputs`, in which the `constants` among them are weights."""
    graph = with_constants(graph, constants)
    for value, array in zip(graph.inputs, inputs, strict=True):
        value.shape, value.known = array.shape, None
    infer_shapes(graph)
    return graph
