"""Sequences whose length is known while loading, which exporters make from Python lists."""

from nbpasses.errors import ShapeError
from nbpasses.formats.limits import check_op_count
from nbpasses.formats.onnx.emitter import Emitter, Untranslatable, known, translates
from nbpasses.ir import Value


def _position(sequence: list[Value], position: Value, last: int) -> int:
    index = int(known(position, "position").item())
    if not -len(sequence) <= index <= last:
        raise ShapeError(f"position {index} is outside a sequence of {len(sequence)}")
    return index


@translates("SequenceConstruct", "SequenceEmpty")
def construct(b: Emitter, *tensors: Value, dtype: int = 0) -> list[Value]:
    return list(tensors)


@translates("SequenceAt", sequences=True)
def at(b: Emitter, sequence: list[Value], position: Value) -> Value:
    return sequence[_position(sequence, position, len(sequence) - 1)]


@translates("SequenceLength", sequences=True)
def length(b: Emitter, sequence: list[Value]) -> Value:
    return b.array(len(sequence), "int64")


@translates("SequenceInsert", sequences=True)
def insert(
    b: Emitter, sequence: list[Value], tensor: Value, position: Value | None = None
) -> list[Value]:
    index = _position(sequence, position, len(sequence)) if position else len(sequence)
    return [*sequence[:index], tensor, *sequence[index:]]


@translates("SequenceErase", sequences=True)
def erase(b: Emitter, sequence: list[Value], position: Value | None = None) -> list[Value]:
    rest = list(sequence)
    del rest[_position(sequence, position, len(sequence) - 1) if position else -1]
    return rest


@translates("ConcatFromSequence", sequences=True)
def concat(b: Emitter, sequence: list[Value], *, axis: int, new_axis: int) -> Value:
    parts = [b("unsqueeze", part, axes=[axis]) for part in sequence] if new_axis else sequence
    return b("concat", *parts, axis=axis)


@translates("SplitToSequence")
def split(
    b: Emitter, x: Value, sizes: Value | None = None, *, axis: int, keepdims: int
) -> list[Value]:
    if sizes is not None and sizes.shape != ():
        if not sizes.is_static:
            raise Untranslatable("its number of parts is only known at run time")
        check_op_count(sizes.size)
        return list(b.node("split", [x], {"axis": axis, "sections": sizes}, sizes.size).outputs)
    each, total = int(known(sizes, "size").item()) if sizes else 1, b.dim(x, axis)
    if isinstance(total, Value):
        raise Untranslatable("its number of parts is only known at run time")
    check_op_count(total // each)
    sections = [min(each, total - start) for start in range(0, total, each)]
    parts = b.node("split", [x], {"axis": axis, "sections": sections}, len(sections)).outputs
    return [part if sizes or keepdims else b("squeeze", part, axes=[axis]) for part in parts]
