"""A graph as a ModelProto, whose weights are not yet read."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, helper

from nbpasses.formats.emitter import Untranslatable, require
from nbpasses.formats.lowering import refusal
from nbpasses.formats.onnx.declarations import declared_proto, labelled_shape
from nbpasses.formats.onnx.metadata import set_metadata
from nbpasses.formats.onnx.tensors import declared_type
from nbpasses.formats.onnx.writer.lowering import Body, Lowering, Step
from nbpasses.formats.onnx.writer.narrow import widening
from nbpasses.formats.onnx.writer.opaque import Imports, written_back
from nbpasses.formats.onnx.writer.tensors import Initializer, initializer, tensor_type
from nbpasses.ir import UNKNOWN, Graph, Value
from nbpasses.ir.graph import Names
from nbpasses.ir.narrow import NarrowWeight
from nbpasses.ops import verify
from nbpasses.ops.facts import KNOWN_LIMIT


def written_model(graph: Graph) -> tuple[ModelProto, list[Initializer]]:
    """The model without its initializers, and those."""
    verify(graph)
    out = Lowering()
    out.body.inputs = [out.like(value) for value in graph.inputs]
    out.body.outputs = list(map(out.written, out.inline(graph, out.body.inputs)))
    try:
        if not out.refusals:
            writer = _Writer(graph, out)
            return writer.model(), writer.initializers
    except Untranslatable as error:
        out.refusals[str(error)] = "the model"
    raise refusal(graph, "ONNX", out.refusals)


def _drop_unread(body: Body, needed: set[Value | None]) -> None:
    """`needed` gains all that the body reads."""
    needed.update(body.outputs)
    kept = []
    for step in reversed(body.steps):
        if not needed.isdisjoint(step.outputs):
            kept.append(step)
            needed.update(step.inputs)
            for inner in step.attrs.values():
                if isinstance(inner, Body):
                    _drop_unread(inner, needed)
    body.steps = kept[::-1]


class _Writer:
    """Names are unique in the whole model, since a subgraph sees those of the graphs around it."""

    def __init__(self, graph: Graph, out: Lowering) -> None:
        self._graph, self._body, self._labels = graph, out.body, out.labels
        self._imports = Imports(out.originals)
        self._value_names, self._node_names = Names(), Names()
        self._names: dict[Value, str] = {}
        self._weight_names: dict[Hashable, str] = {}
        self._widenings: list[NodeProto] = []
        self.initializers: list[Initializer] = []

    def model(self) -> ModelProto:
        graph, body = self._graph, self._body
        for value, given in zip(body.inputs, graph.inputs, strict=True):
            self._names[value] = self._value_names.claim(given.name)
        for name, value in zip(graph.outputs, body.outputs, strict=True):
            if self._names.get(value) == name:
                continue
            require(self._value_names.claim(name) == name, f"`{name}` names two tensors")
            if value.weight or value in self._names:
                twin = Value(name, value.dtype, value.shape)
                body.steps.append(Step("Identity", [value], [twin], name=name))
                value = twin
            self._names[value] = name
        _drop_unread(body, set(self._names))
        proto = GraphProto()
        nodes = [node for step in body.steps for node in self._nodes(step, proto)]
        proto.node.extend(self._widenings + nodes)
        for value in graph.inputs:
            proto.input.add(name=value.name, type=self._interface_type(value.name, value))
        for name, value in graph.outputs.items():
            proto.output.add(name=name, type=self._interface_type(name, value))
        opsets = [helper.make_opsetid(*entry) for entry in self._imports.opsets.items()]
        model = ModelProto(graph=proto, opset_import=opsets, functions=self._imports.functions)
        model.ir_version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        set_metadata(model, graph)
        return model

    def _interface_type(self, name: str, value: Value) -> TypeProto:
        proto = declared_proto(self._graph, name)
        if (declared := declared_type(name, proto)) and declared.foreign:
            return proto
        return tensor_type(value.dtype, labelled_shape(self._graph, name, value))

    def _name(self, value: Value | None) -> str:
        if value is None:
            return ""
        if value.weight is not None:
            return self._weight_name(value)
        if value not in self._names:
            self._names[value] = self._value_names.claim(self._labels.get(value, value.name))
        return self._names[value]

    def _weight_name(self, value: Value) -> str:
        """Equal weights are written once."""
        weight = value.weight
        assert weight is not None
        key = weight.key
        if value.size <= KNOWN_LIMIT and weight.available and not isinstance(weight, NarrowWeight):
            key = weight.dtype, weight.shape, weight.array().tobytes()
        if key not in self._weight_names:
            if isinstance(weight, NarrowWeight):
                result = Value(value.name, value.dtype, value.shape)
                for step in widening(result, weight):
                    self._widenings += self._nodes(step, GraphProto())
                self._weight_names[key] = self._name(result)
            else:
                self._weight_names[key] = self._value_names.claim(value.name or "weight")
                self.initializers.append(initializer(self._weight_names[key], weight))
        return self._weight_names[key]

    def _nodes(self, step: Step, graph: GraphProto) -> list[NodeProto]:
        inputs, outputs = list(map(self._name, step.inputs)), list(map(self._name, step.outputs))
        if step.original:
            names = self._value_names, self._node_names
            return written_back(step, inputs, outputs, self._imports, graph, *names)
        while inputs and not inputs[-1]:
            inputs.pop()
        attrs = {name: self._attribute(given) for name, given in step.attrs.items()}
        node = helper.make_node(
            step.type, inputs, outputs, self._node_names.claim(step.name), **attrs
        )
        helper.set_metadata_props(node, dict(step.metadata))
        return [node]

    def _attribute(self, given: Any) -> Any:
        if not isinstance(given, Body):
            return int(given) if isinstance(given, bool | np.bool_) else given
        proto = GraphProto(name=self._node_names.claim("body"))
        for values, infos in ((given.inputs, proto.input), (given.outputs, proto.output)):
            for value in values:  # Sizes may change from one iteration to the next.
                shape = value.shape and (UNKNOWN,) * len(value.shape)
                infos.add(name=self._name(value), type=tensor_type(value.dtype, shape))
        proto.node.extend([node for step in given.steps for node in self._nodes(step, proto)])
        return proto
