"""One format for every layer."""

from collections.abc import Sequence
from operator import attrgetter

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


def _is_tied(table: Layer, layers: Sequence[Layer]) -> bool:
    """Whether a head has its weight. Exporters write that twice, so only its numbers tell."""
    form = attrgetter("filter_count", "depth", "region")
    heads = (each for each in layers if _is_head(each) and form(each) == form(table))
    # A bias is packed with the weight, which the table can then not share.
    unbiased = (each for each in heads if all(n.op != "add" for n in each.node.output.readers))
    return any(np.array_equal(table.filters(), head.filters()) for head in unbiased)


def _codes_for(layer: Layer, layers: Sequence[Layer], codes: str, is_tied: bool) -> tuple[str, str]:
    """Where the others get `codes` of under a byte; and why it keeps more bits, if it does."""
    if not layer.is_table:
        if codes == "int4" and _is_head(layer):
            return "int6", "it scores a vocabulary, which 4 bits would harm most"
        return codes, ""
    if is_tied:
        return "int6", ""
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
        wanted, reason, is_tied = format, "", layer.is_table and _is_tied(layer, layers)
        if code_bits(format.codes) < 8:
            codes, reason = _codes_for(layer, layers, format.codes, is_tied)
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
        report = report_of(layer, chosen.get(layer), reason)
        if is_tied and layer in chosen:
            report = report._replace(
                nbytes=0, reason="its rows are read from the vocabulary's head"
            )
        reports.append(report)
    return Quantized(with_narrow_layers(graph, chosen), reports)
