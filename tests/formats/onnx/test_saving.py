"""What `save` writes, as ONNX's checker and our own reader see it. tests/peers runs it."""

import pickle
import shutil

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import nbpasses as nbp
from nbpasses.formats.onnx.writer import file as writer_file
from nbpasses.formats.onnx.writer.lowering import LOWERINGS
from nbpasses.ir import DerivedWeight
from nbpasses.ir.narrow import NarrowWeight
from nbpasses.ops import OPS, narrow
from nbpasses.ops.registry import is_builtin
from tests.formats.onnx.models import floats, model_from, saved
from tests.memory.plans import kernels_of
from tests.support import decoders
from tests.support.checks import assert_close
from tests.support.narrow import narrow_weight

X = {"x": floats(3, 200)}


def dense(seed=0):
    text = "net (float[batch, 200] x) => (float[rows, 100] y) { t = MatMul(x, w) y = Relu(t) }"
    return model_from(text, w=floats(200, 100, seed=seed))


def checked(graph, path):
    assert nbp.save(graph, path) == path
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_every_built_in_op_has_a_writer():
    undone = {name for name, op in OPS.items() if op.reference.__module__ == narrow.__name__}
    builtin = {name for name, op in OPS.items() if is_builtin(op)}
    assert builtin - undone - LOWERINGS.keys() == {"pack_rows", "unpack_rows"}  # An int8 cache's.


def test_open_dimensions_metadata_and_scopes_are_kept(tmp_path):
    model = dense()
    model.producer_name, model.model_version, model.doc_string = "maker", 3, "What it does"
    model.graph.node[0].name = "/head/linear/MatMul"
    onnx.helper.set_model_props(model, {"labels": "cat,dög"})
    graph = nbp.load(model)
    written = checked(nbp.DfgPassManager().run(graph).graph, tmp_path / "out.onnx")
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
    again = nbp.load(tmp_path / "out.onnx")
    assert again.attrs["metadata"] == graph.attrs["metadata"]
    assert again.nodes[0].scope == "head/linear"
    assert_close(nbp.interpret(again, X), nbp.interpret(graph, X))


def test_an_output_that_has_changed_does_not_keep_the_files_labels(tmp_path):
    graph = nbp.load(
        model_from(
            """g (float[batch, past] past_x, float[batch, new] x)
            => (float[batch, total] present_x, float[batch, new] y)
            { present_x = Concat<axis = 1>(past_x, x)  y = Relu(x) }"""
        )
    )
    changed = nbp.with_outputs(nbp.with_state(graph, "auto"), {"y": np.s_[:, 1:]})
    labels = {
        output.name: [dim.dim_param for dim in output.type.tensor_type.shape.dim]
        for output in checked(changed, tmp_path / "out.onnx").graph.output
    }
    assert labels == {"y": ["batch", ""], "present_x": ["", "batch"]}


def test_a_saved_merged_decoder_still_has_its_cache_flag_taken_over(tmp_path):
    checked(decoders.merged_decoder(), tmp_path / "out.onnx")
    carried = nbp.with_state(nbp.load(tmp_path / "out.onnx"), "auto")
    assert "use_cache_branch" not in [value.name for value in carried.inputs]


def test_a_result_is_not_taken_for_its_graph(tmp_path):
    with pytest.raises(nbp.InputError, match=r"not a PassResult: give its `\.graph`"):
        nbp.save(nbp.DfgPassManager([]).run(nbp.load(dense())), tmp_path / "out.onnx")


def test_outputs_may_be_inputs_weights_and_each_other(tmp_path):
    b = nbp.GraphBuilder()
    x = b.input("x", (3, 200))
    graph = b.build(x=x, same=x, first=(y := b.relu(x)), second=y)
    graph.set_output("fixed", graph.add_weight("w", floats(5)))
    checked(graph, tmp_path / "out.onnx")
    assert_close(nbp.interpret(nbp.load(tmp_path / "out.onnx"), X), nbp.interpret(graph, X))


def test_only_the_suffix_chooses_onnx(tmp_path):
    graph = nbp.load(dense())
    assert nbp.save(graph, tmp_path / "net").name == "net.pdmodel"
    assert nbp.save(graph, f"{tmp_path}/folder.onnx/").name == "inference.pdmodel"
    checked(nbp.Program.load(tmp_path / "net"), tmp_path / "new" / "NET.ONNX")


@pytest.mark.parametrize("external", [False, True])
def test_a_graph_is_saved_over_its_own_file(tmp_path, external):
    options = {"save_as_external_data": True, "location": "model.onnx.data"} if external else {}
    path = saved(dense(), tmp_path, **options)
    graph, names = nbp.load(path), files_in(tmp_path).keys()
    expected = nbp.interpret(graph, X)
    for _ in range(2):
        checked(graph, path)
        assert files_in(tmp_path).keys() == names
    assert (path.stat().st_size < 1000) == external
    for each in (graph, nbp.load(path)):
        assert_close(nbp.interpret(each, X), expected, 0)


@pytest.mark.parametrize("keep", [shutil.copy, shutil.move])
def test_the_weights_of_another_model_are_not_replaced(tmp_path, keep):
    options = {"save_as_external_data": True, "location": "model.onnx.data"}
    (tmp_path / "other").mkdir()
    path, other = (
        saved(dense(i), tmp_path / own, **options) for i, own in enumerate(("", "other"))
    )
    keep(path, tmp_path / "backup.onnx")
    checked(nbp.load(other), path)
    for file, seed in ((tmp_path / "backup.onnx", 0), (path, 1)):
        assert_close(nbp.interpret(nbp.load(file), X), nbp.interpret(nbp.load(dense(seed)), X), 0)


def test_weights_past_the_limit_of_protobuf_get_their_own_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_file, "MAX_PROGRAM_BYTES", 50_000)
    written = checked(nbp.load(dense()), tmp_path / "out.onnx")
    assert files_in(tmp_path).keys() == {"out.onnx", "out.onnx.data"}
    assert written.graph.initializer[0].raw_data == floats(200, 100).tobytes()


def _full_disk(array):
    raise OSError(28, "No space left on device")


def test_a_failed_save_loses_nothing(tmp_path):
    path = saved(dense(), tmp_path, save_as_external_data=True, location="model.onnx.data")
    graph, before = nbp.load(path), files_in(tmp_path)
    (value,) = graph.weights
    value.weight = DerivedWeight(value.dtype, value.shape, _full_disk, value.weight)
    with pytest.raises(nbp.FormatError, match=r"cannot write .*model\.onnx: No space"):
        nbp.save(graph, path)
    assert files_in(tmp_path) == before


def test_ops_with_no_form_are_refused_together(tmp_path, monkeypatch):
    monkeypatch.setitem(OPS, "mine", nbp.ops.Op("mine", lambda x: x, lambda x: x.shape))
    monkeypatch.setitem(OPS, "tan", nbp.ops.Op("tan", lambda x: x, lambda x: x.shape))
    b = nbp.GraphBuilder()
    with pytest.raises(nbp.UnsupportedError, match=r"mine, no ONNX op.*tan, no ONNX op"):
        nbp.save(b.build(y=b.op("tan", b.op("mine", b.input("x", (2,))))), tmp_path / "out.onnx")
    assert not files_in(tmp_path)


def test_an_opaque_op_is_written_back_unchanged(tmp_path):
    text = """g (float[n, 4] x, string[2] words) => (float[n, 4] y, string[2] same)
        <float[n, 4] u> {
            t = Relu(x)
            u, , spare = local.Thing <sizes = [1, 2], table = float[2] {1, 2}> (t, , w)
            y = Neg(u)
            same = Identity(words)
        }"""
    eighths = floats(5000).astype(ml_dtypes.float8_e4m3fn)
    model = model_from(text, w=eighths)
    graph = nbp.DfgPassManager().run(nbp.load(saved(model, tmp_path))).graph
    written = checked(pickle.loads(pickle.dumps(graph)), tmp_path / "out.onnx")
    (thing,) = (node for node in written.graph.node if node.domain)
    thing.ClearField("name")
    assert thing == model.graph.node[1]
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
    assert model.graph.initializer[0] in written.graph.initializer
    assert {entry.domain: entry.version for entry in written.opset_import}["local"] == 1


OPAQUE = {
    "a loop of sequences, from an earlier opset": (
        13,
        """g (float[3, 200] x, int64 n) => (float[?, 200] y) {
            t = Relu(x) none = SequenceEmpty() yes = Constant <value = bool {1}> ()
            all = Loop(n, yes, none) <
            body = b (int64 i, bool c, seq(float) s) => (bool d, seq(float) r) {
                d = Identity(c) m = ReduceMean <axes = [0]> (t)
                v = Mul(m, w) r = SequenceInsert(s, v)
            }>
            y = ConcatFromSequence <axis = 0> (all)
        }""",
    ),
    "in a function": (
        18,
        """g (float[3, 200] x, int64 n) => (float[3, 200] y) { y = local.F <level = 2> (x) }
        <domain: "local", opset_import: ["": 18]>
        F <level> (x) => (y) { e = Cast <to: int = @level> (x)
            q = Cast <to = 17> (e) y = Cast <to = 1> (q) }""",
    ),
}


@pytest.mark.parametrize("name", OPAQUE)
def test_opaque_standard_ops_keep_their_meaning(tmp_path, name):
    model, feeds = model_from(*OPAQUE[name][::-1], w=floats(200)), X | {"n": np.array(2)}
    feeds["x"] = np.abs(feeds["x"]) * 40
    graph = nbp.load(model)
    assert any(node.op not in OPS for node in graph.nodes)
    written = checked(graph, tmp_path / "out.onnx")
    actual, expected = (ReferenceEvaluator(each).run(None, feeds) for each in (written, model))
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("float16", {}),
        ("bfloat16", {"arithmetic": "bfloat16"}),
        ("int8", {"arithmetic": "int8", "row_block": 64}),
        ("uint8", {"block": 32, "scales": "float16"}),
        ("int4", {"block": 32, "arithmetic": "int16"}),
        ("uint4", {}),
    ],
)
def test_narrow_weights_stay_narrow(tmp_path, format, options):
    weight, b = narrow_weight((101, 200), format, 1, **options), nbp.GraphBuilder()
    matrix = b.weight(weight)
    graph = b.build(y=b.matmul(b.input("x", ("n", 200)), matrix, transpose_y=True))
    for each in (graph, nbp.DfgPassManager().run(nbp.with_shapes(graph, {"n": 64})).graph):
        checked(each, path := tmp_path / "out.onnx")
        assert path.stat().st_size < weight.stored_bytes + 2500
        (value,) = nbp.DfgPassManager(["constant_folding_pass"]).run(nbp.load(path)).graph.weights
        assert isinstance(value.weight, NarrowWeight)
        for name in ("format", "arithmetic", "block", "row_block"):
            assert getattr(value.weight, name) == getattr(weight, name)
        np.testing.assert_array_equal(value.weight.array(), weight.array().T)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_a_convolution_with_one_block_of_channels_stays_narrow(tmp_path, weights):
    b = nbp.GraphBuilder()
    graph = b.build(y=b.conv2d(b.input("x", (1, 24, 8, 8)), floats(64, 24, 3, 3)))
    result = nbp.quantize(graph, weights=weights)
    checked(result.graph, path := tmp_path / "out.onnx")
    assert path.stat().st_size < 1.25 * result.weights_bytes
    plan = nbp.compile(nbp.load(path), threads=1).plan
    assert "narrow_conv" in kernels_of(plan)


def biased_by_distance(b):
    x = b.input("x", (1, 2, 96, 16))
    return b.attention(x, x, x, b.weight(np.zeros((), np.float32)), floats(2, 191))


@pytest.mark.parametrize(
    "make",
    [
        biased_by_distance,
        lambda b: b.layer_norm(b.exp(b.layer_norm(b.input("x", (2, 9000))))),
        lambda b: b.pool2d(
            b.input("x", (1, 8, 7, 7)),
            kernel=64,
            stride=64,
            mode="avg",
            ceil_mode=True,
            count_padding=True,
        ),
    ],
)
def test_what_is_read_back_takes_no_more_memory(tmp_path, make):
    b = nbp.GraphBuilder()
    graph = b.build(y=make(b))
    checked(graph, path := tmp_path / "out.onnx")
    assert path.stat().st_size < 8000
    again, feeds = nbp.load(path), nbp.zoo.sample_inputs(graph)
    assert_close(nbp.interpret(again, feeds), nbp.interpret(graph, feeds))
    before, after = (nbp.DfgPassManager().run(each).graph for each in (graph, again))
    assert after.op_counts() == before.op_counts()
