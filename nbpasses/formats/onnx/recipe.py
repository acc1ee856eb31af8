"""What is kept of an ONNX model, so that it can be translated again."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from onnx import GraphProto, ModelProto, numpy_helper

from nbpasses.formats.onnx import structure
from nbpasses.formats.onnx.tensors import TensorStore, text
from nbpasses.ir import Graph, Weight
from nbpasses.ops.origin import Overrides

if TYPE_CHECKING:
    from nbpasses.formats.onnx.block import Translation

# Before this version of the format, every weight had to be listed as an input.
_FIRST_WITH_DEFAULTS = 4


def initializers(proto: GraphProto, store: TensorStore) -> dict[str, Weight]:
    weights = {tensor.name: store.weight(tensor, text(tensor.name)) for tensor in proto.initializer}
    for sparse in proto.sparse_initializer:
        weights[sparse.values.name] = store.sparse_weight(sparse, text(sparse.values.name))
    return weights


class Recipe:
    """The model's nodes as bytes, and its weights, which all of its translations share."""

    def __init__(
        self, translation: type[Translation], proto: ModelProto, store: TensorStore, name: str
    ) -> None:
        self._translation, self._store, self._name = translation, store, name
        graph = proto.graph
        self._weights = initializers(graph, store)
        self._data = ModelProto(
            opset_import=proto.opset_import,
            functions=proto.functions,
            graph=GraphProto(
                node=graph.node, input=graph.input, output=graph.output, value_info=graph.value_info
            ),
        ).SerializeToString()
        inputs = graph.input if proto.ir_version >= _FIRST_WITH_DEFAULTS else ()
        #: The inputs that have an initializer.
        self.defaults = [text(value.name) for value in inputs if value.name in self._weights]

    def __call__(self, overrides: Overrides) -> Graph:
        proto = ModelProto.FromString(self._data)
        return self._translation(proto, self._store, overrides).translate(self._name, self._weights)

    def __getstate__(self) -> dict[str, Any]:
        """An open file does not pickle, so the tensors that nodes leave there are read."""
        proto = ModelProto.FromString(self._data)
        for nodes in (proto.graph.node, *(function.node for function in proto.functions)):
            for tensor in structure.tensors_in(nodes):
                if tensor.external_data and (weight := self._store.weight(tensor, "")).available:
                    tensor.CopyFrom(numpy_helper.from_array(weight.array(), tensor.name))
        return vars(self) | {"_data": proto.SerializeToString(), "_store": TensorStore(None)}
