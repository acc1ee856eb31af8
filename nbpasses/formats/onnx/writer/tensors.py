"""Our dtypes and weights as ONNX's types and tensors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto, TypeProto, helper

from nbpasses.formats.emitter import Untranslatable
from nbpasses.formats.onnx.tensors import ForeignWeight
from nbpasses.ir import UNKNOWN, Shape, Weight

_PIECE_BYTES = 2**24


def type_number(dtype: DTypeLike) -> int:
    name = np.dtype(dtype).name
    name = {"float32": "float", "float64": "double"}.get(name, name).upper()
    if name not in TensorProto.DataType.keys():  # noqa: SIM118 - not a dict
        raise Untranslatable(f"ONNX has no {np.dtype(dtype)} tensors")
    return int(TensorProto.DataType.Value(name))


def tensor_type(dtype: DTypeLike, shape: Shape | None) -> TypeProto:
    dims = None if shape is None else [None if dim == UNKNOWN else dim for dim in shape]
    return helper.make_tensor_type_proto(type_number(dtype), dims)


class Initializer(NamedTuple):
    """A tensor whose raw data is read, piece by piece, only as the file is written."""

    header: TensorProto
    #: None if the header holds the data too.
    data: Weight | None

    @property
    def _is_nibbles(self) -> bool:
        return self.data is not None and self.data.dtype.name in ("int4", "uint4")

    @property
    def nbytes(self) -> int:
        return 0 if self.data is None else -(-self.data.nbytes // (1 + self._is_nibbles))

    def pieces(self) -> Iterator[bytes]:
        for piece in self.data.pieces(_PIECE_BYTES) if self.data else ():
            if self._is_nibbles:
                codes = np.pad(piece.view(np.uint8) & 15, (0, piece.size % 2))
                piece = codes[::2] | codes[1::2] << 4
            yield piece.tobytes()


def initializer(name: str, weight: Weight) -> Initializer:
    if isinstance(weight, ForeignWeight) and weight.stored:
        header, data = TensorProto.FromString(weight.stored[0]), weight.stored[1]
        header.name = name
        return Initializer(header, data)
    header = TensorProto(name=name, data_type=type_number(weight.dtype), dims=weight.shape)
    return Initializer(header, weight)
