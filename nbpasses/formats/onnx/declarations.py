"""What a file declares that its graph has no place for, kept so that `save` can write it back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx import ModelProto, TensorProto, TypeProto

from nbpasses.formats.onnx.structure import tensors_in
from nbpasses.formats.onnx.tensors import declared_type, text
from nbpasses.ir import UNKNOWN, Graph, Shape, Value
from nbpasses.ops.carried import carried_by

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


def declared_proto(graph: Graph, name: str) -> TypeProto:
    """Empty if the file had no input or output of this name."""
    return TypeProto.FromString(declarations_of(graph).types.get(name, b""))


def labelled_shape(graph: Graph, name: str, value: Value) -> Shape | None:
    """An input's or an output's shape, with the file's names for the sizes that are open."""
    declared, shape = declared_type(name, declared_proto(graph, name)), value.shape
    if not declared or declared.shape is None or value.producer is None:
        return shape
    labels = tuple(dim if isinstance(dim, str) else UNKNOWN for dim in declared.shape)
    if shape is None:
        return labels
    # A slice of the file's output has other sizes, and a cache has its axes in another order.
    is_changed = value.name != name or any(each.output == name for each in carried_by(graph))
    if is_changed or len(shape) != len(labels):
        return shape
    pairs = zip(shape, labels, strict=True)
    return tuple(dim if isinstance(dim, int) or label == UNKNOWN else label for dim, label in pairs)
