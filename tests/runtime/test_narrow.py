import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ir import ArrayWeight
from nbpasses.ir.narrow import NarrowWeight, transposed
from nbpasses.ops.narrow import rounded, undo
from nbpasses.ops.storage import storage_conflicts
from tests.runtime.narrow_cases import CASES, check_layer, layer
from tests.support.narrow import narrow_weight


@pytest.mark.parametrize("name", CASES)
def test_a_layer_multiplies_the_numbers_that_its_operands_stand_for(name):
    model = check_layer(name, threads=2)
    _, x, expected = layer(name)
    reference = nbp.interpret(model.plan.graph, {"x": x})["y"]
    np.testing.assert_allclose(reference, expected, atol=2e-5 * expected.max())


@pytest.mark.parametrize(
    ("arithmetic", "block", "error"),
    [
        ("int8", None, 1 / 500),
        ("int8", 32, 1 / 250),
        ("int16", None, 2e-5),
        ("bfloat16", None, 2e-3),
    ],
)
def test_rounding_is_within_half_a_step_and_keeps_zeros(arithmetic, block, error):
    x = np.random.default_rng(0).uniform(-1, 1, (5, 70)).clip(0).astype(np.float32)
    change = np.abs(rounded(x, 1, arithmetic, block) - x)
    assert error / 4 < change.max() < error
    assert not change[x == 0].any()


def test_each_row_keeps_its_own_size_and_a_nan_stays_in_its_row():
    weight = narrow_weight((75, 61), "int8", 0, arithmetic="int8")
    x = np.random.default_rng(0).normal(size=(6, 75)).astype(np.float32)
    x *= np.float32([1e-20, 1e30, 0, 1, 1, 1])[:, None]
    x[3, 70], x[4, 2] = np.nan, -np.inf
    b = nbp.GraphBuilder()
    y = nbp.compile(b.build(y=b.input("x", x.shape) @ b.weight(weight))).run({"x": x})["y"]
    assert np.isnan(y[3:5]).all()
    for row in (0, 1, 2, 5):
        exact = x[row].astype(float) @ weight.array()
        assert np.linalg.norm(y[row] - exact) <= 0.015 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("format", "block"), [("float16", None), ("bfloat16", None), ("int8", None), ("uint4", 32)]
)
def test_an_embedding_is_gathered_narrow(format, block, monkeypatch):
    monkeypatch.setattr("nbpasses.ops.blocks.LARGE_WEIGHTS_BYTES", 7000)
    table, ids = transposed(narrow_weight((90, 500), format, 0, block), (1, 0)), [[3, -1, 0, 3]]
    b = nbp.GraphBuilder()
    graph = b.build(y=b.op("gather", b.weight(table), b.input("ids", (1, 4), "int64")))
    model, feeds = nbp.compile(graph), {"ids": np.array(ids)}
    assert np.array_equal(model.run(feeds)["y"], table.array()[ids])
    assert np.array_equal(nbp.interpret(model.plan.graph, feeds)["y"], table.array()[ids])
    assert model.footprint.weights_bytes < (table.bits + 4) / 32 * table.nbytes


def test_sums_of_the_largest_codes_do_not_overflow():
    codes = ArrayWeight(np.full((75, 13), -32768, np.int16))
    b, x = nbp.GraphBuilder(), np.full((3, 75), -2, np.float32)
    graph = b.build(y=b.input("x", x.shape) @ b.weight(NarrowWeight(codes, arithmetic="int16")))
    np.testing.assert_allclose(nbp.compile(graph).run({"x": x})["y"], 75 * 65536, rtol=1e-6)


def test_layers_share_one_rounding_which_takes_in_their_factors():
    b, factors = nbp.GraphBuilder(), np.linspace(0.1, 3, 75, dtype=np.float32)
    weights = [narrow_weight((75, 61), "int8", 0, seed=i, arithmetic="int8") for i in (0, 1)]
    scaled = b.input("x", (20, 75)) * factors
    graph = b.build(**{name: scaled @ b.weight(w) for name, w in zip("yz", weights, strict=True)})
    model, feeds = nbp.compile(graph), nbp.zoo.sample_inputs(graph)
    assert [step.kernel for step in model.plan.steps] == ["recode", *["narrow_matmul"] * 2]
    expected = rounded(feeds["x"] * factors, 1, "int8") @ weights[1].array()
    np.testing.assert_allclose(model.run(feeds)["z"], expected, atol=1e-4)
    passed = nbp.PassManager(["narrow_pass"]).run(graph).graph
    np.testing.assert_allclose(nbp.interpret(passed, feeds)["z"], expected, atol=1e-4)
    undo(passed)
    assert np.array_equal(nbp.interpret(passed, feeds)["z"], nbp.interpret(graph, feeds)["z"])


def test_the_pass_can_be_undone():
    b, weight = nbp.GraphBuilder(), narrow_weight((32, 16), "int4", 0, 16, arithmetic="int8")
    rows = b.op("gather", b.weight(transposed(weight, (1, 0))), b.input("ids", (1, 4), "int64"))
    graph, feeds = b.build(y=rows @ b.weight(weight)), {"ids": np.array([[3, 9, 0, 3]])}
    passed = nbp.PassManager(["narrow_pass"]).run(graph).graph
    assert len(passed.nodes) == 4
    undo(passed)
    assert [node.op for node in passed.nodes] == ["gather", "matmul"]
    assert np.array_equal(nbp.interpret(passed, feeds)["y"], nbp.interpret(graph, feeds)["y"])


def test_undoing_it_keeps_an_input_whose_variable_was_reused():
    b, weight = nbp.GraphBuilder(), narrow_weight((32, 32), "int8", 0, arithmetic="int8")
    x = b.op("tanh", b.input("x", (4, 32)))
    graph = b.build(y=b.op("tanh", b.op("tanh", x @ b.weight(weight)) + x @ b.weight(weight)))
    passed = nbp.PassManager(["narrow_pass", "memory_optimize_pass"]).run(graph).graph
    rounding = next(node for node in passed.nodes if node.op == "round_rows")
    assert sum(value.storage == rounding.inputs[0].storage for value in passed.values) > 1
    undo(passed)
    assert not list(storage_conflicts(passed))


def test_a_float16_network_keeps_half_of_the_weights_through_its_folds():
    rng, b = np.random.default_rng(0), nbp.GraphBuilder()
    weight = (rng.normal(size=(32, 64, 3, 3)) / 24).astype(np.float16)
    factor = rng.uniform(1, 2, (64, 1, 1)).astype(np.float16)
    x = b.op("cast", b.input("x", (1, 64, 6, 40)), dtype="float16")
    y = b.conv2d(b.op("tanh", x) * factor, weight) * factor[:32]
    graph = b.build(y=b.op("cast", y, dtype="float32"))
    model, feeds = nbp.compile(graph), nbp.zoo.sample_inputs(graph)
    np.testing.assert_allclose(model.run(feeds)["y"], nbp.interpret(graph, feeds)["y"], atol=1e-2)
    assert model.footprint.weights_bytes < 1.05 * weight.nbytes


def test_a_dequantised_matrix_is_never_widened_whole(monkeypatch):
    rng, b = np.random.default_rng(0), nbp.GraphBuilder()
    codes = rng.integers(0, 256, (2048, 75)).astype(np.uint8)
    scale = rng.uniform(1e-3, 2e-3, (2048, 1)).astype(np.float32)
    weight = b.op("transpose", b.op("dequantize", codes, scale, np.uint8(120)), perm=(1, 0))
    graph = b.build(y=b.input("x", (3, 75)) @ weight * 0.3)
    feeds, widened, array = nbp.zoo.sample_inputs(graph), [0], NarrowWeight.array
    monkeypatch.setattr(NarrowWeight, "array", lambda w: widened.append(w.nbytes) or array(w))
    model = nbp.compile(graph)
    expected = feeds["x"] @ ((codes - 120.0) * scale).T * 0.3
    np.testing.assert_allclose(model.run(feeds)["y"], expected, atol=1e-5)
    assert max(widened) < codes.nbytes
    assert model.footprint.weights_bytes < 1.15 * codes.nbytes


def test_dequantised_ones_still_count_exactly():
    b, x = nbp.GraphBuilder(), np.tril(np.ones((16, 16), np.float32))
    ones = b.op("dequantize", np.full((16, 16), 63, np.int8), np.float32(1 / 63), np.int8(0))
    graph = b.build(y=b.input("x", x.shape) @ ones)
    assert nbp.compile(graph).run({"x": x})["y"][:, 0].tolist() == list(range(1, 17))


def test_a_weight_that_no_kernel_reads_narrow_gives_the_right_numbers():
    codes = np.random.default_rng(0).integers(-128, 128, (16, 16)).astype(np.int8)
    by_channel = ArrayWeight(np.linspace(0.01, 0.02, 16, dtype=np.float32)[:, None])
    weight, b = NarrowWeight(ArrayWeight(codes), by_channel, arithmetic="int8"), nbp.GraphBuilder()
    graph = b.build(y=b.input("x", (3, 16)) @ b.weight(weight))
    feeds = nbp.zoo.sample_inputs(graph)
    expected = feeds["x"] @ (codes * by_channel.array())
    np.testing.assert_allclose(nbp.compile(graph).run(feeds)["y"], expected, atol=1e-5)


@pytest.mark.parametrize("file", ["model.onnx", "model.pdmodel"])
def test_a_graph_can_be_saved_after_the_pass(file, tmp_path):
    graph, x, expected = layer("float16")
    nbp.save(nbp.PassManager(["narrow_pass"]).run(graph).graph, tmp_path / file)
    y = nbp.interpret(nbp.load(tmp_path / file), {"x": x})["y"]
    np.testing.assert_allclose(y, expected, atol=1e-4)


def tied(table, head):
    b = nbp.GraphBuilder()
    rows = b.gather(b.weight(table), b.input("ids", ("batch", "tokens"), "int64"))
    return b.build(rows=rows, logits=rows @ b.weight(head))


@pytest.mark.parametrize("name", CASES)
def test_a_tied_table_is_read_from_the_panels_of_its_product(name):
    (format, options, _, _), words = CASES[name], 151
    table, twin = (narrow_weight((words, 128), format, 1, **options) for _ in range(2))
    model = nbp.compile(tied(table, transposed(twin, (1, 0))))
    ids = np.arange(-1, words).reshape(2, -1)
    np.testing.assert_array_equal(model.run({"ids": ids})["rows"], table.array()[ids])
    if format != "int16":  # No table of that stays narrow.
        assert model.footprint.weights_bytes < 1.3 * table.stored_bytes + 16 * words
    with pytest.raises(nbp.InputError, match=str(words)):
        model.run({"ids": ids + 1})


def test_a_table_that_differs_from_the_product_in_one_code_is_not_tied():
    table = narrow_weight((151, 80), "int8", 1)
    codes = table.codes.array().copy()
    codes[-1, -1] ^= 1
    other = table.replace(codes=nbp.ir.ArrayWeight(codes))
    ids = np.array([[150]])
    rows = nbp.compile(tied(table, transposed(other, (1, 0)))).run({"ids": ids})["rows"]
    np.testing.assert_array_equal(rows, table.array()[ids])


def test_quantising_and_saving_keep_a_tie(tmp_path):
    table = np.random.default_rng(0).normal(size=(2048, 128)).astype(np.float32)
    result = nbp.quantize(tied(table, table.T.copy()), weights="int4")
    assert result.weights_bytes < 0.2 * table.nbytes
    graph = result.graph
    passed = nbp.DfgPassManager().run(nbp.with_shapes(graph, {"ids": (1, 3)})).graph
    feeds = {"ids": np.array([[5, 2047, 0]])}
    for saved in (graph, passed):
        model = nbp.compile(nbp.load(nbp.save(saved, tmp_path / "model.onnx")))
        np.testing.assert_allclose(model.run(feeds)["rows"], table[feeds["ids"]], atol=0.07)
        assert model.footprint.weights_bytes < 0.22 * table.nbytes


def test_codes_that_do_not_fit_their_six_bits_are_refused():
    weight = narrow_weight((64, 32), "int8", 0, arithmetic="int8").replace(six_bits=True)
    b = nbp.GraphBuilder()
    graph = b.build(y=b.input("x", (2, 64)) @ b.weight(weight))
    with pytest.raises(nbp.ShapeError, match="larger codes"):
        nbp.compile(graph).run(nbp.zoo.sample_inputs(graph))
