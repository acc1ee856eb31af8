"""One format for every layer."""

from collections.abc import Sequence

import numpy as np

from nbpasses.ir import Graph
from nbpasses.ir.narrow import NarrowWeight, code_bits
from nbpasses.progress import Progress
from nbpasses.quantization.by_row import scale_by_row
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


def _codes_for(layer: Layer, layers: Sequence[Layer], codes: str) -> tuple[str, str]:
    """Where the others get `codes` of under a byte; and why it keeps more bits, if it does."""
    if not layer.is_table:
        is_spared = codes == "int4" and _is_head(layer)
        return (
            ("int6", "it scores a vocabulary, which 4 bits would harm most")
            if is_spared
            else (codes, "")
        )
    if any(_is_tied(layer, head) for head in filter(_is_head, layers)):
        return "int6", "it shares the weight that scores the vocabulary"
    if codes == "int6":
        return "int8", "a table of 6 bits would be held in bytes"
    is_minor = layer.weight.nbytes < MINOR_TABLE * sum(each.weight.nbytes for each in layers)
    return ("int8", "a small table gains little from 4 bits") if is_minor else (codes, "")


def narrow_all(
    graph: Graph, format: Format, progress: Progress, arithmetic: str | None = None
) -> Quantized:
    """Layers that already multiply bytes go on doing so, unless the user gave an `arithmetic`."""
    by_row = scale_by_row(graph, arithmetic if arithmetic in ("float32", "int16") else "int8")
    layers = layers_of(graph)
    chosen: dict[Layer, Narrowed] = {}
    reports = []
    for layer in progress.over(layers, "quantising: layer"):
        wanted, reason = format, ""
        if code_bits(format.codes) < 8:
            codes, reason = _codes_for(layer, layers, format.codes)
            codes = "int8" if codes == "int6" and format.arithmetic == "float32" else codes
            wanted = WITHOUT_SAMPLES[codes]._replace(arithmetic=format.arithmetic)
        if layer.is_table:
            wanted = wanted._replace(arithmetic="float32")
        weight = layer.weight
        if isinstance(weight, NarrowWeight) and weight.bits <= code_bits(wanted.codes):
            if weight.codes.key in by_row:
                chosen[layer] = Narrowed(Format(weight.format, weight.arithmetic), weight)
            else:
                reason = f"it already has {weight.bits} bits"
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
