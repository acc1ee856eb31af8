"""What the samples tell of each layer: how each format would round it, and how much that matters.

Running the graph once for each layer and format would take too long. So a format's error is
measured on the layer alone, and one format's is also followed to the outputs, which gives the gain.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbpasses.ir import Array, Graph, Node, Value
from nbpasses.ir.narrow import NarrowWeight
from nbpasses.ops import attrs_of, emit
from nbpasses.ops.narrow import rounded
from nbpasses.ops.windows import windows
from nbpasses.progress import Progress
from nbpasses.quantization.formats import FOR_PRODUCTS, FOR_TABLES, FOR_UNSEEN
from nbpasses.quantization.layers import (
    Layer,
    Narrowed,
    all_nodes,
    can_hold,
    with_arithmetic,
    with_narrow_layers,
)
from nbpasses.quantization.measure import relative_norm, squares
from nbpasses.quantization.rounding import channel_sizes, equalizing_factors
from nbpasses.quantization.sample_models import model_for
from nbpasses.reference.feeds import Feeds
from nbpasses.rewrite import replace
from nbpasses.tuning.quantization import KEPT_BYTES, KEPT_ROWS, ROWS_TO_A_CHECK


class Inputs(NamedTuple):
    """What a layer read."""

    #: By its uses, on the first sample.
    shapes: dict[Layer, tuple[int, ...]]
    #: Some of what its filters met, as [rows, channels, taps]. A table has none.
    rows: Array


def layer_inputs(
    graph: Graph, layers: Sequence[Layer], samples: Sequence[Feeds], progress: Progress
) -> dict[Layer, Inputs]:
    if not layers:
        return {}
    tapped, rng = graph.copy(), np.random.default_rng(0)
    values = {value.name: value for value in (*tapped.values, *tapped.weights)}
    for use in (use for layer in layers for use in layer.uses):
        tapped.set_output(f"input of {use.place}", values[use.source.name])
    row_bytes = sum(layer.depth * layer.weight.dtype.itemsize for layer in layers)
    per_sample = min(KEPT_ROWS, KEPT_BYTES / row_bytes) / len(samples)
    model, rows = model_for(tapped, samples), {layer: list[Array]() for layer in layers}
    shapes = {layer: dict[Layer, tuple[int, ...]]() for layer in layers}
    for sample in progress.over(samples, "quantising: reading sample"):
        outputs = model.run(sample)
        for layer in layers:
            for use in layer.uses:
                x = outputs[f"input of {use.place}"]
                shapes[layer].setdefault(use, x.shape)
                rows[layer].append(_some_rows(use, x, math.ceil(per_sample / len(layer.uses)), rng))
    return {layer: Inputs(shapes[layer], np.concatenate(rows.pop(layer))) for layer in layers}


def _some_rows(layer: Layer, x: Array, count: int, rng: np.random.Generator) -> Array:
    def some(total: int) -> Array:
        return rng.choice(total, min(count, total), replace=False)

    if layer.is_table:
        return np.zeros(0)
    if layer.node.op == "matmul":
        matrix = x.reshape(-1, x.shape[-1], 1)
        rows = matrix[some(len(matrix))]
    else:
        down, across = windows(x.shape, layer.weight.shape[2:], **attrs_of(layer.node))
        places = len(x), down.count, across.count
        items, tops, lefts = np.unravel_index(some(math.prod(places)), places)
        ys, xs = down.positions[tops][:, :, None], across.positions[lefts][:, None, :]
        inside = (ys >= 0) & (ys < down.size) & (xs >= 0) & (xs < across.size)
        met = x[items[:, None, None], :, ys * inside, xs * inside] * inside[..., None]
        rows = np.moveaxis(met, 3, 1).reshape(len(items), x.shape[1], down.taps * across.taps)
    return np.asarray(rows[np.isfinite(rows).all((1, 2))])


def shared_factors(inputs: Mapping[Layer, Inputs]) -> dict[Layer, Array]:
    """Each layer's equalising factors. Layers that multiply the same values have the same."""
    readers: dict[tuple[Value, ...], list[Layer]] = {}
    for layer in inputs:
        if len(inputs[layer].rows):
            readers.setdefault(tuple(use.source for use in layer.uses), []).append(layer)
    factors: dict[Layer, Array] = {}
    for layers in readers.values():
        if len({layer.node.op for layer in layers}) == 1:  # Else their channels are other axes.
            weights = np.linalg.norm([channel_sizes(layer.filters()) for layer in layers], axis=0)
            shared = equalizing_factors(channel_sizes(inputs[layers[0]].rows), weights)
            factors |= dict.fromkeys(layers, shared)
    return factors


def fitted_formats(
    layer: Layer, rows: Array, factors: Array | None
) -> list[tuple[Narrowed, float]]:
    """The layer in each format, with the relative error of its result on some of `rows`.

    With no rows, the error is that of its weights.
    """
    filters, results = layer.filters(), []
    spare = -(-len(rows) // ROWS_TO_A_CHECK)
    fitted, checked = rows[: len(rows) - spare], rows[-spare:]
    exact = _product(checked, filters) if len(rows) else filters
    weights: dict[object, NarrowWeight] = {}
    for format in FOR_TABLES if layer.is_table else FOR_PRODUCTS if len(rows) else FOR_UNSEEN:
        if not can_hold(format, filters) or (format.equalized and factors is None):
            continue
        scaling = factors[:, None] if factors is not None and format.equalized else np.float32(1)
        if (key := (format.codes, format.block, format.equalized)) not in weights:
            samples = fitted * scaling if len(fitted) else None
            weights[key] = layer.narrowed(format, filters / scaling, samples)
        weight = with_arithmetic(weights[key], format)
        actual = layer.filters(weight)
        if len(rows):
            block = format.row_block or format.block or filters.shape[1]
            options = format.arithmetic, block if block < filters.shape[1] else None
            actual = _product(rounded(checked * scaling, 1, *options, weight.largest_step), actual)
        error = relative_norm(squares({"": actual}, {"": exact})[None])
        results.append((Narrowed(format, weight, factors if format.equalized else None), error))
    return results


def _product(rows: Array, filters: Array) -> Array:
    return np.asarray(np.tensordot(rows, filters, ((1, 2), (1, 2))))


def sensitivities(
    graph: Graph,
    groups: Sequence[Mapping[Layer, Narrowed]],
    samples: Sequence[Feeds],
    progress: Progress,
) -> list[float]:
    """For each group of layers, the outputs' error when only those have their narrow weights.

    One graph serves for all: each layer gives `wide + gate * (narrow - wide)`.
    """
    probe = graph.copy()
    nodes = all_nodes(probe)
    gates = [probe.add_input("gate", np.float32, ()) for _ in groups]
    for gate, group in zip(gates, groups, strict=True):
        for layer, narrowed in group.items():
            for use in layer.uses:
                _add_gate(probe, nodes[use.place][1], use.operand, narrowed.weight, gate)
    model, closed = model_for(probe, samples), {gate.name: np.float32(0) for gate in gates}
    records: list[list[Array]] = [[] for _ in groups]
    runs = [(sample, index) for sample in samples for index in range(len(groups))]
    for sample, index in progress.over(runs, "quantising: sensitivity"):
        if index == 0:
            expected = model.run({**sample, **closed})
        actual = model.run({**sample, **closed, gates[index].name: np.float32(1)})
        records[index].append(squares(actual, expected))
    return [relative_norm(np.array(record)) for record in records]


def _add_gate(graph: Graph, node: Node, operand: int, weight: NarrowWeight, gate: Value) -> None:
    def add(op: str, *operands: Value, **attrs: Any) -> Value:
        return emit(graph, op, operands, attrs, before=node).output

    inputs = list(node.inputs)
    wide = add(node.op, *inputs, **node.attrs)
    inputs[operand] = graph.add_weight("narrow", weight)
    change = add("subtract", add(node.op, *inputs, **node.attrs), wide)
    replace(graph, node, add("add", add("multiply", change, gate), wide))


def joint_error(
    graph: Graph, chosen: Mapping[Layer, Narrowed], samples: Sequence[Feeds], progress: Progress
) -> float:
    """The outputs' error with these layers narrow. No gate reaches into a branch or a loop."""
    wide, narrow = (model_for(each, samples) for each in (graph, with_narrow_layers(graph, chosen)))
    runs = progress.over(samples, "quantising: sensitivity of a branch, sample")
    return relative_norm(np.array([squares(narrow.run(each), wide.run(each)) for each in runs]))
