"""Write a model's files, a piece of one weight at a time."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx import GraphProto, ModelProto, TensorProto

from nbpasses.errors import Error
from nbpasses.formats.file_weight import OpenFile
from nbpasses.formats.limits import MAX_PROGRAM_BYTES
from nbpasses.formats.onnx.structure import tensors_in
from nbpasses.formats.onnx.wire import RAW_DATA, field_head, parse_model
from nbpasses.formats.onnx.writer.tensors import Initializer
from nbpasses.formats.replacing import write_together

_GRAPH = ModelProto.DESCRIPTOR.fields_by_name["graph"].number
_INITIALIZER = GraphProto.DESCRIPTOR.fields_by_name["initializer"].number
# A smaller tensor stays in the model file: shape inference may need it, and reads no other file.
_LEAST_EXTERNAL_BYTES = 1024
# A runtime can map a tensor that starts on a page.
_PAGE = 4096


def write_model(
    path: Path, model: ModelProto, tensors: Sequence[Initializer], external: bool
) -> None:
    """The weights get a file of their own if `external`, or if protobuf cannot hold them."""
    contents = {}
    size = model.ByteSize() + sum(len(_head(tensor)) + tensor.nbytes for tensor in tensors)
    large = [tensor for tensor in tensors if tensor.nbytes >= _LEAST_EXTERNAL_BYTES]
    if large and (external or size + _PAGE > MAX_PROGRAM_BYTES):
        data_path, offset = _data_path(path), 0
        for tensor in large:
            tensor.header.data_location = TensorProto.EXTERNAL
            notes = {"location": data_path.name, "offset": offset, "length": tensor.nbytes}
            for key, content in notes.items():
                tensor.header.external_data.add(key=key, value=str(content))
            offset += tensor.nbytes + -tensor.nbytes % _PAGE
        contents[data_path] = _data_pieces(large)
        tensors = [t._replace(data=None) if t.header.external_data else t for t in tensors]
    write_together(contents | {path: _model_pieces(model, tensors)})


def _head(tensor: Initializer) -> bytes:
    """The graph's field for an initializer, up to its raw data."""
    head = tensor.header.SerializeToString()
    if tensor.data is not None:
        head += field_head(RAW_DATA, tensor.nbytes)
    return field_head(_INITIALIZER, len(head) + tensor.nbytes) + bytes(head)


def _model_pieces(model: ModelProto, tensors: Sequence[Initializer]) -> Iterator[bytes]:
    graph, heads = model.graph.SerializeToString(), list(map(_head, tensors))
    model.ClearField("graph")
    yield model.SerializeToString()
    yield field_head(_GRAPH, len(graph) + sum(map(len, heads)) + sum(t.nbytes for t in tensors))
    yield graph
    for head, tensor in zip(heads, tensors, strict=True):
        yield head
        yield from tensor.pieces()


def _data_pieces(tensors: Sequence[Initializer]) -> Iterator[bytes]:
    for tensor in tensors:
        yield from tensor.pieces()
        yield bytes(-tensor.nbytes % _PAGE)


def _data_path(model: Path) -> Path:
    """`NAME.onnx.data`, unless that would replace a file that is not this model's alone."""
    suffixes = itertools.chain(["data"], (f"{number}.data" for number in itertools.count(1)))
    paths = (model.with_name(f"{model.name}.{suffix}") for suffix in suffixes)
    return next(path for path in paths if not path.exists() or _readers(path) == [model])


def _readers(data: Path) -> list[Path]:
    """The models in its folder that keep weights in the file."""
    models = (path for path in data.parent.iterdir() if path.suffix.lower() == ".onnx")
    return [path for path in models if data in _data_files(path)]


def _data_files(model: Path) -> set[Path]:
    try:
        graph = parse_model(OpenFile(model)).graph
    except Error:
        return set()
    notes = (n for t in [*graph.initializer, *tensors_in(graph.node)] for n in t.external_data)
    return {model.parent / note.value for note in notes if note.key == "location"}
