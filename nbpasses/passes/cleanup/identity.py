"""Identity removal."""

from collections.abc import Callable
from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import attrs_of, op_of, scalar
from nbpasses.rewrite import NodePass, Record, erase, opaque_use, register_pass


@register_pass
@dataclass(frozen=True)
class IdentityPass(NodePass):
    """Remove the ops that hand an operand on unchanged, such as `assign` and `x * 1`."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        for node in graph.nodes:
            graph.settle(node)
            self.run_node(node, graph, record, lazily=True)

    def run_node(self, node: Node, graph: Graph, record: Record, *, lazily: bool = False) -> None:
        if node.epilogue or node.dynamic_attrs or len(node.outputs) != 1:
            return
        source, result = _handed_on(node), node.output
        if source is None:
            return
        if graph.is_output(result) and (source.producer is None or graph.is_output(source)):
            record.refused(node, f"the output `{result.name}` needs its own array")
        elif why := opaque_use(result):
            record.refused(node, why)
        else:
            graph.replace_uses(result, source, lazily=lazily)
            erase(graph, node)
            record.did(node, f"removed: `{result.name}` is `{source.name}`")


def _keeps_shape(node: Node) -> bool:
    return node.output.shape == node.inputs[0].shape and node.output.is_static


def _has(**neutral: object) -> Callable[[Node], bool]:
    return lambda node: neutral.items() <= attrs_of(node).items()


def _keeps_order(node: Node) -> bool:
    perm = node.attrs["perm"]
    return all(axis % len(perm) == index for index, axis in enumerate(perm))


# When an op hands on its first operand.
_CONDITIONS: dict[str, Callable[[Node], bool]] = {
    "assign": lambda node: True,
    "cast": lambda node: node.output.dtype == node.inputs[0].dtype,
    "clip": _has(min=None, max=None),
    "concat": lambda node: len(node.inputs) == 1,
    "expand": _keeps_shape,
    "pad": lambda node: not any(node.attrs["pads"]),
    "pool2d": _has(kernel=(1, 1), stride=(1, 1), padding=(0, 0, 0, 0)),
    "scale": _has(scale=1, bias=0),
    "slice": lambda node: _keeps_shape(node) and min(node.attrs.get("steps") or (1,)) > 0,
    "split": _keeps_shape,
    "transpose": _keeps_order,
}
# The second operand that changes nothing.
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "pow": 1}


def _handed_on(node: Node) -> Value | None:
    op = op_of(node)
    if op is None:
        return None
    if node.op in _NEUTRAL:
        for x, number in (node.inputs, node.inputs[::-1])[: 1 + op.commutative]:
            if number.weight and scalar(number) == _NEUTRAL[node.op] and fits_rank(number, x):
                return x
        return None
    condition = _CONDITIONS.get(node.op, _keeps_shape if op.reshapes else None)
    return node.inputs[0] if condition and condition(node) else None


def fits_rank(number: Value, x: Value) -> bool:
    """Whether broadcasting `number` against `x` adds no axes."""
    return len(number.shape or ()) <= len(x.shape or ())
