"""The bodies of `op_cases`: each writes an op or an idiom on a given input."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from benchmarks.op_graphs import Writer

Body = Callable[[Writer, str], Any]
FLOAT = TensorProto.FLOAT
MAP = (1, 64, 56, 56)


def op(op_type: str, *operands: Any, **attrs: Any) -> Body:
    return lambda g, x: g.node(op_type, x, *operands, **attrs)


def conv(channels: int, filters: int, *taps: int, **attrs: Any) -> Body:
    return lambda g, x: g.conv(x, channels, filters, *taps, **attrs)


def upconv(channels: int, filters: int, *taps: int, stride: int, groups: int = 1) -> Body:
    attrs = {"strides": [stride] * len(taps), "pads": [(taps[0] - stride) // 2] * 2 * len(taps)}
    shape = (channels, filters // groups, *taps)
    return lambda g, x: g.ConvTranspose(x, g.weight(*shape), group=groups, **attrs)


def pool(op_type: str, *taps: int, stride: int = 1) -> Body:
    pads = [(count - 1) // 2 for count in taps] * 2
    return op(op_type, kernel_shape=taps, strides=[stride] * len(taps), pads=pads)


def resize(mode: str, *factors: float) -> Body:
    return op("Resize", "", [1.0, 1.0, *factors], mode=mode)


def linear(depth: int, filters: int) -> Body:
    return lambda g, x: g.MatMul(x, g.weight(depth, filters))


def snake(g: Writer, x: str) -> Any:
    alpha = np.linspace(0.5, 2, 64).reshape(64, 1)
    return g.Add(x, g.Mul(g.Pow(g.Sin(g.Mul(x, alpha)), 2.0), 1 / alpha))


def rms_norm(g: Writer, x: str) -> Any:
    mean_square = g.ReduceMean(g.Pow(x, 2.0), [-1])
    return g.Mul(g.weight(768), g.Mul(x, g.Div(1.0, g.Sqrt(g.Add(mean_square, 1e-6)))))


def rotary(g: Writer, x: str) -> Any:
    heads = g.Transpose(g.Reshape(x, [1, 256, 12, 64]), perm=[0, 2, 1, 3])
    low, high = (g.Slice(heads, [start], [start + 32], [3]) for start in (0, 32))
    turned = g.Concat(g.Neg(high), low, axis=3)
    return g.Add(g.Mul(heads, g.weight(256, 64)), g.Mul(turned, g.weight(256, 64)))


def channel_norm(g: Writer, x: str) -> Any:
    centred = g.Sub(x, g.ReduceMean(x, [1]))
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), [1]), 1e-6))
    return g.Add(g.Mul(g.weight(64, 1, 1), g.Div(centred, spread)), g.weight(64, 1, 1))


def group_norm(g: Writer, x: str) -> Any:
    normed = g.InstanceNormalization(g.Reshape(x, [0, 8, -1]), np.ones(8), np.zeros(8))
    return g.Add(g.Mul(g.Reshape(normed, MAP), g.weight(64, 1, 1)), g.weight(64, 1, 1))


def modulated_conv(g: Writer, x: str) -> Any:
    return g.Conv(x, g.Mul(g.weight(64, 64, 3, 3), g.input(1, 64, 1, 1)), pads=[1] * 4)


def unit_length(axis: int) -> Body:
    return lambda g, x: g.Div(x, g.Clip(g.ReduceL2(x, [axis]), 1e-12))


def response_norm(g: Writer, x: str) -> Any:
    size = g.ReduceL2(x, [2, 3])
    return g.Add(g.Mul(x, g.Div(size, g.Add(g.ReduceMean(size, [1]), 1e-6))), x)


def spatial_gate(g: Writer, x: str) -> Any:
    summary = g.Concat(g.ReduceMean(x, [1]), g.ReduceMax(x, [1]), axis=1)
    return g.Mul(x, g.Sigmoid(g.conv(summary, 2, 1, 7, 7)))


def peaks(g: Writer, x: str) -> Any:
    return g.Mul(x, g.Cast(g.Equal(pool("MaxPool", 3, 3)(g, x), x), to=FLOAT))


def masked_mean(g: Writer, x: str) -> Any:
    mask = g.Cast(g.input(8, 128, 1, dtype="int64", low=0, high=2), to=FLOAT)
    return g.Div(g.ReduceSum(g.Mul(x, mask), [1]), g.ReduceSum(mask, [1]))


def from_pixels(g: Writer, x: str) -> Any:
    planes = g.Div(g.Cast(g.Transpose(x, perm=[0, 3, 1, 2]), to=FLOAT), 255.0)
    return g.conv(planes, 3, 16, 3, 3, strides=[2, 2])


def to_pixels(g: Writer, x: str) -> Any:
    return g.Cast(g.Clip(g.Mul(x, 255.0), 0.0, 255.0), to=TensorProto.UINT8)


def warp(g: Writer, x: str) -> Any:
    return g.GridSample(x, g.input(1, 56, 56, 2, low=-1.05, high=1.05))


def align_boxes(g: Writer, x: str) -> Any:
    corners = g.Concat(g.input(100, 2, low=0, high=25), g.input(100, 2, low=30, high=55), axis=1)
    sizes = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    return g.RoiAlign(x, corners, np.zeros(100, np.int64), **sizes)


def glu(g: Writer, x: str) -> Any:
    signal, gate = g.Split(x, axis=1, num_outputs=2, results=2)
    return g.Mul(signal, g.Sigmoid(gate))


def box_bins(g: Writer, x: str) -> Any:
    bins = g.Transpose(g.Reshape(x, [1, 4, 16, 8400]), perm=[0, 2, 1, 3])
    return g.conv(g.Softmax(bins, axis=1), 16, 1, 1, 1)


def indices(g: Writer, *shape: int, below: int) -> str:
    return g.input(*shape, dtype="int64", low=0, high=below)


def every_index(*axes: Sequence[int]) -> Any:
    """The indices that PyTorch exports for an assignment to slices."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def update_cache(g: Writer, x: str) -> Any:
    return g.ScatterND(x, every_index([0], range(12), [100]), g.input(1, 12, 1, 64))


def assign_slice(g: Writer, x: str) -> Any:
    places = every_index([0], range(3), range(40), range(40), [0, 1])
    return g.ScatterND(x, places, g.Sigmoid(g.Slice(x, [0], [2], [4])))


def sum_edges(g: Writer, x: str) -> Any:
    nodes = g.Expand(indices(g, 10000, 1, below=2000), [10000, 64])
    return g.ScatterElements(x, nodes, g.input(10000, 64), reduction="add")


def scores(g: Writer, x: str) -> Any:
    return g.MatMul(x, g.Transpose(g.input(12, 512, 64), perm=[0, 2, 1]))


def attend(g: Writer, x: str) -> Any:
    products = g.MatMul(x, g.Transpose(g.input(1, 12, 512, 64), perm=[0, 1, 3, 2]))
    shares = g.Softmax(g.Add(g.Mul(products, 0.125), g.input(1, 1, 1, 512)))
    return g.MatMul(shares, g.input(1, 12, 512, 64))


def bilinear(g: Writer, x: str) -> Any:
    return g.Einsum(x, g.weight(32, 64, 64), g.input(256, 64), equation="bi,oij,bj->bo")


def suppress(g: Writer, x: str) -> Any:
    boxes = g.Concat(x, g.Add(x, g.input(1, 1000, 2, low=20, high=120)), axis=2)
    return g.NonMaxSuppression(boxes, g.input(1, 4, 1000, low=0, high=1), [200], [0.5], [0.25])


def recurrent(op_type: str, gates: int) -> Body:
    shape = (1, 64 * gates, 64)
    return lambda g, x: g.node(op_type, x, g.weight(*shape), g.weight(*shape), hidden_size=64)


def normalise(g: Writer, x: str) -> Any:
    return g.Div(g.Sub(x, g.weight(3)), [0.2, 0.3, 0.4])


def clipped_distances(g: Writer, x: str) -> Any:
    return g.Clip(g.Sub(x, indices(g, 1, 400, below=1000)), -64, 8)


def any_true(g: Writer, x: str) -> Any:
    return g.ReduceMax(g.Cast(x, to=TensorProto.INT32), [2])


def warp_colours(g: Writer, x: str) -> Any:
    return g.GridSample(x, g.input(1, 256, 256, 2, low=-1, high=1))


def take_scores(g: Writer, x: str) -> Any:
    return g.GatherElements(x, indices(g, 12, 256, 256, below=512), axis=2)


def mean_embedding(g: Writer, x: str) -> Any:
    return g.ReduceMean(g.Gather(g.weight(1000, 64), x), [1])
