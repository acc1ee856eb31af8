"""Real ONNX files against ONNX Runtime."""

import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import nbpasses as nbp
from benchmarks import accuracy, engines, inputs, models
from nbpasses.memory.schedule.slicing import independence

TOKENS = [(3, 70), (1, 9)]
IMAGES = [(1, 3, 224, 224), (2, 3, 224, 224)]
CASES = {
    ("minilm", "onnx"): [(8, 256), (1, 9)],
    ("det", "onnx"): [(1, 3, 320, 448), (2, 3, 96, 64)],
    ("rec", "onnx"): [(6, 3, 48, 320), (1, 3, 48, 104)],
    ("cls", "onnx"): [(6, 3, 48, 192), (1, 3, 48, 100)],
    ("shufflenet_v2", "onnx"): IMAGES,
    ("mobilenet_v3", "onnx"): [(1, 3, 224, 224), (2, 3, 97, 131)],
    ("vit", "onnx"): IMAGES,
    ("vit", "onnx-dynamo"): IMAGES,
    ("distilgpt2", "onnx"): TOKENS,
    ("distilgpt2", "onnx-dynamo"): TOKENS,
}
LAYERS = {"minilm": 6, "vit": 12, "distilgpt2": 6, "rec": 2}


@pytest.mark.parametrize(("name", "form"), CASES)
def test_two_shapes(name, form):
    path = models.path(name, form)
    graph, oracle = nbp.load(path), engines.oracle(path)
    model = nbp.compile(graph)
    for shape in CASES[name, form]:
        feed = inputs.make(name, shape)
        expected = oracle(feed)
        assert accuracy.error(model.run(feed), expected) < accuracy.LIMIT
    assert accuracy.error(nbp.interpret(graph, feed), expected) < accuracy.LIMIT


@pytest.mark.parametrize(
    ("name", "form"), [("rec", "pdmodel"), *(case for case in CASES if case[0] in LAYERS)]
)
def test_the_passes_leave_whole_layers_and_independent_items(name, form):
    shape = max(CASES.get((name, form), CASES["rec", "onnx"]))
    graph = nbp.load(models.path(name, form), shapes=inputs.shapes(inputs.make(name, shape)))
    rewrites = [each for each in nbp.DfgPassManager().passes if each.before_shapes]
    graph = nbp.DfgPassManager(rewrites).run(graph).graph
    counts = graph.op_counts()
    assert counts["attention"] == LAYERS[name]
    assert not counts.keys() & {"shape", "mean", "erf", "tanh", "pow", "sigmoid", "gather_nd"}
    follows_inputs = set(graph.inputs)
    for node in graph.nodes:
        if not follows_inputs.isdisjoint(node.inputs):
            follows_inputs.update(node.outputs)
    assert not [node for node in independence(graph).refusals if node.output in follows_inputs]


@pytest.mark.parametrize("name", ["shufflenet_v2", "minilm"])
def test_a_half_precision_copy_runs_on_kernels(name, tmp_path):
    half = convert_float_to_float16(onnx.load(models.path(name, "onnx")), keep_io_types=True)
    onnx.save(half, path := tmp_path / "half.onnx")
    feed = inputs.make(name, (1, 24) if name == "minilm" else None)
    model = nbp.compile(nbp.load(path), threads=1)
    # ONNX Runtime rounds to half precision after a few ops; we do so after none.
    assert accuracy.error(model.run(feed), engines.oracle(path)(feed)) < 5e-3
    assert not any(step.allocates and step.flops > 1e5 for step in model.plan.map.steps)
