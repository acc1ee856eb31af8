"""Working in place."""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value, format_shape
from nbpasses.ops import op_of, overwritable
from nbpasses.passes.storage.mkldnn_placement import USE_MKLDNN
from nbpasses.rewrite import Pass, Record, register_pass
from nbpasses.rewrite.sharing import Variables, share_storage


@register_pass
@dataclass(frozen=True)
class MkldnnInplacePass(Pass):
    """Write a placed op's result over an operand that nothing needs afterwards."""

    def run(self, graph: Graph, record: Record) -> None:
        def choose(node: Node, result: Value, variables: Variables) -> None:
            operands = _declared_operands(node)
            if not operands or any(value.storage == result.storage for value in operands):
                return
            if why := _result_obstacle(graph, node) or variables.opaque_use(result):
                record.refused(node, why)
                return
            reasons, fitting = [], overwritable(node)
            for value in operands:
                if value not in fitting:
                    why = _misfit(node, value)
                else:
                    why = variables.opaque_use(value) or variables.obstacle(node, value.storage)
                if why is None:
                    result.storage = value.storage
                    record.did(node, f"writes `{result.name}` over `{value.name}`", "in_place")
                    return
                reasons.append(why)
            record.refused(node, "; ".join(reasons))

        share_storage(graph, record, choose)


def _declared_operands(node: Node) -> list[Value]:
    """The op's in-place operands and its fused ones. Weights count only if there is no other."""
    op = op_of(node)
    if op is None or not (op.in_place or node.epilogue) or len(node.outputs) != 1:
        return []
    operands = node.operands
    declared = [operands[index] for index in op.in_place if index < len(operands)]
    declared += node.inputs[len(operands) + len(node.dynamic_attrs) :]
    return [value for value in dict.fromkeys(declared) if value.weight is None] or declared


def _result_obstacle(graph: Graph, node: Node) -> str | None:
    if not node.hints.get(USE_MKLDNN):
        return "`use_mkldnn` is off: `mkldnn_placement_pass` must place it first"
    if graph.is_output(node.output):
        return f"`{node.output.name}` is an output, which needs its own array"
    return None


def _misfit(node: Node, value: Value) -> str:
    result = node.output
    if value.dtype != result.dtype:
        return f"`{value.name}` is {value.dtype} and the result {result.dtype}"
    if value.shape != result.shape:
        shapes = f"{format_shape(value.shape)} to {format_shape(result.shape)}"
        return f"`{value.name}` is broadcast from {shapes}"
    if not value.is_static:
        return f"`{value.name}` has unknown dimensions, along which it may be broadcast"
    return f"`{value.name}` is also read at other positions than the one being written"
