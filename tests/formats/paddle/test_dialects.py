"""Ops whose meaning depends on what wrote the program. The answers are those of that release."""

import json

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.formats.paddle.blocks import Typed, Variable
from nbpasses.formats.paddle.schema import ProgramDesc
from tests.formats.paddle.graphs import op, pir_op, program

F = np.float32
FIVE, ROW = F([0, 1, 2, 3, 4]), F([[[[10, 11, 12, 13]]]])
PADDLE_2, PADDLE_3_0, PADDLE_3_1, PADDLE_3_3 = 2_006_002, 3_000_000, 3_001_001, 3_003_001
NBPASSES_0_2 = None  # It wrote Paddle 2's number, and no versions of ops.


def run(tmp_path, version, x, *ops, **options):
    path = program(*ops, shape=("?",) * x.ndim, **options).save(tmp_path)
    message = ProgramDesc.FromString(path.read_bytes())
    if version is NBPASSES_0_2:
        message.ClearField("op_version_map")
    else:
        message.version.version, message.op_version_map = version, b"\n\0"
    path.write_bytes(message.SerializeToString())
    graph = nbp.load(path)
    y = nbp.interpret(graph, {"x": x})["y"]
    np.testing.assert_allclose(nbp.compile(graph, threads=1).run({"x": x})["y"], y, rtol=1e-5)
    return y


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        (PADDLE_2, [1, 2, 3, -3, 0, 8388609]),
        (PADDLE_3_0, [1, 2, 3, -3, 0, 8388609]),
        (PADDLE_3_1, [0, 2, 2, -2, 0, 8388609]),
        (NBPASSES_0_2, [0, 2, 2, -2, 0, 8388609]),
    ],
)
def test_round(version, expected, tmp_path):
    x = F([0.5, 1.5, 2.5, -2.5, 0.49999997, 8388609])
    assert run(tmp_path, version, x, op("round", "y", X="x")).tolist() == expected


@pytest.mark.parametrize(
    ("version", "expected"),
    [(PADDLE_2, [0, 11, 13]), (PADDLE_3_1, [0, 11, 13])]
    + [(version, [10, 10, 12]) for version in (PADDLE_3_3, NBPASSES_0_2)],
)
def test_ties_in_a_grid(version, expected, tmp_path):
    attrs = {"mode": "nearest", "align_corners": False}
    sampler = op("grid_sampler", {"Output": "y"}, attrs, X="x", Grid="g")
    grid = F([[[[-1, 0], [-0.5, 0], [0.5, 0]]]])
    assert run(tmp_path, version, ROW, sampler, weights={"g": grid}).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("version", "bounds", "count"),
    [
        (PADDLE_2, (0, 1, 0.02), 50),
        (PADDLE_2, (1, 0, -0.02), 50),
        (PADDLE_3_3, (0, 0.3, 0.1), 3),
        (NBPASSES_0_2, (0, 1, 0.02), 51),
    ],
)
@pytest.mark.parametrize("end", ["end", "x"])
def test_the_length_of_a_range(version, bounds, count, end, tmp_path):
    weights = dict(zip(("start", "end", "step"), F(bounds)[:, None], strict=True))
    range_ = op("range", "y", Start="start", End=end, Step="step")
    y = run(tmp_path, version, weights["end"], range_, weights=weights)
    np.testing.assert_allclose(y, bounds[0] + np.arange(count) * bounds[2], atol=1e-6)


@pytest.mark.parametrize(
    ("version", "start", "end", "expected"),
    [
        (PADDLE_2, 3, -1, [3, 2, 1, 0]),
        (PADDLE_2, -9, -1, [0]),
        (PADDLE_2, 3, -9, [3, 2, 1]),
        (PADDLE_2, -2, 0, [3, 2, 1]),
        (PADDLE_3_0, 3, -1, []),
        (PADDLE_3_0, 3, -9, [3, 2, 1, 0]),
    ],
)
@pytest.mark.parametrize("computed", [False, True])
def test_a_backward_slice(version, start, end, expected, computed, tmp_path):
    attrs = {"axes": (0,), "starts": (start,), "ends": (end,), "strides": (-1,)}
    ops = [op("shape", "n", Input="x")]
    ops += [
        op("scale", name, {"bias": bound - 5.0}, X="n")
        for name, bound in (("s", start), ("e", end))
    ]
    tensors = {"StartsTensor": "s", "EndsTensor": "e"} if computed else {}
    ops.append(op("strided_slice", "y", attrs, Input="x", **tensors))
    declare = [Variable(name, np.dtype(np.int32), (1,)) for name in "nse"]
    assert run(tmp_path, version, FIVE, *ops, declare=declare).tolist() == expected


@pytest.mark.parametrize(
    ("version", "expected"), [(PADDLE_2, [9, 9, 9, 3, 4]), (NBPASSES_0_2, FIVE)]
)
def test_a_backward_assignment(version, expected, tmp_path):
    attrs = {"axes": (0,), "starts": (2,), "ends": (-1,), "steps": (-1,)}
    assignment = op("set_value", "y", attrs, Input="x", ValueTensor="v")
    y = run(tmp_path, version, FIVE, assignment, weights={"v": F([9])})
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    ("version", "scale", "expected"),
    [
        (PADDLE_2, 1.05, [10, 11, 12, 13]),
        (PADDLE_2, 41.0, np.repeat([10, 11, 12, 13], [42, 41, 40, 41])),
        (NBPASSES_0_2, 41.0, np.repeat([10, 11, 12, 13], 41)),
    ],
)
def test_a_nearest_resize(version, scale, expected, tmp_path):
    resize = op("nearest_interp_v2", "y", {"scale": (1.0, scale), "align_corners": False}, X="x")
    np.testing.assert_array_equal(run(tmp_path, version, ROW, resize).ravel(), expected)


@pytest.mark.parametrize(("version", "size"), [(3, (63, 7)), (4, (62, 7))])
def test_the_size_of_a_resize_also_once_saved(version, size, tmp_path):
    def image(number):
        return number, "f32", [1, 1, -1, -1]

    attrs = {"scale": [{"D": 0.7}] * 2, "align_corners": False, "align_mode": 0}
    ops = [
        pir_op("1.data", [], image(1), name="x"),
        pir_op("1.bilinear_interp", [1, 0, 0, 0], image(2), **attrs),
        pir_op("1.fetch", [2], image(3), name="y", col=0),
    ]
    document = {"base_code": {"magic": "pir", "version": version}}
    document["program"] = {"regions": [{"blocks": [{"args": [], "ops": ops}]}]}
    (tmp_path / "m.json").write_text(json.dumps(document))
    graph, rows = nbp.load(tmp_path / "m.json"), np.indices((1, 1, 90, 10), F)[2]
    for each in (graph, nbp.load(nbp.save(graph, tmp_path / "again"))):
        y = nbp.interpret(each, {"x": rows})["y"]
        assert y.shape[2:] == size
        np.testing.assert_allclose(y[0, 0, :, 0], (np.arange(size[0]) + 0.5) / 0.7 - 0.5, rtol=1e-6)


def test_a_logarithm_of_a_power_is_whole(tmp_path):
    powers = np.arange(-20, 30)
    y = run(tmp_path, PADDLE_2, F(2.0**powers), op("log2", "t", X="x"), op("floor", "y", X="t"))
    np.testing.assert_array_equal(y, powers)


@pytest.mark.parametrize(
    ("constant", "expected"), [(F([3]), 3), (np.int64([3]), 3), (np.float64([1.77113e27]), 0)]
)
@pytest.mark.parametrize("kind", ["while", "conditional_block"])
def test_only_the_marker_of_an_undefined_variable_is_dropped(kind, constant, expected, tmp_path):
    """`gain` is a constant, until a block that does not run makes it a number of rank 0."""
    attrs = {"sub_block": Typed("block_idx", 1), "is_scalar_condition": True}
    ops = [
        op("assign", "gain", X="constant"),
        op("reduce_max", "top", {"reduce_all": True}, X="x"),
        op("less_than", "test", X="top", Y="top"),
        op(kind, "gain", attrs, Condition="test", Cond="test"),
        op("elementwise_mul", "y", X="x", Y="gain"),
    ]
    declare = [Variable(name, np.dtype(F), ()) for name in ("gain", "top")]
    declare.append(Variable("test", np.dtype(bool), ()))
    body = [op("exp", "gain", X="top")]
    options = {"weights": {"constant": constant}, "blocks": [body], "declare": declare}
    np.testing.assert_array_equal(run(tmp_path, PADDLE_2, FIVE, *ops, **options), FIVE * expected)


@pytest.mark.parametrize("height", [47, "height"])
def test_a_scale_that_float32_cannot_hold_takes_the_same_rows_once_saved(height, tmp_path):
    b, rows = nbp.GraphBuilder(), np.indices((1, 1, 47, 2), F)[2]
    how = {"scale": (1.1, 1.0), "coordinates": "paddle", "precision": "float64"}
    graph = b.build(y=b.interpolate(b.input("x", (1, 1, height, 2)), **how))
    y = nbp.interpret(nbp.load(nbp.save(graph, tmp_path)), {"x": rows})["y"]
    assert y[0, 0, 31:35, 0].tolist() == [28, 29, 30, 30]
    np.testing.assert_array_equal(y, nbp.interpret(graph, {"x": rows})["y"])
