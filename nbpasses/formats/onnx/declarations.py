"""What a file declares that its graph has no place for, kept so that `save` can write it back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx import ModelProto, TensorProto

from nbpasses.formats.onnx.structure import tensors_in
from nbpasses.formats.onnx.tensors import text
from nbpasses.ir import Graph

#: In the `attrs` of a graph that was loaded from ONNX.
DECLARATIONS = "onnx_declarations"


@dataclass(frozen=True, repr=False)
class Declarations:
    #: Each input's and each output's TypeProto, as bytes.
    types: Mapping[str, bytes] = field(default_factory=dict)
    has_external_data: bool = False


def declared_by(model: ModelProto) -> Declarations:
    graph = model.graph
    tensors = [*graph.initializer, *tensors_in(graph.node)]
    return Declarations(
        {text(each.name): each.type.SerializeToString() for each in [*graph.output, *graph.input]},
        any(tensor.data_location == TensorProto.EXTERNAL for tensor in tensors),
    )


def declarations_of(graph: Graph) -> Declarations:
    declarations: Declarations = graph.attrs.get(DECLARATIONS, Declarations())
    return declarations
