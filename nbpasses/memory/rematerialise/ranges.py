"""Find a tensor's range as its rows go by: the range of all rows is that of their extremes."""

from typing import Any

from nbpasses.ir import Graph, Value
from nbpasses.ops.emit import emit


def range_by_rows(graph: Graph, value: Value) -> None:
    """Afterwards no `choose_quantization` needs the value whole, and each gives the same scale."""
    maker, rank = value.producer, len(value.dims)
    if maker is None or rank < 2:
        return
    channels = 1 if rank == 4 else rank - 1

    def emitted(op: str, *operands: Value, **attrs: Any) -> Value:
        node = emit(graph, op, operands, attrs, name=f"{reader.name}.{op}", before=reader)
        node.hints.update(maker.hints)
        return node.output

    for reader in [each for each in value.readers if each.op == "choose_quantization"]:
        extremes = [emitted(op, value, axes=(channels,), keepdim=True) for op in ("min", "max")]
        graph.set_inputs(reader, [emitted("concat", *extremes, axis=channels)])
