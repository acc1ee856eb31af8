"""ONNX's types and tensors as dtypes, shapes and lazy weights."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, numpy_helper

from nbpasses.errors import FormatError, ShapeError
from nbpasses.formats.file_weight import FileWeight, OpenFile
from nbpasses.formats.files import beside, diagnose
from nbpasses.formats.limits import check_tensor
from nbpasses.formats.onnx.wire import EMBEDDED, FLOAT_DATA
from nbpasses.ir import (
    UNKNOWN,
    Array,
    ArrayWeight,
    DerivedWeight,
    Dim,
    DType,
    MissingWeight,
    Shape,
    Weight,
    format_shape,
)
from nbpasses.ir.narrow import NarrowWeight, reshaped

# By the names that ONNX's schemas use.
DTYPES: dict[str, DType] = {
    "float": np.dtype(np.float32),
    # bfloat16 weights stay narrow, and all other bfloat16 values are held in float32.
    "bfloat16": np.dtype(np.float32),
    "double": np.dtype(np.float64),
    **{name: np.dtype(name) for name in ("float16", "bool")},
    **{
        f"{sign}int{bits}": np.dtype(f"{sign}int{bits}")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}
_BYTE = np.dtype(np.uint8)
_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items()}


class Declared(NamedTuple):
    """A value's type. A `foreign` one, such as "string" or "sequence", has a stand-in dtype."""

    dtype: DType
    shape: Shape | None = None
    foreign: str | None = None


class ForeignWeight(MissingWeight):
    """A weight of a type that no op computes with. `nibbles` holds one of 4-bit integers.

    `stored` is for writing it back: its TensorProto, and its bytes if those are in a file.
    """

    def __init__(
        self,
        kind: Declared,
        shape: tuple[int, ...],
        stored: tuple[bytes, Weight | None],
        nibbles: Weight | None = None,
    ) -> None:
        reason = f"it has {kind.foreign} weights, a type that is not supported"
        super().__init__(kind.dtype, shape, reason)
        self.foreign, self.stored, self.nibbles = kind.foreign, stored, nibbles


def text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def named_type(name: str) -> Declared:
    if name in DTYPES:
        return Declared(DTYPES[name])
    return Declared(np.dtype(np.uint8), None, name)


def element_type(number: int) -> Declared:
    return named_type(_NAMES.get(number, f"type {number}"))


def declared_type(name: str, proto: TypeProto) -> Declared | None:
    """None where the file does not say."""
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        return named_type(kind.removesuffix("_type")) if kind else None
    tensor = proto.tensor_type
    if not tensor.elem_type:
        return None
    declared = element_type(tensor.elem_type)
    if not tensor.HasField("shape"):
        return declared
    shape: list[Dim] = []
    for dim in tensor.shape.dim:
        known = dim.HasField("dim_value") and dim.dim_value >= 0
        shape.append(dim.dim_value if known else text(dim.dim_param) or UNKNOWN)
    check_tensor(name, declared.dtype, shape)
    return declared._replace(shape=tuple(shape))


def _densified(values: Array, indices: Array, *, dims: tuple[int, ...]) -> Array:
    dense = np.zeros(dims, values.dtype)
    dense.flat[indices] = values
    return dense


def _as_bfloat16(halves: Array) -> Array:
    return np.asarray(halves.view(_BFLOAT16))


def unpacked(packed: Weight, bits: int, dtype: DType, shape: Sequence[int]) -> Weight:
    """Codes from bytes that each hold several, the first lowest. Each row may end in padding."""
    rows, length = math.prod(shape[:-1]), shape[-1]
    if packed.dtype != np.uint8 or packed.nbytes % rows or packed.nbytes * 8 < rows * length * bits:
        raise ShapeError(f"{packed.nbytes:,} bytes cannot hold {shape} codes of {bits} bits")
    options = {"bits": bits, "rows": rows, "length": length, "codes": dtype}
    return DerivedWeight(dtype, shape, _split_bytes, packed, **options)


def _split_bytes(packed: Array, *, bits: int, rows: int, length: int, codes: DType) -> Array:
    fields = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.asarray(np.stack(fields, axis=-1).reshape(rows, -1)[:, :length].view(codes))


class TensorStore:
    """The model file, and the external data files beside it. A model in memory has neither."""

    def __init__(self, model: OpenFile | None) -> None:
        self._model = model
        self._external: dict[str, OpenFile | Path] = {}

    def weight(self, tensor: TensorProto, name: str) -> Weight:
        kind, shape = element_type(tensor.data_type), tuple(tensor.dims)
        check_tensor(name, kind.dtype, shape)
        if tensor.data_type == TensorProto.BFLOAT16:
            halves = self._stored(tensor, name, np.dtype(np.uint16), shape)
            return NarrowWeight(DerivedWeight(_BFLOAT16, shape, _as_bfloat16, halves))
        if kind.foreign in ("int4", "uint4"):
            pairs = self._stored(tensor, name, np.dtype(np.uint8), ((math.prod(shape) + 1) // 2,))
            flat = unpacked(pairs, 4, np.dtype(kind.foreign), [math.prod(shape)])
            return ForeignWeight(kind, shape, self._as_it_is(tensor), reshaped(flat, shape))
        if kind.foreign:
            return ForeignWeight(kind, shape, self._as_it_is(tensor))
        return self._stored(tensor, name, kind.dtype, shape)

    def _as_it_is(self, tensor: TensorProto) -> tuple[bytes, Weight | None]:
        notes = {entry.key: entry.value for entry in tensor.external_data}
        header = TensorProto(data_type=tensor.data_type, dims=tensor.dims).SerializeToString()
        if tensor.data_location == TensorProto.EXTERNAL and notes.get("length", "").isdecimal():
            return header, self._external_weight(notes, _BYTE, (int(notes["length"]),))
        if EMBEDDED in notes and self._model:
            _, offset, length = map(int, notes[EMBEDDED].split())
            return header, FileWeight(self._model, offset, _BYTE, (length,))
        if notes:
            return header, MissingWeight(_BYTE, (0,), "the length of its data is not given")
        return tensor.SerializeToString(), None

    def _stored(
        self, tensor: TensorProto, name: str, dtype: DType, shape: tuple[int, ...]
    ) -> Weight:
        """The tensor's bytes, taken as `dtype` and `shape`."""
        notes = {entry.key: entry.value for entry in tensor.external_data}
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._external_weight(notes, dtype, shape)
            if EMBEDDED not in notes or self._model is None:
                array = numpy_helper.to_array(tensor)
                if array.dtype != dtype:
                    raw = numpy_helper.from_array(array).raw_data
                    array = np.frombuffer(raw, dtype).reshape(shape)
                return ArrayWeight(
                    array.view(np.uint8).astype(bool) if array.dtype == bool else array
                )
            field, offset, length = map(int, notes[EMBEDDED].split())
            if field == FLOAT_DATA and dtype != np.float32:
                raise ValueError("it holds floats")
            _check_length(length, dtype, shape)
            return FileWeight(self._model, offset, dtype, shape)
        except (TypeError, ValueError) as error:
            raise FormatError(
                f"the data of `{name}` does not fit its type, {dtype}{format_shape(shape)} "
                f"({error}): export the model again"
            ) from None

    def sparse_weight(self, tensor: SparseTensorProto, name: str) -> Weight:
        values, dims = self.weight(tensor.values, name), tuple(tensor.dims)
        check_tensor(name, values.dtype, dims)
        indices = self.weight(tensor.indices, name).array()
        try:
            places = indices.T if indices.ndim == 2 else np.unravel_index(indices, dims)
            flat = np.ravel_multi_index(tuple(places), dims).reshape(values.shape)
        except (TypeError, ValueError) as error:
            raise FormatError(f"the sparse tensor `{name}` has bad indices: {error}") from None
        return DerivedWeight(values.dtype, dims, _densified, values, ArrayWeight(flat), dims=dims)

    def _external_weight(
        self, notes: dict[str, str], dtype: DType, shape: tuple[int, ...]
    ) -> Weight:
        if "length" in notes:
            _check_length(int(notes["length"]), dtype, shape)
        location = text(notes.get("location", ""))
        if self._model is None:
            reason = f"its weights are in the file {location!r}: give `load` the model's path"
            return MissingWeight(dtype, shape, reason)
        file = self._open(self._model.path, location)
        if isinstance(file, Path):
            return MissingWeight(dtype, shape, f"the weights file {file} is missing")
        try:
            return FileWeight(file, int(notes.get("offset", 0)), dtype, shape)
        except FormatError:
            diagnose(file.path)
            raise

    def _open(self, model: Path, location: str) -> OpenFile | Path:
        """The file, or its path if it is absent."""
        if location not in self._external:
            path = beside(model, location)
            self._external[location] = OpenFile(path) if path.exists() else path
        return self._external[location]


def _check_length(length: int, dtype: DType, shape: tuple[int, ...]) -> None:
    if length != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it has {length:,} bytes")
