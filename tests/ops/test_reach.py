"""An op's `reach` is true of its reference: a row of the result ignores every other row."""

import itertools
import tempfile
from collections import defaultdict
from functools import cache

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ops import OPS, emit, evaluate, reach
from nbpasses.ops.registry import is_builtin
from nbpasses.ops.resize import COORDINATES, ROUNDINGS
from tests.formats.onnx import node_cases

SAMPLES_PER_OP = 40


def single(op, arrays, **attrs):
    graph = nbp.Graph()
    arrays = [
        np.random.default_rng(0).random(a, np.float32) if isinstance(a, tuple) else a
        for a in arrays
    ]
    inputs = [graph.add_input("x", array.dtype, array.shape) for array in arrays]
    return emit(graph, op, inputs, attrs), arrays


def chosen():
    """Ops that no ONNX op becomes, and geometry that ONNX's cases leave out."""
    rng = np.random.default_rng(0)
    for _ in range(25):
        stride, dilation, taps = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(3))
        geometry = {"stride": stride, "dilation": dilation, "padding": rng.integers(0, 3, 4)}
        yield single("conv2d", [(2, 2, 9, 8), (3, 2, *taps), (3,)], **geometry)
        yield single(
            "conv2d_transpose", [(2, 2, 6, 5), (2, 3, *taps)], output_padding=(1, 0), **geometry
        )
        yield single("pool2d", [(2, 2, 9, 8)], kernel=taps, ceil_mode=True, **geometry)
    for mode, coordinates, rounding in itertools.product(
        ("nearest", "linear"), COORDINATES, ROUNDINGS
    ):
        options = {"mode": mode, "coordinates": coordinates, "rounding": rounding}
        yield single("interpolate", [(2, 2, 5, 9)], scale=(1.7, 0.6), **options)
    for shape in [(6, 4), (2, 12), (3, 8), (4, 3, 2), (1, 24, 1)]:
        yield single("reshape", [(2, 3, 4)], shape=shape)
    for flips in itertools.product((False, True), repeat=2):
        yield single(
            "matmul", [(2, 1, 4, 4), (3, 4, 4)], transpose_x=flips[0], transpose_y=flips[1]
        )
    image, filters = (rng.integers(0, 256, s, np.uint8) for s in [(2, 2, 9, 8), (3, 2, 3, 2)])
    zeros = [np.array(7, np.uint8), np.array([1, 2, 3], np.uint8)]
    yield single("integer_conv2d", [image, filters, *zeros], stride=(2, 1), padding=(1, 0, 2, 1))
    yield single("integer_matmul", [image, image[0, 0, :8, :3], *zeros])
    yield single("to_bytes", [(3, 4)], scale=0.01, zero=100)
    yield single("look_up", [image], table=tuple(range(255, -1, -1)))
    yield single("round_rows", [(3, 20, 4)], axis=1, arithmetic="int8")
    yield single("pack_rows", [(3, 4, 20)])
    yield single("unpack_rows", [rng.integers(0, 64, (2, 3, 20), np.uint8)], width=9)
    yield single(
        "take_filters", [rng.integers(0, 5, (2, 3, 1)), (4, 5)], arithmetic="int8", block=None
    )
    yield single("widen_rows", [rng.integers(0, 64, (2, 3, 24), np.uint8)], format="int8", width=9)
    yield single("narrow_conv2d", [(2, 2, 9, 8), (3, 2, 3, 2)], stride=(2, 1))
    yield single("narrow_matmul", [(2, 3, 4), (4, 5)])
    yield single("attention", [(2, 3, 4, 5), (2, 1, 4, 5), (2, 1, 4, 6), (2, 1, 4, 4)])
    yield single("attention", [(2, 3, 4, 5), (2, 1, 6, 5), (2, 1, 6, 6), (6,), (3, 9)])
    yield single("attention", [(2, 6, 4, 5), (2, 2, 3, 5), (1, 2, 3, 6)])
    yield single("rotary", [(2, 3, 4, 6), (2, 1, 4, 6), (4, 6)])
    yield single("gather", [(3, 4, 5), rng.integers(0, 4, (2, 3))], axis=1)
    yield single("gather_nd", [(2, 4, 3, 5), rng.integers(0, 3, (2, 3, 1))], batch_dims=1)
    yield single("take_along_axis", [(4, 3, 5), rng.integers(0, 3, (2, 4, 5))], axis=1)
    yield single("slice", [(7, 6)], starts=(5, 1), ends=(0, 9), steps=(-2, 2))
    yield single("rms_norm", [(3, 4, 5), (5,)])
    yield single("tile", [(4, 5)], repeats=(1, 2))
    yield single("pad", [(4, 5)], pads=(2, -1, 1, 2))
    yield single("conv_nd", [(2, 2, 4), (3, 2, 2)], stride=(1,), padding=(0, 0), dilation=(1,))
    yield single("conv_nd_transpose", [(2, 2, 4), (2, 3, 2)], stride=(2,), dilation=(1,))
    volume = {"stride": (2, 1, 3), "dilation": (1, 2, 2)}
    yield single("conv_nd", [(2, 2, 7, 6, 8), (3, 2, 3, 2, 2)], padding=(1, 0, 2) * 2, **volume)
    yield single("conv_nd_transpose", [(2, 2, 4, 5, 3), (2, 3, 3, 2, 2)], **volume)
    for name, op in OPS.items():
        if op.elementwise and not op.attributes and len(op.signature.parameters) < 3:
            dtype = np.int32 if name.startswith("bitwise") else np.float32
            shapes = [(3, 1, 4), (2, 1)][: len(op.signature.parameters)]
            yield single(name, [rng.uniform(0, 4, shape).astype(dtype) for shape in shapes])


def from_node_cases(folder):
    """Each node of ONNX's cases, with the arrays that it is given."""
    for case in node_cases.cases().values():
        if len(case.model.graph.node) > 1 or not node_cases.must_pass(case):
            continue
        feeds = node_cases.data(case)[0]
        graph = node_cases.load(case, folder, list(feeds)[1:])
        arrays = {value: feeds[value.name] for value in graph.inputs}
        for node in graph.nodes:
            inputs = [
                value.weight.array() if value.weight else arrays[value] for value in node.inputs
            ]
            arrays.update(zip(node.outputs, evaluate(node, inputs), strict=True))
            if all(value.is_static and 1 < value.size < 5000 for value in node.outputs):
                yield node, inputs


@cache
def samples():
    by_op = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for node, inputs in itertools.chain(chosen(), from_node_cases(folder)):
            if len(by_op[node.op]) < SAMPLES_PER_OP:
                by_op[node.op].append((node, inputs))
    return by_op


def disturbed(array, own, row, rng):
    """The array, with other numbers in every row that the reach leaves out."""
    if own is None or not array.size:
        return array
    first, stop = (row, row + 1) if own.first is None else (own.first[row], own.stop[row])
    # Drawing from the array itself keeps indices in range.
    other = rng.choice(array.ravel(), array.shape)
    needed = (slice(None),) * own.axis + (slice(first, stop),)
    other[needed] = array[needed]
    return other


def check(node, inputs):
    """The number of axes checked."""
    rng, expected, checked = np.random.default_rng(0), evaluate(node, inputs), 0
    for axis, rows in enumerate(node.output.dims):
        if (reaches := reach(node, axis)) is None:
            continue
        checked += 1
        for row in range(rows) if rows < 12 else (0, 1, rows // 2, rows - 1):
            changed = [disturbed(*pair, row, rng) for pair in zip(inputs, reaches, strict=True)]
            for actual, wanted in zip(evaluate(node, changed), expected, strict=True):
                np.testing.assert_allclose(
                    actual.take(row, axis), wanted.take(row, axis), 1e-5, 1e-6, err_msg=f"{node}"
                )
    return checked


@pytest.mark.parametrize("op", [name for name, op in OPS.items() if op.reach and is_builtin(op)])
def test_reach(op):
    assert sum(check(node, inputs) for node, inputs in samples()[op]), "no sample of this op"


def test_a_false_reach_is_caught(monkeypatch):
    monkeypatch.setitem(OPS, "roll", None)
    nbp.register_op("roll", reach=OPS["relu"].reach)(lambda x: np.roll(x, 1))
    with pytest.raises(AssertionError):
        check(*single("roll", [(4, 5)]))
