import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import nbpasses as nbp
from tests.formats.onnx.models import floats, model_from, saved

PRODUCT = "g (float[3, 64] x) => (float[3, 80] y) { y = MatMul(x, w) }"
W = floats(64, 80)


def refusal(path):
    with pytest.raises(nbp.FormatError) as caught:
        nbp.load(path)
    assert str(path.parent) in str(caught.value)
    return str(caught.value)


def with_external(folder, **notes):
    model = model_from(PRODUCT)
    tensor = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=W.shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in notes.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_a_file_cut_anywhere(write):
    path = write(PRODUCT, w=W)
    whole = path.read_bytes()
    for length in [*range(1, 120), *range(120, len(whole) - 40, 997)]:
        path.write_bytes(whole[:length])
        assert "cut short" in refusal(path)


@pytest.mark.parametrize("location", ["../w.bin", "sub/../../w.bin", "link.bin", "{absolute}"])
def test_external_data_outside_the_folder(tmp_path, location):
    W.tofile(tmp_path / "w.bin")
    path = with_external(tmp_path / "model", location=location.format(absolute=tmp_path / "w.bin"))
    (path.parent / "link.bin").symlink_to(tmp_path / "w.bin")
    assert "leaves the model's folder" in refusal(path)


@pytest.mark.parametrize(
    ("content", "notes", "cause"),
    [
        (W.tobytes()[:-4], {}, "cut short"),
        (W.tobytes(), {"offset": 4}, "cut short"),
        (W.tobytes(), {"offset": -4}, "cut short"),
        (W.tobytes(), {"offset": "four"}, "does not fit"),
        (W.tobytes(), {"length": 16}, "does not fit"),
        (b"version https://git-lfs.github.com/spec/v1\n", {}, "Git LFS"),
    ],
    ids=["short", "late", "negative", "text", "length", "lfs"],
)
def test_external_data_that_does_not_match(tmp_path, content, notes, cause):
    (tmp_path / "w.bin").write_bytes(content)
    assert cause in refusal(with_external(tmp_path, location="w.bin", **notes))


@pytest.mark.parametrize("weight", [W, W[:2, :2]], ids=["large", "small"])
def test_a_tensor_with_the_wrong_amount_of_data(write, weight):
    model = model_from(PRODUCT, w=weight)
    model.graph.initializer[0].dims[0] += 1
    assert "`w` does not fit" in refusal(write(model))


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Relu(a) a = Relu(b) b = Relu(a)", "cycle: `a`"),
        ("y = Relu(y)", "cycle"),
        ("y = Relu(ghost)", "`ghost`, which nothing makes"),
        ("a = Relu(x)", "`y`, which nothing makes"),
        ("y = Relu(x) y = Abs(x)", "`y` twice"),
        ("y = Relu(x, x)", "2 inputs"),
        ('y = Add(x, "")', "`B` is missing"),
        ("y = Concat(x, x)", "`axis` is missing"),
        ('y = Softmax<axis = "last">(x)', "wrong type"),
        ("y = Softmax<axis = 7>(x)", "axis 7"),
        ("a = Constant<value_floats = [0.5]>() y = Unsqueeze(x, a)", "whole numbers"),
        ("a = Constant<value_floats = [0.0, 1.0]>() y = Clip(x, a)", "one number"),
        ("y = MatMul(x, x)", "inner dimensions"),
        ("s = Constant<value_ints = [1000000000, 1000000000]>() y = ConstantOfShape(s)", "limit"),
    ],
)
def test_a_broken_graph(write, nodes, cause):
    assert cause in refusal(write(f"g (float[3, 4] x) => (float[3, 4] y) {{ {nodes} }}"))


def test_a_declared_tensor_past_the_limit(write):
    assert "limit" in refusal(write("g (float[4000000, 4000000] x) => (float[] y) { y = Relu(x) }"))


def test_an_opset_from_the_future(write):
    assert "opset 99" in refusal(write(PRODUCT, opset=99, w=W))


def functions(bodies):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    texts = [f"{header} F{index} (x) => (y) {{ {body} }}" for index, body in enumerate(bodies)]
    return "g (float[3] x) => (float[3] y) { y = local.F0(x) }" + "\n".join(texts)


def test_a_function_that_calls_itself(write):
    assert "calls itself" in refusal(write(functions(["y = local.F0(x)"])))


def test_functions_that_multiply_past_the_limit(write):
    bodies = [
        " ".join(f"{name} = local.F{level + 1}(x)" for name in "abcdy") for level in range(14)
    ]
    assert "limit of 1,000,000 ops" in refusal(write(functions([*bodies, "y = Relu(x)"])))


def test_nesting_past_the_limit(tmp_path):
    result = [helper.make_empty_tensor_value_info("y")]
    leaf = graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "leaf", [], result)
    for _ in range(20):
        node = helper.make_node("If", ["c"], ["y"], then_branch=graph, else_branch=leaf)
        graph = helper.make_graph([node], "level", [], result)
    model = model_from("g (bool c, float[3] x) => (float[3] y) { }")
    model.graph.node.extend(graph.node)
    assert "nested past the limit" in refusal(saved(model, tmp_path))


def test_a_tensor_file_is_not_a_model(tmp_path):
    onnx.save_tensor(onnx.numpy_helper.from_array(np.arange(9)), tmp_path / "input.onnx")
    assert "not an ONNX model" in refusal(tmp_path / "input.onnx")
