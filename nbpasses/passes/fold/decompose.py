"""Ops in terms of others that have a fast kernel.

lrn(x)                     =  x * exp(-beta * log(bias + alpha * average of x^2 along the channels))
matmul(x, vector)          =  squeeze(matmul(x, column))           and likewise on the left
matmul(x, y)               =  a sum of products of parts           for a very long inner axis
cumsum(x, reverse)         =  flip(cumsum(flip(x)))                and by a shift if exclusive
pad(x, reflect)            =  concat(flip(start), x, flip(end))    for one long or any open axis
interpolate(x, nearest)    =  reshape(expand(x))                   one long axis, a whole factor
pools                      :  see `decompose_pools.py`
interpolate(signal)        =  interpolate(an image of one column)  for an open length
tile(x, batch, 1, ...)     =  reshape(expand(x))                   for an open batch
concat(x, empty, y)        =  concat(x, y)
sum(integers(mask))        =  integers(sum(floats(mask)))          and likewise max and others
tril(x)                    =  where(column <= row, x, 0)           and likewise triu and one_hot
conv(x, padding)           =  conv(pad(x))                         for a frame of very many taps
conv_transpose(x, stride)  =  reshape(conv(x)), a filter for each phase   for a thin signal
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nbpasses.ir import Array, DerivedWeight, Graph, Node, Value
from nbpasses.ir.sizes import is_open, larger, surely_ascending, typical
from nbpasses.kernels.common.images import MAX_TAPS
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.dims import with_dim
from nbpasses.ops.registry import is_builtin
from nbpasses.ops.windows import windows
from nbpasses.passes.fold.decompose_pools import adaptive_pool, pool, summed
from nbpasses.passes.fold.writer import EXACT, Writer
from nbpasses.rewrite import NodePass, Record, precision_of, register_pass, replace
from nbpasses.tuning.kernels import FEW_LANES
from nbpasses.tuning.numbers import MAX_SUMMED_TERMS
from nbpasses.tuning.passes import LONG_SIGNAL, MAX_PARTIAL_SUMS


def _lrn(
    op: Writer, x: Value, *, size: int, alpha: float, beta: float, bias: float
) -> Value | None:
    if bias <= 0 or alpha < 0:
        return None
    ones, zeros = (1,) * (len(x.dims) - 2), (0,) * (len(x.dims) - 2)
    window = {"kernel": (size, *ones), "stride": (1, *ones), "dilation": (1, *ones)}
    padding = ((size - 1) // 2, *zeros, size // 2, *zeros)
    squares = op("unsqueeze", op("square", x), axes=(1,))
    total = op("squeeze", summed(op, squares, padding=padding, **window), axes=(1,))
    logarithm = op("log", op("scale", total, scale=alpha / size, bias=bias))
    return op("multiply", op("exp", op("scale", logarithm, scale=-beta)), x)


def _parts_of_sum(depth: int) -> list[slice]:
    length = max(MAX_SUMMED_TERMS, math.ceil(typical(depth) / MAX_PARTIAL_SUMS))
    starts = list(range(0, typical(depth), length))
    if is_open(depth):
        starts = [depth * part // len(starts) for part in range(len(starts))]
    return list(itertools.starmap(slice, itertools.pairwise([*starts, depth])))


def _matmul(
    op: Writer, x: Value, y: Value, *, transpose_x: bool, transpose_y: bool
) -> Value | None:
    has_vector = min(len(x.dims), len(y.dims)) == 1
    depth = x.dims[-2 if transpose_x and len(x.dims) > 1 else -1]
    if not has_vector and surely_ascending(depth, MAX_SUMMED_TERMS):
        return None
    if len(x.dims) == 1:
        x, transpose_x = op("reshape", x, shape=(1, -1)), False
    if len(y.dims) == 1:
        y, transpose_y = op("reshape", y, shape=(-1, 1)), False
    is_long, total = not surely_ascending(depth, MAX_SUMMED_TERMS), None
    for cut in _parts_of_sum(depth) if is_long else [slice(None)]:
        left, right = x, y
        if is_long:
            left = op.part(x, len(x.dims) - 1 - transpose_x, cut)
            right = op.part(y, len(y.dims) - 2 + transpose_y, cut)
        product = op("matmul", left, right, transpose_x=transpose_x, transpose_y=transpose_y)
        total = product if total is None else op("add", total, product)
    assert total is not None
    return op("reshape", total, shape=op.node.output.dims) if has_vector else total


def _cumsum(op: Writer, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Value | None:
    if not (exclusive or reverse) or x.dims[axis] == 1:
        return None
    x = op.part(x, axis, slice(None, None, -1)) if reverse else x
    if exclusive:
        pads = [int(index == axis % len(x.dims)) for index in range(2 * len(x.dims))]
        x = op("pad", op.part(x, axis, slice(-1)), pads=pads)
    totals = op("cumsum", x, axis=axis)
    return op.part(totals, axis, slice(None, None, -1)) if reverse else totals


def _is_long(dims: tuple[int, ...], axis: int) -> bool:
    """An open axis counts, as only an image's kernels have tables for more than one size."""
    return len(dims) != 4 if is_open(dims[axis]) else dims[axis] > LONG_SIGNAL


def _pad(op: Writer, x: Value, *, pads: tuple[int, ...], mode: str, value: float) -> Value | None:
    """Shorter axes are padded from a table of sources, which here would outweigh the signal."""
    rank = len(x.dims)
    sides = {axis: pads[axis::rank] for axis in range(rank) if any(pads[axis::rank])}
    if mode == "constant" or is_open(*pads) or not sides or min(pads) < 0:
        return None
    if is_open(*(x.dims[axis] for axis in sides)):  # Only an image's kernel serves any size.
        if rank == 4 and min(sides) > 1 and mode != "wrap":
            return None
    elif mode != "reflect" or len(sides) > 1 or not _is_long(x.dims, *sides):
        return None
    if mode != "edge" and any(x.dims[axis] <= max(side) for axis, side in sides.items()):
        return None
    for axis, (before, after) in sides.items():
        start = [_border(op, x, axis, before, mode, is_start=True)] if before else []
        end = [_border(op, x, axis, after, mode, is_start=False)] if after else []
        x = op("concat", *start, x, *end, axis=axis)
    return x


def _border(op: Writer, x: Value, axis: int, count: int, mode: str, is_start: bool) -> Value:
    start, end = {
        "reflect": (slice(count, 0, -1), slice(-2, -2 - count, -1)),
        "wrap": (slice(-count, None), slice(count)),
        "edge": (slice(1), slice(-1, None)),
    }[mode]
    taken = op.part(x, axis, start if is_start else end)
    return op("expand", taken, shape=with_dim(x.dims, axis, count)) if mode == "edge" else taken


def _interpolate(op: Writer, x: Value, **attrs: Any) -> Value | None:
    return _repeat(op, x, attrs) or _resize_as_image(op, x, attrs)


def _resize_as_image(op: Writer, x: Value, attrs: dict[str, Any]) -> Value | None:
    """Only an image's kernel serves more than one size."""
    if len(x.dims) != 3 or not is_open(x.dims[2], op.node.output.dims[2]):
        return None
    lengths = {name: attrs[name] and (*attrs[name], 1) for name in ("size", "scale")}
    image = op("interpolate", op("unsqueeze", x, axes=(3,)), **attrs | lengths)
    return op("squeeze", image, axes=(3,))


def _repeat(op: Writer, x: Value, attrs: dict[str, Any]) -> Value | None:
    """A resize reads a table of sources, which for a long signal would outweigh the arena."""
    dims, scale = op.node.output.dims, attrs["scale"]
    axes = [axis for axis, size in enumerate(x.dims) if size != dims[axis]]
    if len(axes) != 1 or dims[axes[0]] % x.dims[axes[0]] or not _is_long(dims, axes[0]):
        return None
    (axis,), factor = axes, int(dims[axes[0]] // x.dims[axes[0]])
    # Paddle multiplies by a rounded `1 / factor`, which is exact for a power of two.
    divides = attrs["coordinates"] == "asymmetric"
    divides |= attrs["coordinates"] == "paddle" and factor.bit_count() == 1
    is_whole = not scale or (
        scale[axis - len(dims)] == math.prod(scale) == factor and min(scale) >= 1
    )
    if (attrs["mode"], attrs["rounding"]) != ("nearest", "floor") or not divides or not is_whole:
        return None
    spread = (*x.dims[: axis + 1], factor, *x.dims[axis + 1 :])
    repeated = op("expand", op("unsqueeze", x, axes=(axis + 1,)), shape=spread)
    return op("reshape", repeated, shape=dims)


def _concat(op: Writer, *parts: Value, axis: int) -> Value | None:
    """As with a decoder's cache before its first token."""
    filled = [part for part in parts if part.size]
    return op("concat", *filled, axis=axis) if len(filled) < len(parts) else None


def _tile(op: Writer, x: Value, *, repeats: tuple[int, ...]) -> Value | None:
    """A broadcast can be made for one slice of the batch at a time."""
    if not is_open(*repeats[:1]) or any(count != 1 for count in repeats[1:]):
        return None
    copies = op("expand", x, shape=(repeats[0], *x.dims))
    return op("reshape", copies, shape=op.node.output.dims)


def _triangle(op: Writer, x: Value, *, diagonal: int) -> Value | None:
    rows, columns = x.dims[-2:]
    if is_open(rows, columns, diagonal) or rows + columns > EXACT:  # Its own kernel has no table.
        return None
    start = diagonal if is_open(rows, columns, diagonal) else max(-rows, min(diagonal, columns))
    edge = op("unsqueeze", op.counting(rows, start), axes=(1,))
    test = "less_equal" if op.node.op == "tril" else "greater_equal"
    return op("where", op(test, op.counting(columns), edge), x, op.constant(0))


def _one_hot(op: Writer, indices: Value, *, depth: int) -> Value | None:
    if is_open(depth) or depth >= EXACT:
        return None
    numbers = op("reshape", op("cast", indices, dtype="float32"), shape=(*indices.dims, 1))
    from_end = op("less_than", numbers, op.constant(0))
    places = op("where", from_end, op("scale", numbers, bias=depth), numbers)
    return op("equal", places, op.counting(depth))


def _conv(op: Writer, x: Value, weight: Value, *bias: Value, **attrs: Any) -> Value | None:
    rows, columns = windows(x.dims, weight.dims[2:], **attrs)
    pads = (0, 0, rows.before, columns.before, 0, 0, rows.after, columns.after)
    plain = (attrs["groups"], attrs["dilation"]) == (1, (1, 1))
    if rows.taps * columns.taps <= MAX_TAPS or not plain or not any(pads) or not weight.weight:
        return None
    return op("conv2d", op("pad", x, pads=pads), weight, *bias, stride=attrs["stride"])


def _phases_as_filters(weight: Array, *, stride: int) -> Array:
    depth, filters = weight.shape[:2]
    by_phase = weight.reshape(depth, filters, -1, stride)[:, :, ::-1]
    return by_phase.transpose(3, 1, 0, 2).reshape(stride * filters, depth, -1, 1)


def _conv_transpose(
    op: Writer, x: Value, weight: Value, *bias: Value, **attrs: Any
) -> Value | None:
    (depth, filters, taps, across), (items, _, height, width) = weight.dims, op.node.output.dims
    stride, top = attrs["stride"][0], attrs["padding"][0]
    signal = (x.dims[3], across, width, attrs["groups"], attrs["dilation"][0]) == (1,) * 5
    count = taps // stride
    if (
        not signal
        or taps % stride  # Zeros in place of the missing taps would spread a NaN.
        or not weight.weight
        or filters >= FEW_LANES
        or stride * filters < FEW_LANES
        or count > MAX_TAPS
    ):
        return None
    shape = (stride * filters, depth, count, 1)
    phases = DerivedWeight(weight.dtype, shape, _phases_as_filters, weight.weight, stride=stride)
    after = larger(0, -(-(top + height) // stride) - x.dims[2])
    kernel = op.graph.add_weight(f"{weight.name}.phases", phases)
    frames = op("conv2d", x, kernel, padding=(count - 1, 0, after, 0))
    samples = op(
        "reshape", op("transpose", frames, perm=(0, 2, 3, 1)), shape=(items, -1, 1, filters)
    )
    kept = op("slice", samples, starts=(top,), ends=(top + height,), axes=(1,))
    result = op("transpose", kept, perm=(0, 3, 1, 2))
    return op("add", result, op("reshape", *bias, shape=(-1, 1, 1))) if bias else result


def _count_in_floats(op: Writer) -> Value | None:
    """Float32 is reduced in vectors and in bands, and it counts a mask exactly."""
    node, maker = op.node, op.node.inputs[0].producer
    if maker is None or maker.op != "cast" or maker.epilogue or maker.inputs[0].dtype != bool:
        return None
    if node.inputs[0].size >= EXACT or node.inputs[0].dtype not in ("int32", "int64"):
        return None
    result = op(node.op, op("cast", maker.inputs[0], dtype="float32"), **node.attrs)
    wanted = node.output.dtype
    return result if result.dtype == wanted else op("cast", result, dtype=wanted.name)


_ANY_DTYPE = ("one_hot", "concat")
_COUNTS = ("sum", "max", "min", "cumsum", "argmax", "argmin")
_RULES: dict[str, Callable[..., Value | None]] = {
    "lrn": _lrn,
    "tril": _triangle,
    "triu": _triangle,
    "one_hot": _one_hot,
    "tile": _tile,
    "matmul": _matmul,
    "cumsum": _cumsum,
    "pad": _pad,
    "interpolate": _interpolate,
    "pool_nd": pool,
    "adaptive_pool2d": adaptive_pool,
    "concat": _concat,
    "conv2d": _conv,
    "conv2d_transpose": _conv_transpose,
}


@register_pass
@dataclass(frozen=True)
class DecomposePass(NodePass):
    """Write an op that would run on NumPy, or leave most lanes empty, as ops with fast kernels."""

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        known = node.op in _RULES or node.op in _COUNTS
        if not known or node.epilogue or node.dynamic_attrs or not is_builtin(OPS[node.op]):
            return
        values = node.inputs + node.outputs
        sized = node.outputs if node.op == "concat" else values
        if not all(value.is_static for value in values) or not all(v.size for v in sized):
            return
        op, operands = Writer(graph, node, precision_of(graph, record)), node.operands
        if node.op in _RULES and (operands[0].dtype == "float32" or node.op in _ANY_DTYPE):
            result = _RULES[node.op](op, *operands, **attrs_of(node))
        else:
            result = _count_in_floats(op) if node.op in _COUNTS else None
        if result is not None:
            record.did(node, f"its `{node.op}` is now ops that have a fast kernel", node.op)
            replace(graph, node, result)
