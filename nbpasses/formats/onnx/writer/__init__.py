"""Write a graph as an ONNX model, in the standard's own ops."""

from pathlib import Path

from nbpasses.formats.files import blaming
from nbpasses.formats.onnx.declarations import declarations_of
from nbpasses.formats.onnx.writer import ops  # noqa: F401
from nbpasses.formats.onnx.writer.file import write_model
from nbpasses.formats.onnx.writer.model import written_model
from nbpasses.ir import Graph
from nbpasses.ir.verify import require_graph


def save_onnx(graph: Graph, path: Path) -> Path:
    require_graph(graph)
    model, tensors = written_model(graph)
    with blaming(path, "write"):
        write_model(path, model, tensors, declarations_of(graph).has_external_data)
    return path
