"""One-node models at the edges of their ops' definitions, with ONNX Runtime's answers."""

from typing import NamedTuple

import numpy as np
from onnx import helper

from tests.formats.onnx.models import model_from

F, INTS = np.float32, np.int64


class Corner(NamedTuple):
    """`y = body(x, ...)`. `others` are weights, except those named in `fed`."""

    body: str
    x: np.ndarray
    others: dict
    expected: list
    opset: int = 18
    fed: tuple = ()

    def model(self, open_sizes):
        weights = {name: array for name, array in self.others.items() if name not in self.fed}
        model = model_from(f"g () => () {{ {self.body} }}", self.opset, **weights)
        model.opset_import.add(domain="com.microsoft", version=1)
        for name, array in self.feeds.items():
            shape = [f"{name}{axis}" for axis in range(array.ndim)]
            shape = shape if open_sizes or not array.size else array.shape
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        model.graph.output.add(name="y")
        return model

    @property
    def feeds(self):
        return {"x": self.x} | {name: self.others[name] for name in self.fed}

    def check(self, actual):
        expected = np.array(self.expected)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


def image(height, width):
    return np.arange(height * width, dtype=F).reshape(1, 1, height, width)


def resize(scale, expected, options, width=10, opset=18):
    body = f"y = Resize<{options}>(x, {', ' * (opset > 10)}s)"
    return Corner(body, image(1, width), {"s": F([1, 1, 1, scale])}, [[[expected]]], opset)


def backwards(start, end, expected, fed=()):
    bounds = {"s": INTS([start]), "e": INTS([end]), "a": INTS([-1]), "d": INTS([-1])}
    return Corner("y = Slice(x, s, e, a, d)", image(1, 3)[0, 0], bounds, [expected], fed=fed)


def without_axes(op, expected):
    return Corner(f"y = {op}(x, a)", image(2, 2)[0], {"a": INTS([])}, expected, fed=("a",))


def tall_pool(op, expected, opset=18):
    body = f"y = {op} kernel_shape = [3, 2], strides = [3, 2]>(x)"
    return Corner(body, image(2, 4), {}, [[[expected]]], opset)


def sampled(padding, expected):
    body = f'y = GridSample<mode = "nearest", padding_mode = "{padding}">(x, g)'
    grid = F([[[[-1.5, 0], [-0.5, 0], [0, 0], [0.5, 0], [1.5, 0]]]])
    return Corner(body, image(1, 4) + 10, {"g": grid}, [[[expected]]])


FLOOR = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
ROUNDED = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
CORNERS = {
    "nearest by 1.2": resize(1.2, [0, 0, 1, 2, 3, 4, 5, 5, 6, 7, 8, 9], FLOOR),
    "nearest by 0.8": resize(0.8, [0, 1, 2, 3, 5, 6, 7, 8], FLOOR),
    "nearest by 0.7, centred": resize(0.7, [0, 2, 3, 4, 6, 7, 9], 'mode = "nearest"'),
    "opset 10 shrinks upwards": resize(0.8, [0, 2, 3, 4, 5, 7, 8, 9], 'mode = "nearest"', opset=10),
    "nearest to the same size": resize(1.05, [0, 1, 2, 3], FLOOR, width=4),
    "linear to the same size": resize(1.05, [0, 1, 2, 3], 'mode = "linear"', width=4),
    "cubic to the same size": resize(1.05, [0, 1, 2, 3], 'mode = "cubic"', width=4),
    "slice from before the start": backwards(-9, -99, [0]),
    "slice from a computed start": backwards(-9, -99, [0], fed=("s", "e")),
    "slice back to no end": backwards(1, 2**63 - 1, [1, 0]),
    "sum with no axes": without_axes("ReduceSum", [[[6]]]),
    "sum that may do nothing": without_axes("ReduceSum<noop_with_empty_axes = 1>", image(2, 2)[0]),
    "squeeze with no axes": without_axes("Squeeze", [[0, 1], [2, 3]]),
    "tall maximum": tall_pool("MaxPool<", [5, 7]),
    "tall average": tall_pool("AveragePool<", [2.5, 4.5]),
    "tall whole average": tall_pool("AveragePool<count_include_pad = 1,", [10 / 6, 3]),
    "tall average in opset 19": tall_pool("AveragePool<count_include_pad = 1,", [2.5, 4.5], 19),
    "quantised whole average": Corner(
        "y = com.microsoft.QLinearAveragePool<kernel_shape = [3, 3], strides = [2, 2], "
        "pads = [1, 1, 1, 1], ceil_mode = 1, count_include_pad = 1>(x, s, z, s, z)",
        np.full((1, 1, 4, 4), 90, np.uint8),
        {"s": F(1), "z": np.uint8(0)},
        [[[[40, 60, 20], [60, 90, 30], [20, 30, 10]]]],
    ),
    "empty boxes": Corner(
        "y = RoiAlign(x, r, i)",
        np.ones((1, 8, 4, 4), F),
        {"r": F([[2, 2, 2, 2], [3, 1, 3, 3], [1, 1, 3, 3]]), "i": INTS([0, 0, 0])},
        np.tile(F([0, 0, 1])[:, None, None, None], (1, 8, 1, 1)),
    ),
    "ties in a grid": sampled("zeros", [0, 10, 12, 12, 0]),
    "reflected ties in a grid": sampled("reflection", [11, 10, 12, 12, 13]),
    "fewer indices than data": Corner(
        "y = GatherElements(x, i)",
        np.arange(12, dtype=F).reshape(2, 2, 3),
        {"i": np.ones((1, 2, 2), INTS)},
        [[[6, 7], [9, 10]]],
    ),
    "quantised halves": Corner(
        ROUNDED, F([0.25, 0.75, 1.25, -0.25, 99]), {"s": F(0.5), "z": np.int8(1)}, [0, 1, 1, 0, 63]
    ),
    "rounded halves": Corner(
        "y = Round(x)", F([0.5, 1.5, -2.5, 0.49999997, 8388609]), {}, [0, 2, -2, 0, 8388609]
    ),
    "range by 0.02": Corner(
        "r = Range(a, b, c) y = Add(x, r)",
        F([0]),
        {"a": F(0), "b": F(1), "c": F(0.02)},
        np.arange(51) * 0.02,
    ),
    "stretched dividend": Corner(
        "q = Div(x, d) y = Floor(q)", F([41]), {"d": F([41, 20.5])}, [1, 2]
    ),
    "far log-softmax": Corner("y = LogSoftmax(x)", F([0, -200]), {}, [0, -200]),
}
# Paddle has no such ops, or no such axes that come at run time.
UNSAVED = {"empty boxes", "sum with no axes", "sum that may do nothing", "squeeze with no axes"}
