"""One format for every layer."""

import math
from collections.abc import Sequence

import numpy as np

from nbpasses.ir import Graph
from nbpasses.ir.narrow import NarrowWeight, code_bits
from nbpasses.progress import Progress
from nbpasses.quantization.formats import WITHOUT_SAMPLES, Format
from nbpasses.quantization.layers import (
    Layer,
    Narrowed,
    can_hold,
    layers_of,
    with_arithmetic,
    with_narrow_layers,
)
from nbpasses.quantization.result import Quantized, report_of
from nbpasses.tuning.quantization import MINOR_TABLE, VOCABULARY_SHAPE


def _is_head(layer: Layer) -> bool:
    return layer.node.op == "matmul" and layer.filter_count >= VOCABULARY_SHAPE * layer.depth


def _is_tied(table: Layer, head: Layer) -> bool:
    """Exporters write a tied weight twice, so only its numbers tell."""
    is_alike = (table.filter_count, table.depth) == (head.filter_count, head.depth)
    return is_alike and np.array_equal(table.filters(), head.filters())


def _why_bytes(layer: Layer, layers: Sequence[Layer]) -> str:
    """Why the layer keeps 8 bits where the others get 4."""
    if not layer.is_table:
        return "it scores a vocabulary, which 4 bits would harm most" * _is_head(layer)
    if layer.weight.nbytes < MINOR_TABLE * sum(each.weight.nbytes for each in layers):
        return "a small table gains little from 4 bits"
    is_tied = any(_is_tied(layer, head) for head in filter(_is_head, layers))
    return "it shares the weight that scores the vocabulary" * is_tied


def narrow_all(graph: Graph, format: Format, progress: Progress) -> Quantized:
    layers = layers_of(graph)
    chosen: dict[Layer, Narrowed] = {}
    reports = []
    for layer in progress.over(layers, "quantising: layer"):
        wanted, reason = format, ""
        if format.codes == "int4" and (reason := _why_bytes(layer, layers)):
            wanted = WITHOUT_SAMPLES["int8"]._replace(arithmetic=format.arithmetic)
        if layer.is_table:
            wanted = wanted._replace(arithmetic="float32")
        bits = layer.weight.bits if isinstance(layer.weight, NarrowWeight) else math.inf
        if bits <= code_bits(wanted.codes):
            reason = f"it already has {bits} bits"
        elif obstacle := layer.obstacle():
            reason = obstacle
        elif not can_hold(wanted, filters := layer.filters()):
            reason = f"{wanted.codes} cannot hold its largest weight"
        else:
            chosen[layer] = Narrowed(
                wanted, with_arithmetic(layer.narrowed(wanted, filters), wanted)
            )
        reports.append(report_of(layer, chosen.get(layer), reason))
    return Quantized(with_narrow_layers(graph, chosen), reports)
