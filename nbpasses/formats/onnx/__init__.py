"""Read ONNX models into the one op vocabulary."""

from pathlib import Path
from typing import Any

from onnx import ModelProto

from nbpasses.errors import InputError
from nbpasses.formats.file_weight import OpenFile
from nbpasses.formats.files import blaming, refuse_impostor
from nbpasses.formats.locate import model_name
from nbpasses.formats.onnx import control, translators  # noqa: F401
from nbpasses.formats.onnx.block import Model
from nbpasses.formats.onnx.declarations import DECLARATIONS, declared_by
from nbpasses.formats.onnx.metadata import METADATA, metadata_of, own_name
from nbpasses.formats.onnx.tensors import TensorStore
from nbpasses.formats.onnx.wire import check_whole, parse_bytes, parse_model
from nbpasses.ir import Graph

__all__ = ["read_onnx", "read_onnx_in_memory"]


def read_onnx(path: Path) -> Graph:
    file = OpenFile(path)
    return _translated(parse_model(file), file, model_name(path))


def read_onnx_in_memory(model: Any) -> Graph:
    """From a ModelProto, its bytes, or an object that has one, as PyTorch's ONNXProgram does."""
    with blaming(f"the {type(model).__name__}"):
        if isinstance(model, bytes | bytearray | memoryview):
            refuse_impostor(bytes(model[:512]))
            proto = parse_bytes(bytes(model))
        else:
            proto = getattr(model, "model_proto", model)
        if isinstance(proto, ModelProto):
            check_whole(proto)
            return _translated(proto, None, own_name(proto))
    raise InputError(
        "expected a path, an ONNX ModelProto, its bytes, or what "
        f"`torch.onnx.export(module, inputs, dynamo=True)` returns, not a {type(model).__name__}"
    )


def _translated(proto: ModelProto, file: OpenFile | None, name: str) -> Graph:
    graph = Model(proto, TensorStore(file)).translate(name)
    graph.attrs[METADATA] = metadata_of(proto)
    graph.attrs[DECLARATIONS] = declared_by(proto)
    return graph
