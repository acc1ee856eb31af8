"""Weights files: tensor records, back to back in the order of their names, or one to a file."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from nbpasses.errors import FormatError
from nbpasses.formats.file_weight import FileWeight, OpenFile
from nbpasses.formats.files import beside, blaming, diagnose
from nbpasses.formats.locate import OLD_PROGRAMS, OLD_WEIGHTS
from nbpasses.formats.paddle.blocks import DTYPE_CODES, Variable, dtype_of
from nbpasses.formats.paddle.schema import TensorDesc
from nbpasses.ir import MissingWeight, Weight, format_shape

_MAX_LOD_LEVELS = 16
_MAX_DESC_BYTES = 4096
_MISMATCH = "it is damaged, or belongs to another model"


@dataclass(frozen=True)
class Record:
    """A weight, and the bytes that stood before it in its file, if it came from one."""

    weight: Weight
    header: bytes | None = None


def read_weights(model: Path, variables: Iterable[Variable]) -> dict[str, Record]:
    """The weights of the model file `model`. Those with no file are `MissingWeight`s."""
    wanted = {v.name: v for v in sorted(variables, key=lambda v: v.name) if v.is_weight}
    if not wanted:
        return {}
    is_old = model.name in OLD_PROGRAMS
    names = [*(OLD_WEIGHTS if is_old else ()), model.with_suffix(".pdiparams").name]
    for path in map(model.with_name, names):
        if path.exists():
            return _read_file(path, wanted.values())
    records: dict[str, Record] = {}
    for name, variable in wanted.items():
        path = beside(model, name) if is_old else path
        if is_old and path.exists():
            records |= _read_file(path, [variable])
        else:
            shape = [dim if isinstance(dim, int) else 1 for dim in variable.shape or ()]
            reason = f"the weights file {path} is missing"
            records[name] = Record(MissingWeight(variable.dtype, shape, reason))
    return records


def _read_file(path: Path, variables: Iterable[Variable]) -> dict[str, Record]:
    diagnose(path)
    file, offset, records = OpenFile(path), 0, {}
    with blaming(path):
        for variable in variables:
            weight, header = _read_record(file, offset, variable)
            records[variable.name] = Record(weight, header)
            offset += len(header) + weight.nbytes
        if offset != file.size:
            raise FormatError(
                f"it has {file.size - offset:,} bytes beyond the model's weights: {_MISMATCH}"
            )
    return records


def _read_record(file: OpenFile, start: int, variable: Variable) -> tuple[FileWeight, bytes]:
    damaged = FormatError(f"there is no tensor where `{variable.name}` should be: {_MISMATCH}")
    version, levels = struct.unpack("<IQ", file.read(start, 12).data)
    if version or levels > _MAX_LOD_LEVELS:
        raise damaged
    offset = start + 12
    for _ in range(levels):
        offset += 8 + struct.unpack("<Q", file.read(offset, 8).data)[0]
    version, length = struct.unpack("<Ii", file.read(offset, 8).data)
    if version or not 0 < length <= _MAX_DESC_BYTES:
        raise damaged
    header = file.read(start, offset + 8 + length - start).tobytes()
    try:
        desc = TensorDesc.FromString(header[-length:])
    except DecodeError:
        raise damaged from None
    found = Variable(variable.name, dtype_of(desc.data_type), tuple(desc.dims))
    if not _agree(variable, found):
        raise FormatError(
            f"it holds {found.dtype}{format_shape(found.shape)} where the model has "
            f"`{variable.name}`, {variable.dtype}{format_shape(variable.shape)}: {_MISMATCH}"
        )
    return FileWeight(file, start + len(header), found.dtype, desc.dims), header


def _agree(declared: Variable, found: Variable) -> bool:
    # Before Paddle 2.5, one number was stored with the shape [1].
    own, other = declared.shape or (1,), found.shape or (1,)
    # PaddleSlim stores a vector of scales as a row, and codes in a weight declared as floats.
    if declared.name.endswith(("@scale", "@zero_point")) and other == (1, *own):
        other = own
    is_quantized = declared.dtype == np.float32 and found.dtype == np.int8
    return (
        (declared.dtype == found.dtype or is_quantized)
        and len(own) == len(other)
        and all(isinstance(a, str) or a == b for a, b in zip(own, other, strict=True))
    )


def combined_file(records: Mapping[str, Record]) -> Iterator[bytes | memoryview]:
    """The contents of a `.pdiparams`, one piece at a time."""
    for name in sorted(records):
        weight, header = records[name].weight, records[name].header
        if header is None:
            code = DTYPE_CODES[weight.dtype.name]
            desc = TensorDesc(data_type=code, dims=weight.shape).SerializeToString()
            header = struct.pack("<IQIi", 0, 0, 0, len(desc)) + desc
        yield header
        yield np.ravel(weight.array()).view(np.uint8).data
