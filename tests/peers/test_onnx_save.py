"""ONNX Runtime runs what `save` writes, with the original's answers."""

import random

import numpy as np
import onnx
import pytest

import nbpasses as nbp
from benchmarks import accuracy, engines, inputs, models
from nbpasses.memory.schedule.slicing import sliced
from nbpasses.ops import OPS
from nbpasses.ops.resize import COORDINATES, PRECISIONS, ROUNDINGS
from tests.formats.onnx.corners import CORNERS
from tests.formats.onnx.models import floats, model_from
from tests.formats.paddle.graphs import control_feeds, control_graph
from tests.peers.saved_onnx import check_case, run, saved
from tests.peers.test_onnx_attributes import MAKERS, model_of
from tests.support.cases import any_case
from tests.support.checks import assert_same_where_finite
from tests.support.narrow import narrow_weight


@pytest.mark.parametrize(
    ("name", "form", "shapes"),
    [
        ("det", "pdmodel", [(1, 3, 160, 224), (2, 3, 96, 64)]),
        ("rec", "onnx", [(2, 3, 48, 104)]),
        ("minilm", "onnx", [(3, 20), (1, 9)]),
    ],
)
def test_a_real_model_after_the_passes(name, form, shapes, tmp_path):
    graph = nbp.DfgPassManager().run(nbp.load(models.path(name, form))).graph
    ours, theirs = engines.oracle(saved(graph, tmp_path)), engines.oracle(models.path(name, "onnx"))
    for shape in shapes:
        feed = inputs.make(name, shape)
        assert accuracy.error(ours(feed), theirs(feed)) < accuracy.LIMIT


def test_random_graphs(tmp_path):
    for number in range(60):
        case = any_case(number)  # Runtimes differ in what a NaN or an infinity reaches.
        patch = case.patch if case.patch in (0, 1) else None
        check_case(case._replace(patch=patch, dynamic=number % 3 == 0), tmp_path)


def assert_saves_right(graph, feeds, folder, tolerance=1e-4):
    assert_same_where_finite(
        run(saved(graph, folder), feeds), nbp.interpret(graph, feeds), tolerance
    )


def test_branches_and_loops(tmp_path):
    for feeds in control_feeds():
        assert_saves_right(control_graph(), feeds, tmp_path)


def test_a_branch_that_does_not_fit_fails_only_if_it_is_taken(tmp_path):
    text = """g (bool c, float[2, 3] x) => (float[2, 3] y) { y = If(c) <
        then_branch = t () => (float[] a) { a = Relu(x) },
        else_branch = e () => (float[] b) { b = MatMul(x, x) }> }"""
    graph, x = nbp.load(model_from(text)), floats(2, 3)
    assert_saves_right(graph, {"c": np.array(True), "x": x}, tmp_path)
    with pytest.raises(Exception, match="out of data bounds"):
        run(tmp_path / "saved.onnx", {"c": np.array(False), "x": x}, optimise=True)


def test_a_graph_that_the_planner_cut_into_slices(tmp_path):
    graph = sliced(nbp.DfgPassManager().run(nbp.zoo.transformer(12, layers=1, batch=5)).graph, 2)
    assert "for_each" in graph.op_counts()
    assert_saves_right(graph, nbp.zoo.sample_inputs(graph), tmp_path)


def test_the_corners_of_onnx_ops(tmp_path):
    for corner in CORNERS.values():
        for open_sizes in (False, True):
            path = nbp.save(nbp.load(corner.model(open_sizes)), tmp_path / "saved.onnx")
            corner.check(*run(path, corner.feeds).values())


@pytest.mark.parametrize("make", MAKERS)
def test_the_attributes_of_onnx_ops(make, tmp_path):
    for seed in range(10):
        op, opset, arrays, attrs = make(random.Random(seed))
        graph = nbp.load(model_of(op, opset, arrays, attrs, dynamic=seed % 2))
        assert_saves_right(graph, {"x0": arrays[0]}, tmp_path)


def pool(pick):
    kernel = pick(1, 2, 3, 4), pick(1, 3)
    return "pool2d", {
        "kernel": kernel,
        "mode": pick("max", "avg", "avg"),
        "stride": (pick(1, 2, 3), pick(1, 2)),
        "dilation": (pick(1, 1, 2), 1),
        "padding": tuple(pick(*range(taps)) for taps in kernel * 2),
        "auto_pad": pick(None, None, None, "same_upper", "same_lower"),
        **{name: pick(False, True) for name in ("ceil_mode", "count_padding", "count_overhang")},
    }


def adaptive_pool(pick):
    return "adaptive_pool2d", {"size": (pick(1, 2, 5), pick(1, 3)), "mode": pick("max", "avg")}


def resize(pick):
    size, scale = (pick(1, 4, 9, 15), pick(3, 6, 14)), (pick(0.5, 0.7, 1, 2), pick(1, 1.5, 3))
    attrs = pick({"size": size}, {"scale": scale}, {"size": size, "scale": scale})
    attrs |= {"coordinates": pick(*COORDINATES), "precision": pick(*PRECISIONS)}
    if pick(True, False, False):
        return "resample", attrs | {"axes": (2, 3)}
    return "interpolate", attrs | {"mode": pick("nearest", "linear"), "rounding": pick(*ROUNDINGS)}


def cut(pick):
    bounds = {"starts": (pick(-20, -2, 0, 3), 1), "ends": (pick(-20, -1, 2, 2**62), 3)}
    return "slice", bounds | {"axes": (2, 1), "steps": (pick(-2, -1, 1, 3), 1)}


def others(pick):
    flags = {"exclusive": pick(False, True), "reverse": pick(False, True), "axis": pick(1, -1)}
    pads = 0, 0, pick(-1, 2), pick(0, 1), 0, 0, pick(0, 1), pick(-2, 2)
    return pick(
        ("cumprod", flags),
        ("logcumsumexp", flags),
        ("lrn", {"size": pick(2, 3, 4), "alpha": 0.5}),
        ("pad", {"pads": pads, "mode": pick("constant", "edge", "reflect", "wrap"), "value": 2}),
        ("flatten", {"start": pick(0, 1), "stop": pick(2, 3)}),
    )


@pytest.mark.parametrize("make", [pool, adaptive_pool, resize, cut, others])
def test_attributes_that_onnx_lacks(make, tmp_path):
    for seed in range(45):
        chooser = random.Random(seed)
        op, attrs = make(lambda *choices: chooser.choice(choices))  # noqa: B023
        x, b = floats(2, 3, chooser.choice([7, 8, 10]), chooser.choice([6, 9])), nbp.GraphBuilder()
        shape = [x.shape, ("n", 3, "height", "width"), (2, 3, "height", x.shape[3])][seed % 3]
        graph = b.build(y=b.op(op, b.input("x", shape), **attrs))
        assert_saves_right(graph, {"x": x}, tmp_path)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "int8", "uint16", "bool"])
def test_every_elementwise_op(dtype, tmp_path):
    numbers = [-7, -2.5, -1, -0.3, -1e-4, 0, 1e-4, 0.5, 1, 2.5, 3, 7]
    x = np.array(numbers).astype(int if "int" in dtype else float).astype(dtype)
    feeds, b, results = {"x": x[:, None], "y": x[(x > 0) & (x < 4)]}, nbp.GraphBuilder(), {}
    operands = [b.input(name, array.shape, dtype) for name, array in feeds.items()]
    for name, op in OPS.items():
        count = len(op.signature.parameters) - len(op.attributes)
        if (
            op.elementwise
            and (name != "erf" or x.dtype.kind == "f")
            and count < 3
            and len(op.defaults) == len(op.attributes)
        ):
            try:
                with np.errstate(all="ignore"):
                    exact = op.reference(*[*feeds.values()][:count])
            except (TypeError, ValueError):
                continue
            if exact.dtype in (x.dtype, bool):  # Otherwise the op is not meant for this dtype.
                results[name] = b.op(name, *operands[:count])
    assert len(results) > 15
    assert_saves_right(b.build(**results), feeds, tmp_path, 2e-3 if dtype == "float16" else 1e-6)


def test_quantised_ops_stay_quantised(tmp_path):
    rng, b = np.random.default_rng(0), nbp.GraphBuilder()
    x = b.input("x", ("n", 4, 6, 6))
    scale, zero = b.choose_quantization(x)
    codes, zeros = b.quantize(x, scale, zero), b.weight(rng.integers(0, 9, 6, np.uint8))
    filters, matrix = (b.weight(rng.integers(0, 99, s, np.uint8)) for s in ((6, 2, 3, 3), (6, 6)))
    bias, scales = (
        b.weight(np.arange(6, dtype=np.int32)),
        np.linspace(0.01, 0.1, 6, dtype=np.float32),
    )
    geometry = {"groups": 2, "auto_pad": "same_lower", "dilation": (2, 1)}
    graph = b.build(
        conv=b.integer_conv2d(codes, filters, zero, zeros, bias, **geometry),
        product=b.integer_matmul(codes, matrix, zero, zeros, bias, dtype="float32"),
        by_row=b.dequantize(
            b.quantize(x, b.weight(scales[:, None]), b.weight(np.uint8(128))),
            b.weight(scales),
            zeros,
        ),
        narrow=b.conv2d(x, b.weight(narrow_weight((5, 4, 3, 3), "uint4", 1, block=3))),
    )
    assert_saves_right(graph, {"x": floats(2, 4, 6, 6)}, tmp_path, 1e-6)
    kinds = {node.op_type for node in onnx.load(tmp_path / "saved.onnx").graph.node}
    assert kinds >= {"ConvInteger", "MatMulInteger", "QuantizeLinear", "DynamicQuantizeLinear"}
    assert "Round" not in kinds


@pytest.mark.parametrize(("format", "block"), [("int4", 32), ("uint8", 32), ("int8", None)])
def test_onnx_runtime_rounds_no_activations_unless_the_weight_allows_it(format, block, tmp_path):
    b, feeds = nbp.GraphBuilder(), {"x": floats(3, 64)}
    weight = b.weight(narrow_weight((64, 48), format, 0, block))
    graph = b.build(y=b.matmul(b.input("x", ("n", 64)), weight))
    results = run(saved(graph, tmp_path), feeds, optimise=True)
    assert_same_where_finite(results, nbp.interpret(graph, feeds), 1e-5)


@pytest.mark.parametrize(("op", "attrs"), [("interpolate", {}), ("resample", {"axes": (2, 3)})])
def test_ten_rows_by_seven_tenths_are_seven(op, attrs, tmp_path):
    b, x = nbp.GraphBuilder(), floats(1, 2, 10, 4)
    graph = b.build(y=b.op(op, b.input("x", x.shape), scale=(0.7, 2), **attrs))
    assert graph.outputs["y"].shape == (1, 2, 7, 8)
    assert_saves_right(graph, {"x": x}, tmp_path)
