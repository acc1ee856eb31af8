"""Constant folding. Results are derived weights, computed when a kernel or a file needs them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbpasses.errors import InputError
from nbpasses.ir import Array, ArrayWeight, DerivedWeight, Graph, Node, Value, Weight
from nbpasses.ops import OPS, constant, emit, infer_node, is_view, op_of
from nbpasses.ops.evaluate import widened
from nbpasses.ops.facts import KNOWN_LIMIT, has_open_sizes, is_small, settled
from nbpasses.passes.cleanup.constant_regions import inline_constant_condition, push_constants_in
from nbpasses.passes.cleanup.narrow_constants import narrow_constant
from nbpasses.rewrite import Pass, Record, erase, opaque_use, register_pass, remove_unused
from nbpasses.tuning.passes import MAX_FOLDED_GROWTH


@register_pass
@dataclass(frozen=True)
class ConstantFoldingPass(Pass):
    """Turn what does not depend on the inputs' contents into weights, attributes and plain code.

    A result may have more elements than its operands only if it has at most `max_growth`.
    """

    before_shapes = True

    max_growth: int = MAX_FOLDED_GROWTH

    def run(self, graph: Graph, record: Record) -> None:
        # Values about which more is known than when their readers' types were inferred.
        refined: set[Value] = set()
        pending = graph.nodes[::-1]
        while pending:
            node = pending.pop()
            graph.settle(node)
            if node.op not in OPS or node not in graph:
                continue
            if refined and not refined.isdisjoint(node.inputs):
                refined.update(_infer_again(node))
            if node.dynamic_attrs:
                _settle_attributes(graph, node, record)
            if not node.regions:
                self._fold(graph, node, record, refined)
            elif (inlined := inline_constant_condition(graph, node, record, refined)) is not None:
                pending += inlined[::-1]
            elif push_constants_in(graph, node, record):
                refined.update(_infer_again(node))

    def _fold(self, graph: Graph, node: Node, record: Record, refined: set[Value]) -> None:
        sources = [value.weight for value in node.inputs if value.weight is not None]
        from_weights = len(sources) == len(node.inputs) and not OPS[node.op].random
        known = all(constant(value) is not None for value in node.outputs)
        if not known and all(settled(value) is not None for value in node.outputs):
            _fold_to_sizes(graph, node, record)
            return
        if not known and has_open_sizes(node):
            return
        if not (known or (from_weights and all(value.is_static for value in node.outputs))):
            return
        if why := opaque_use(*node.outputs) or (None if known else self._obstacle(node)):
            record.refused(node, why)
            return
        for index, value in enumerate(node.outputs):
            if from_weights and not (node.dynamic_attrs or node.epilogue):
                weight = _derived_weight(node, index, sources)
            else:
                weight = ArrayWeight(np.array(value.known))
            folded = Value(value.name, value.dtype, value.shape, weight)
            folded.known = value.known
            graph.replace_uses(value, folded, lazily=True)
            if value.known is None and is_small(value):
                refined.add(folded)  # Made from large weights, it can only now be read.
        erase(graph, node)
        record.did(node, f"`{node.output.name}` is now a weight")

    def _obstacle(self, node: Node) -> str | None:
        if node.dynamic_attrs or node.epilogue:
            return "it has fused steps, or attributes that are not yet known"
        made = sum(value.size for value in node.outputs)
        given = sum(value.size for value in dict.fromkeys(node.inputs))
        if made > max(given, self.max_growth) and not _is_parameter(node.output):
            return f"it would turn {given} elements into {made}"
        small = (value.size <= KNOWN_LIMIT for value in node.outputs)
        if all(small) and all(constant(value) is not None for value in node.inputs):
            return "it cannot run on its constant operands"
        return None


def _fold_to_sizes(graph: Graph, node: Node, record: Record) -> None:
    """Arithmetic on open sizes stops reading the tensors whose shapes those are."""
    is_folded = [value.producer and value.producer.op for value in node.inputs] == ["sizes"]
    if node.op == "sizes" or (node.op == "cast" and is_folded) or opaque_use(*node.outputs):
        return
    for value in node.outputs:
        attrs = {"values": tuple(np.asarray(value.known).ravel().tolist()), "shape": value.dims}
        folded = emit(graph, "sizes", [], attrs, name=node.name, before=node).output
        if value.dtype != folded.dtype:
            folded = emit(graph, "cast", [folded], {"dtype": value.dtype.name}, before=node).output
        graph.replace_uses(value, folded, lazily=True)
    erase(graph, node)
    record.did(node, f"`{node.output.name}` follows from the inputs' sizes")


def _infer_again(node: Node) -> list[Value]:
    """The results about which this tells more."""
    former = [value.shape for value in node.outputs]
    infer_node(node)
    pairs = zip(node.outputs, former, strict=True)
    return [value for value, shape in pairs if value.shape != shape or value.known is not None]


def _settle_attributes(graph: Graph, node: Node, record: Record) -> None:
    op, operands, dynamic_attrs = OPS[node.op], node.operands, node.dynamic_values
    fused = node.inputs[len(operands) + len(dynamic_attrs) :]
    found = {
        name: known
        for name in node.dynamic_attrs
        if (known := settled(dynamic_attrs[name])) is not None
    }
    if not found:
        return
    for name, known in found.items():
        node.attrs[name] = op.attribute_from(name, known)
        record.did(node, f"`{name}` is {node.attrs[name]}")
    node.dynamic_attrs = tuple(name for name in dynamic_attrs if name not in found)
    graph.set_inputs(
        node, [*operands, *(dynamic_attrs[name] for name in node.dynamic_attrs), *fused]
    )
    remove_unused(graph, dynamic_attrs.values())


def _is_parameter(value: Value) -> bool:
    """Whether a kernel takes the value as its filters or statistics, and so needs all of it."""
    pending = [value]
    for current in pending:
        for reader in current.readers:
            op = op_of(reader)
            if op and op.takes_epilogue and not op.elementwise and current in reader.operands[1:]:
                return True
            if is_view(reader):
                pending += reader.outputs
    return False


def _derived_weight(node: Node, index: int, sources: list[Weight]) -> Weight:
    value, attrs = node.outputs[index], tuple(node.attrs.items())
    return narrow_constant(value, sources) or DerivedWeight(
        value.dtype, value.dims, _result, *sources, op=node.op, attrs=attrs, index=index
    )


def _result(*arrays: Array, op: str, attrs: tuple[tuple[str, Any], ...], index: int) -> Any:
    try:
        results = OPS[op].reference(*widened(OPS[op], arrays), **dict(attrs))
    except (ArithmeticError, LookupError, ValueError) as error:
        raise InputError(f"`{op}` cannot run on its constant operands: {error}") from error
    return results[index] if isinstance(results, tuple | list) else results
