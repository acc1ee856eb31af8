"""Write an opaque node back as its file had it, under the names of the new model."""

from collections.abc import Iterator, Sequence
from typing import Any

from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TypeProto,
    helper,
    version_converter,
)

from nbpasses.formats.emitter import Untranslatable, require
from nbpasses.formats.onnx import structure
from nbpasses.formats.onnx.opaque import Original
from nbpasses.formats.onnx.schemas import schema_of
from nbpasses.formats.onnx.tensors import declared_type
from nbpasses.formats.onnx.writer.lowering import OPSET, Step
from nbpasses.formats.onnx.writer.tensors import initializer, tensor_type
from nbpasses.ir.graph import Names
from nbpasses.ir.narrow import NarrowWeight


class Imports:
    """The opsets and the functions that a graph's opaque nodes need."""

    def __init__(self, originals: Sequence[Original]) -> None:
        self.opsets = {"": OPSET}
        for original in originals:
            for domain, version in original.opsets.items():
                self.opsets[domain] = max(version, self.opsets.get(domain, 0))
        functions = dict.fromkeys(each for original in originals for each in original.functions)
        self.functions = list(map(FunctionProto.FromString, functions))


def written_back(
    step: Step,
    inputs: Sequence[str],
    outputs: Sequence[str],
    imports: Imports,
    graph: GraphProto,
    value_names: Names,
    node_names: Names,
) -> list[NodeProto]:
    """`graph` gains the types that the file declared for the results."""
    original = step.original
    assert original is not None
    node = _with_tensors(original)
    free = [name for inner in structure.subgraphs(node) for name in structure.free_names(inner)]
    # Each operand gets a name that nothing inside the node has.
    taken = Names()
    for name in {*free, *_defined_in([node])}:
        taken.claim(name)
    count = len(inputs) - len(free)
    node.input[:] = [taken.claim("operand") if name else "" for name in inputs[:count]]
    renamed = dict(zip([*node.input, *free], inputs, strict=True))
    renamed |= {old: new for old, new in zip(node.output, outputs, strict=True) if old}
    for old, name, value, data in zip(
        node.output, outputs, step.outputs, original.types, strict=True
    ):
        kind = TypeProto.FromString(data)
        if old and (declared := declared_type(name, kind)):
            kind = kind if declared.foreign else tensor_type(value.dtype, value.shape)
            graph.value_info.add(name=name, type=kind)
    nodes = _at_opset(
        node, [*node.input, *free], step, original.opsets.get("", 0), imports.opsets[""]
    )
    for name in _defined_in(nodes):
        if name not in renamed:
            renamed[name] = value_names.claim(name)
    for each in nodes:
        _rename(each, renamed | {"": ""})
        each.name = node_names.claim(step.name)
    return nodes


def _with_tensors(original: Original) -> NodeProto:
    """The large tensors in the node were left in their file."""
    node = NodeProto.FromString(original.node)
    left = [tensor for tensor in structure.tensors_in([node]) if tensor.external_data]
    for tensor, weight in zip(left, original.tensors, strict=True):
        whole = initializer(
            tensor.name, weight.codes if isinstance(weight, NarrowWeight) else weight
        )
        tensor.CopyFrom(whole.header)
        tensor.raw_data = b"".join(whole.pieces())
    return node


def _all_nodes(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in structure.subgraphs(node):
            yield from _all_nodes(graph.node)


def _named_in(graph: GraphProto) -> list[Any]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return [*graph.input, *graph.initializer, *sparse]


def _defined_in(nodes: Sequence[NodeProto]) -> Iterator[str]:
    for node in _all_nodes(nodes):
        yield from filter(None, node.output)
        for graph in structure.subgraphs(node):
            yield from (each.name for each in _named_in(graph))


def _rename(outermost: NodeProto, names: dict[str, str]) -> None:
    for node in _all_nodes([outermost]):
        node.input[:] = [names[name] for name in node.input]
        node.output[:] = [names[name] for name in node.output]
        for graph in structure.subgraphs(node):
            for each in [*_named_in(graph), *graph.output, *graph.value_info]:
                each.name = names.get(each.name, each.name)


def _at_opset(node: NodeProto, reads: list[str], step: Step, old: int, new: int) -> list[NodeProto]:
    """A model has one opset, so a standard op that has changed since the file's is converted."""
    standard = (each for each in _all_nodes([node]) if not structure.domain_of(each.domain))
    schemas = ((schema_of(each.op_type, old), schema_of(each.op_type, new)) for each in standard)
    if all(a is None or b is None or a.version == b.version for a, b in schemas):
        return [node]
    cause = f"`{step.name}` ({step.type}) cannot be converted from opset {old} to {new}"
    require(old > 8 or node.op_type != "Scan", cause)  # The converter drops its batch axis.
    graph = GraphProto(name="opaque", node=[node])
    for name, value in dict(zip(reads, step.inputs, strict=True)).items():
        if value is not None:
            graph.input.add(name=name, type=tensor_type(value.dtype, value.shape))
    for name in filter(None, node.output):
        graph.output.add(name=name)
    model = ModelProto(ir_version=10, graph=graph, opset_import=[helper.make_opsetid("", old)])
    try:
        graph = version_converter.convert_version(model, new).graph
    except (RuntimeError, version_converter.ConvertError) as error:
        raise Untranslatable(cause) from error
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer]
    return [*constants, *graph.node]
