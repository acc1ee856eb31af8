"""Parse a model without reading its weights.

The protobuf fields that lead to large tensors are walked here. Each tensor's data is replaced by a
note of its place in the file, and `onnx` parses what is left.
"""

from collections.abc import Iterator

from google.protobuf.message import DecodeError
from onnx import ModelProto, StringStringEntryProto, TensorProto

from nbpasses.errors import FormatError
from nbpasses.formats.file_weight import OpenFile
from nbpasses.formats.limits import MAX_OPS, MAX_PROGRAM_BYTES, check_nesting, check_op_count
from nbpasses.units import format_bytes

# The key, in a tensor's `external_data`, of "field number, offset, length" in the model file.
EMBEDDED = "nbpasses.embedded"
RAW_DATA, FLOAT_DATA = 9, 4

_LARGE = 2**12
_PAGE = 2**14
_DAMAGED = "it is cut short, damaged or not an ONNX model: download or export it again"
# For each kind of message, the fields through which a tensor can be reached.
_INNER = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5


def parse_model(file: OpenFile) -> ModelProto:
    if file.size > MAX_PROGRAM_BYTES:
        raise FormatError(
            f"it is larger than the limit of {format_bytes(MAX_PROGRAM_BYTES)}: "
            "export it with external data"
        )
    model = parse_bytes(_Walker(file).slimmed("model", 0, file.size, 0))
    check_whole(model)
    return model


def parse_bytes(data: bytes) -> ModelProto:
    try:
        return ModelProto.FromString(data)
    except DecodeError:
        raise FormatError(_DAMAGED) from None


def check_whole(model: ModelProto) -> None:
    if not model.graph.output or not (model.opset_import or 0 < model.ir_version < 3):
        raise FormatError(f"it has no outputs or no opset, so {_DAMAGED}")


class _Walker:
    def __init__(self, file: OpenFile) -> None:
        self._file = file
        self._page, self._page_start = b"", 0
        self._nodes = 0

    def slimmed(self, kind: str, start: int, stop: int, depth: int) -> bytes:
        """The message at `start:stop`, without the data of its large tensors."""
        check_nesting(depth // 3 - 1)  # A graph, a node and an attribute make one level.
        pieces, copied, data_seen = [], start, False
        for number, field_start, begin, end in self._sized_fields(start, stop):
            inner = _INNER[kind].get(number)
            if inner == "node":
                self._nodes += 1
                check_op_count(self._nodes)
            if kind == "tensor" and number in (RAW_DATA, FLOAT_DATA):
                if data_seen:  # Data in several pieces is left to protobuf, which joins them.
                    return self._bytes(start, stop)
                data_seen, replacement = True, _note(number, begin, end)
            elif inner and end - begin >= _LARGE:
                content = self.slimmed(inner, begin, end, depth + 1)
                replacement = field_head(number, len(content)) + content
            else:
                continue
            pieces += [self._bytes(copied, field_start), replacement]
            copied = end
        return b"".join([*pieces, self._bytes(copied, stop)])

    def _sized_fields(self, position: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
        """Each length-prefixed field: its number, its start, and the span of its content."""
        for _ in range(8 * MAX_OPS):
            if position == stop:
                return
            start = position
            tag, position = self._number(position)
            if tag & 7 in (_VARINT, _SIZED):
                number, position = self._number(position)
                end = position + number if tag & 7 == _SIZED else position
            elif tag & 7 in (_FIXED_64, _FIXED_32):
                end = position + (8 if tag & 7 == _FIXED_64 else 4)
            else:
                break
            if end > stop or tag >> 3 == 0:
                break
            if tag & 7 == _SIZED:
                yield tag >> 3, start, position, end
            position = end
        raise FormatError(_DAMAGED)

    def _number(self, position: int) -> tuple[int, int]:
        """A varint, and the position after it."""
        if not self._page_start <= position <= self._page_start + len(self._page) - 10:
            self._page_start = position
            self._page = self._bytes(position, min(position + _PAGE, self._file.size))
        offset, number = position - self._page_start, 0
        for index, byte in enumerate(self._page[offset : offset + 10]):
            number |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return number, position + index + 1
        raise FormatError(_DAMAGED)

    def _bytes(self, start: int, stop: int) -> bytes:
        return self._file.read(start, stop - start).tobytes() if stop > start else b""


def _note(field: int, start: int, stop: int) -> bytes:
    entry = StringStringEntryProto(key=EMBEDDED, value=f"{field} {start} {stop - start}")
    return bytes(TensorProto(external_data=[entry]).SerializeToString())


def field_head(number: int, length: int) -> bytes:
    """What comes before the content of a length-prefixed field."""
    return _varint(number << 3 | _SIZED) + _varint(length)


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
