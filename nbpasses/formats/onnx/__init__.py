"""Read ONNX files into the one op vocabulary."""

from pathlib import Path

from nbpasses.formats.file_weight import OpenFile
from nbpasses.formats.onnx import control, translators  # noqa: F401
from nbpasses.formats.onnx.block import Model
from nbpasses.formats.onnx.tensors import TensorStore
from nbpasses.formats.onnx.wire import parse_model
from nbpasses.ir import Graph

__all__ = ["read_onnx"]


def read_onnx(path: Path) -> Graph:
    file = OpenFile(path)
    return Model(parse_model(file), TensorStore(file)).translate(path.stem)
