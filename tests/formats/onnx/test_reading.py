import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import nbpasses as nbp
from nbpasses.ops import OPS
from tests.formats.onnx.models import floats, model_from, saved

PRODUCT = "g (float[batch, 64] x) => (float[batch, 80] y) { y = MatMul(x, w) }"
X, W = floats(3, 64), floats(64, 80)
LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def check_product(path):
    np.testing.assert_allclose(nbp.interpret(nbp.load(path), {"x": X})["y"], X @ W, rtol=1e-6)


def external(folder, **options):
    options = {"save_as_external_data": True, "location": "model.onnx.data"} | options
    return saved(model_from(PRODUCT, w=W), folder, **options)


def test_weights_in_each_place_that_the_format_allows(write, tmp_path):
    check_product(write(PRODUCT, w=W))
    check_product(external(tmp_path))
    model = model_from(PRODUCT)
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, W.shape, W))
    check_product(write(model))
    model = model_from(PRODUCT)
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(W))
    )
    check_product(write(model))
    model = model_from(PRODUCT)
    values, places = numpy_helper.from_array(W.ravel(), "w"), np.argwhere(np.ones_like(W))
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), W.shape)
    model.graph.sparse_initializer.append(sparse)
    check_product(write(model))


def test_loading_does_not_read_the_weights(write):
    path = write(
        "g (float[1, 2048] x) => (float[1, 2048] y) { y = MatMul(x, w) }", w=floats(2048, 2048)
    )
    nbp.load(path)
    tracemalloc.start()
    graph = nbp.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < graph.weights[0].nbytes / 50


def test_a_path_with_spaces_and_chinese(tmp_path):
    folder = tmp_path / "我的 模型"
    folder.mkdir()
    external(folder, location="权重 1.bin")
    check_product(folder)


def test_without_its_data_file_a_model_loads_but_does_not_run(tmp_path):
    path = external(tmp_path)
    (tmp_path / "model.onnx.data").unlink()
    graph = nbp.load(path, shapes={"batch": 3})
    assert graph.outputs["y"].shape == (3, 80)
    with pytest.raises(nbp.UnsupportedError, match=r"model\.onnx\.data is missing"):
        nbp.interpret(graph, {"x": X})


def test_empty_tensors_run(write):
    path = write("g (float[64, 0, 64] x) => (float[64, 0, 64] y) { y = Relu(x) }")
    model = nbp.compile(nbp.load(path))
    assert model.run({"x": np.zeros((64, 0, 64))})["y"].shape == (64, 0, 64)


def test_weights_listed_as_inputs_are_not_inputs(write):
    text = "g (float[3, 64] x, float[64, 80] w) => (float[3, 80] y) { y = MatMul(x, w) }"
    check_product(write(text, w=W))


def test_nodes_out_of_order_are_sorted(write):
    path = write("g (float[3] x) => (float[3] y) { y = Neg(a) a = Abs(x) }")
    np.testing.assert_array_equal(
        nbp.interpret(nbp.load(path), {"x": X[0, :3]})["y"], -abs(X[0, :3])
    )


def test_names_sources_and_scopes(write):
    text = "g (float[3, 64] x) => (float[3, 80] y) { a = Gemm(x, w, b) y = Relu(a) }"
    model = model_from(text, w=W, b=W[0])
    model.graph.node[0].name = "/encoder/layer.0/fc/Gemm"
    namespace = ": Net/head: Head/head.layers.1: Layer/relu_1: aten.relu.default"
    model.graph.node[1].metadata_props.add(key="namespace", value=namespace)
    product, biased, relu = nbp.load(write(model)).nodes
    assert (product.name, product.scope) == ("/encoder/layer.0/fc/Gemm", "encoder/layer.0/fc")
    assert (biased.source.format, biased.source.type, biased.output.name) == ("onnx", "Gemm", "a")
    assert relu.scope == "head/layers.1"
    model.graph.node[1].metadata_props[0].value = "_empty_nn_module_stack_from_metadata_hook: _/a"
    assert nbp.load(write(model)).nodes[-1].scope == "encoder/layer.0/fc"


def test_local_functions_take_attributes_and_defaults(write):
    path = write("""
        g (float[3, 64] x) => (float[3, 64] y) { a = local.Leak(x) y = local.Twice<slope = 0.5>(a) }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice <slope> (x) => (y) {
            a = local.Leak<slope: float = @slope>(x)
            y = local.Leak<slope: float = @slope>(a)
        }
    """)
    graph = nbp.load(path)
    np.testing.assert_array_equal(nbp.interpret(graph, {"x": X})["y"], np.where(X < 0, X / 16, X))
    assert [node.scope for node in graph.nodes] == ["a", "y/a", "y/y"]


def test_sequences_of_known_length_leave_no_trace(write):
    path = write("""
        g (float[3, 64] x) => (float[64, 3] y) <int64 zero = {0}> {
            rows = SplitToSequence<keepdims = 0>(x)
            first = SequenceAt(rows, zero)
            rest = SequenceErase(rows, zero)
            turned = SequenceInsert(rest, first)
            y = ConcatFromSequence<axis = 1, new_axis = 1>(turned)
        }
    """)
    np.testing.assert_array_equal(nbp.interpret(nbp.load(path), {"x": X})["y"], X[[1, 2, 0]].T)


UNKNOWN_OPS = """
    g (float[3, 64] x) => (float[3, 64] y) <float[3, 64] a> {
        a = local.Shift<by = 2.0>(x)
        y = Relu(a)
    }
"""


def test_an_unknown_op_keeps_its_declared_type_and_can_be_registered(write, monkeypatch):
    graph = nbp.load(write(UNKNOWN_OPS))
    assert [node.op for node in graph.nodes] == ["local.Shift", "relu"]
    assert graph.outputs["y"].shape == (3, 64)
    with pytest.raises(nbp.UnsupportedError, match=r"`local\.Shift`"):
        nbp.interpret(graph, {"x": X})
    monkeypatch.setitem(OPS, "local.Shift", None)
    nbp.register_op("local.Shift")(lambda x, *, by: x + by)
    np.testing.assert_array_equal(nbp.interpret(graph, {"x": X})["y"], np.maximum(X + 2, 0))


def test_an_unknown_op_with_no_declared_type_does_not_stop_the_rest(write):
    path = write("""
        g (float[3, 64] x) => (int64[3] y) <int64 one = {1}> { a = local.Ids(x) y = Add(a, one) }
    """)
    assert len(nbp.load(path)) == 2


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("y = Relu<surprise = 1>(x)", "attribute `surprise`"),
        ("a = Cast<to = 17>(x) y = Cast<to = 1>(a)", "float8"),
    ],
)
def test_what_a_translator_does_not_know_is_refused_not_ignored(write, line, reason):
    graph = nbp.load(write(f"g (float[3, 64] x) => (float[3, 64] y) {{ {line} }}"))
    with pytest.raises(nbp.UnsupportedError, match=reason):
        nbp.interpret(graph, {"x": X})


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_the_light_networks(path):
    graph = nbp.load(path)
    (x,) = graph.inputs
    image = (np.arange(x.size, dtype=np.float32) / x.size).reshape(x.dims)
    expected = numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    (actual,) = nbp.compile(graph).run({x.name: image}).values()
    np.testing.assert_allclose(actual, expected, rtol=2e-3)


def test_there_are_nine_light_networks():
    assert len(LIGHT) == 9


@pytest.mark.parametrize(
    "equation",
    ["i,j->ij", "bij->jb", "bi,bi->bi", "bij,k->kb", "bi,kij,bj->bk", "bi,jk,ij->kb", "i,i,i->"],
)
def test_an_einsum_without_a_diagonal_becomes_ops_that_have_kernels(equation, write):
    sizes = {"b": 2, "i": 3, "j": 4, "k": 5}
    terms = equation.partition("->")[0].split(",")
    arrays = {f"x{i}": floats(*map(sizes.get, term), seed=i) for i, term in enumerate(terms)}
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in arrays.items())
    body = f'y = Einsum<equation="{equation}">({", ".join(arrays)})'
    graph = nbp.load(write(f"g ({inputs}) => (float[] y) {{ {body} }}"))
    assert "einsum" not in [node.op for node in graph.nodes]
    expected = np.einsum(equation, *arrays.values())
    np.testing.assert_allclose(nbp.interpret(graph, arrays)["y"], expected, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("declared", [None, "float[a, b, c] x, float[d, e, f] w"])
@pytest.mark.parametrize("shapes", [((2, 1, 3), (4, 3, 5)), ((2, 1, 3), (3, 1, 5))])
def test_an_einsum_stretches_a_summed_axis_of_one_element(shapes, declared, write):
    x, w = map(floats, *zip(*shapes, strict=True))
    inputs = declared or f"float{list(x.shape)} x, float{list(w.shape)} w"
    body = 'y = Einsum<equation="bij,ijk->bk">(x, w)'
    model = nbp.compile(nbp.load(write(f"g ({inputs}) => (float[] y) {{ {body} }}")))
    expected = np.einsum("bij,ijk->bk", x, w)
    np.testing.assert_allclose(model.run({"x": x, "w": w})["y"], expected, 1e-5, 1e-6, strict=True)
