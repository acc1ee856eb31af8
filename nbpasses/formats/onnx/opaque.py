"""Nodes with no translation. They keep their operands, attributes and declared types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import NodeProto

from nbpasses.formats.onnx import structure
from nbpasses.formats.onnx.schemas import schema_of
from nbpasses.formats.onnx.tensors import Declared, text
from nbpasses.ir import Node, Source, Value
from nbpasses.ops import infer_node, op_of

if TYPE_CHECKING:
    from nbpasses.formats.onnx.block import Attributes, GraphScope, Item


def add_opaque(
    block: GraphScope,
    proto: NodeProto,
    inputs: Sequence[Item | None],
    attrs: Attributes,
    scope: str,
    reason: str,
) -> list[Value]:
    """The op is named `onnx.Type` or `domain.Type`; one registered under that name runs it."""
    name, op_type = structure.node_name(proto), text(proto.op_type)
    domain = structure.domain_of(proto.domain)
    inputs = list(inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    for graph in structure.subgraphs(proto):
        inputs += map(block.lookup, structure.free_names(graph))
    operands: list[Value] = []
    for item in inputs:
        if item is None:  # An empty tensor keeps the later operands in their places.
            item = block.add_weight(f"{name}.absent", np.zeros(0, np.float32))
        operands += item if isinstance(item, list) else [item]
    decoded = {text(key): block.decoded(attribute, name) for key, attribute in attrs.items()}
    node = Node(
        f"{domain or 'onnx'}.{op_type}",
        name,
        operands,
        {key: content for key, content in decoded.items() if _is_plain(content)},
        scope=scope,
        source=Source("onnx", op_type, name),
    )
    if reason:
        node.hints["unsupported"] = reason
    results = [_result(block, proto, index, inputs) for index in range(len(proto.output))]
    block.graph.insert(node, results)
    infer_node(node)
    if op_of(node) and block.model.guessed.isdisjoint(operands):  # Its rules have given the types.
        block.model.guessed.difference_update(results)
        block.model.untyped.difference_update(results)
    return results


def _is_plain(content: Any) -> bool:
    entries = content if isinstance(content, tuple) else (content,)
    return all(isinstance(entry, int | float | str) for entry in entries)


def _result(
    block: GraphScope, proto: NodeProto, index: int, inputs: Sequence[Item | None]
) -> Value:
    name, domain = proto.output[index], structure.domain_of(proto.domain)
    tensors = [item if isinstance(item, Value) else None for item in inputs]
    kind = block.declared(name)
    schema = schema_of(proto.op_type, block.opsets.get(domain, 1), domain)
    if kind is None and schema is not None:
        kind = schema.result_type(index, tensors)
        certain = kind is not None and not any(value in block.model.foreign for value in tensors)
    else:
        certain = kind is not None
    if kind is None:
        kind = Declared(next((value.dtype for value in tensors if value), np.dtype(np.float32)))
    value = block.graph.new_value(text(name) or "unused", kind.dtype, kind.shape)
    if kind.foreign:
        block.model.foreign[value] = kind.foreign
    if not certain:
        block.model.guessed.add(value)
    if not certain or value.shape is None:
        block.model.untyped.add(value)
    return value
