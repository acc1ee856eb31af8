"""Nodes with no translation. They keep their operands, attributes and declared types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from onnx import NodeProto, TypeProto

from nbpasses.formats.onnx import structure
from nbpasses.formats.onnx.schemas import schema_of
from nbpasses.formats.onnx.tensors import Declared, declared_type, text
from nbpasses.ir import Node, Source, Value, Weight
from nbpasses.ops import infer_node, op_of

if TYPE_CHECKING:
    from nbpasses.formats.onnx.block import Attributes, GraphScope, Item


@dataclass(frozen=True, eq=False)
class Original:
    """All that writing an opaque node back needs. Messages are kept as bytes."""

    op: str
    node: bytes
    #: For each input, and then each name that a subgraph reads from outside: what the node's next
    #: operands are. A number is the length of a sequence.
    operand_counts: tuple[int | Literal["tensor", "absent"], ...]
    #: By input, the type of the elements of a sequence that a loop carries.
    element_types: Mapping[int, int]
    #: The declared type of each result.
    types: tuple[bytes, ...]
    #: The tensors in its attributes whose data is still in a file.
    tensors: tuple[Weight, ...]
    opsets: Mapping[str, int]
    #: The model's functions, if its subgraphs may call them.
    functions: tuple[bytes, ...]


def original_of(node: Node) -> Original | None:
    """A node that a pass has added beside an opaque one has its source, but is not it."""
    payload = node.source.payload if node.source else None
    return payload if isinstance(payload, Original) and payload.op == node.op else None


def _original(
    block: GraphScope, op: str, proto: NodeProto, inputs: Sequence[Item | None]
) -> Original:
    node = NodeProto.FromString(proto.SerializeToString())
    _fill_in(node, block.arguments)
    nests = any(structure.subgraphs(node))
    domain, left = structure.domain_of(node.domain), structure.tensors_in([node])
    return Original(
        op,
        node.SerializeToString(),
        tuple(len(x) if isinstance(x, list) else "tensor" if x else "absent" for x in inputs),
        {
            index: value.type.sequence_type.elem_type.tensor_type.elem_type
            for graph in structure.subgraphs(node)
            for index, value in enumerate(graph.input)
        },
        tuple(block.types.get(name, TypeProto()).SerializeToString() for name in node.output),
        tuple(block.model.store.weight(each, op) for each in left if each.external_data),
        block.opsets if nests else {domain: block.opsets.get(domain, 1)},
        tuple(each.SerializeToString() for each in block.model.functions.values() if nests),
    )


def _fill_in(node: NodeProto, arguments: Attributes) -> None:
    """Inside a function, an attribute may stand for one of the call's."""
    for attribute in list(node.attribute):
        if name := attribute.ref_attr_name and attribute.name:
            if attribute.ref_attr_name in arguments:
                attribute.CopyFrom(arguments[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
    for inner in (inner for graph in structure.subgraphs(node) for inner in graph.node):
        _fill_in(inner, arguments)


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
    op = f"{domain or 'onnx'}.{op_type}"
    node = Node(
        op,
        name,
        operands,
        {key: content for key, content in decoded.items() if _is_plain(content)},
        scope=scope,
        source=Source("onnx", op_type, name, _original(block, op, proto, inputs)),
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


def _given_by_subgraph(proto: NodeProto, index: int) -> Declared | None:
    """A sequence that a branch or a loop gives is declared only in its subgraph."""
    if proto.op_type in ("If", "Loop"):
        for graph in structure.subgraphs(proto):
            for output in graph.output[index - len(proto.output) :][:1]:
                if (kind := declared_type(text(output.name), output.type)) and kind.foreign:
                    return kind
    return None


def _result(
    block: GraphScope, proto: NodeProto, index: int, inputs: Sequence[Item | None]
) -> Value:
    name, domain = proto.output[index], structure.domain_of(proto.domain)
    tensors = [item if isinstance(item, Value) else None for item in inputs]
    kind = block.declared(name) or _given_by_subgraph(proto, index)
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
