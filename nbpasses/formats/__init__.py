"""Model files in and out. The ONNX reader and writer are imported when they are first needed."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from nbpasses.forks import forks_deferred
from nbpasses.formats.files import PathLike, blaming, diagnose
from nbpasses.formats.locate import locate
from nbpasses.formats.paddle import Program, read_paddle
from nbpasses.formats.paddle import save as save_paddle
from nbpasses.formats.replacing import target_path
from nbpasses.ir import Graph
from nbpasses.ops import Shapes, with_shapes

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["Program", "load", "save"]


class Exported(Protocol):
    """What `torch.onnx.export` returns."""

    @property
    def model_proto(self) -> "ModelProto": ...


@forks_deferred()
def load(path: "PathLike | ModelProto | bytes | Exported", shapes: Shapes | None = None) -> Graph:
    """Read a Paddle or ONNX model, given its folder, its file or its files' common prefix.

    An ONNX model may also be given as a ModelProto, its bytes, or what `torch.onnx.export` returns.

    `shapes` gives inputs their shapes, `{"x": (1, 3, 960, 960)}`, or dimensions their sizes,
    `{"batch": 8}`. What it leaves out stays as the file declares it.
    """
    if isinstance(path, str | os.PathLike):
        file = locate(path)
        diagnose(file)
        with blaming(file):
            graph = _read(file)
    else:
        from nbpasses.formats.onnx import read_onnx_in_memory

        graph = read_onnx_in_memory(path)
    return graph if shapes is None else with_shapes(graph, shapes)


@forks_deferred()
def save(graph: Graph, path: PathLike) -> Path:
    """Write a graph, after any passes, and return the path of the network's file.

    A `path` that ends in `.onnx` gives an ONNX model. Any other gives Paddle's `.pdmodel` and
    `.pdiparams`: it is the former, their common prefix, or a folder. If saving fails, existing
    files stay as they were.
    """
    file = target_path(path)
    if file.suffix.lower() != ".onnx" or file.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        return save_paddle(graph, path)
    from nbpasses.formats.onnx.writer import save_onnx

    return save_onnx(graph.to_graph() if isinstance(graph, Program) else graph, file)


def _read(file: Path) -> Graph:
    with file.open("rb") as opened:
        # An ONNX file opens with its version number; a ProgramDesc never does.
        is_onnx = file.suffix.lower() == ".onnx" or opened.read(1) == b"\x08"
    if is_onnx:
        from nbpasses.formats.onnx import read_onnx

        return read_onnx(file)
    return read_paddle(file)
