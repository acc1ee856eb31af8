"""The arenas of real networks, with default options on one thread."""

from collections import Counter

import pytest

import nbpasses as nbp
from benchmarks import accuracy, engines, inputs, models, survey

MIB = 2**20
IMAGE = (1, 3, 224, 224)
# Half or less of the better of the live-size bound and the most frugal other runtime.
TARGETS = [
    ("det", (1, 3, 960, 960), 20),
    ("det", (1, 3, 2560, 1920), 105),
    ("rec", (6, 3, 48, 320), 2.8),
    ("resnet50", IMAGE, 3.0),
    ("resnet50", (16, 3, 224, 224), 10),
    ("mobilenet_v2", IMAGE, 1.0),
    ("mobilenet_v3", IMAGE, 1.2),
    ("densenet121", IMAGE, 3.4),
    ("minilm", (8, 256), 4),
]
ELEMENTWISE = {"add", "multiply", "scale", "batch_norm", "relu", "relu6", "gelu", "sigmoid"}
VIEWS = {"reshape", "transpose", "flatten", "squeeze", "unsqueeze", "slice", "split", "expand"}


@pytest.mark.parametrize(("name", "shape", "target"), TARGETS)
def test_the_arena_meets_its_target(name, shape, target):
    feed, path = inputs.make(name, shape), models.path(name)
    model = nbp.compile(nbp.load(path, shapes=inputs.shapes(feed)), threads=1)
    assert model.plan.arena_bytes <= target * MIB
    assert [
        step.label for step in model.plan.map.steps if step.allocates and step.bytes > 1e5
    ] == []
    if shape[0] * shape[-1] < 1920:  # The oracle takes gigabytes for the others.
        assert accuracy.error(model.run(feed), engines.oracle(path)(feed)) < accuracy.LIMIT


def test_one_line_of_text_needs_half_its_bound():
    graph = nbp.load(models.path("rec"), shapes={"x": (1, 3, 48, 320)})
    assert nbp.compile(graph, threads=1).plan.arena_bytes <= live_bound(graph) / 2


def live_bound(graph):
    """The largest sum of live tensors in file order, leaving out inputs, weights and outputs.

    Views are free, and an element-wise op takes the place of an operand that it is last to read,
    which is all that fusing it could save.
    """
    reads = Counter(value for node in graph.nodes for value in node.inputs)
    home, pending, sizes, peak = {}, Counter(), {}, 0
    for node in graph.nodes:
        held = [home[value] for value in node.inputs if value in home]
        pending.subtract(held)
        for value in node.outputs:
            dying = [own for own in held if not pending[own] and sizes[own] == value.nbytes]
            if node.op in VIEWS:
                home[value] = home.get(node.inputs[0], value)
            else:
                home[value] = dying[0] if node.op in ELEMENTWISE and dying else value
            free = node.op in VIEWS or graph.is_output(value)
            sizes.setdefault(home[value], 0 if free else value.nbytes)
            pending[home[value]] += reads[value]
        peak = max(peak, sum(sizes.values()))
        sizes = {own: size for own, size in sizes.items() if pending[own]}
    return peak


def test_the_bound_of_networks_that_can_be_worked_out_by_hand():
    # The first downsampling block holds 96 channels at 112x112 and at 56x56.
    assert live_bound(nbp.zoo.mobilenet_v2()) == 4 * 96 * (112**2 + 56**2)
    # The skip, the wide tensor and its narrowing.
    assert live_bound(nbp.zoo.teaching(32)) == 4 * (16 + 64 + 16) * 32**2


@pytest.mark.parametrize("network", [nbp.zoo.unet, nbp.zoo.vit])
def test_other_networks_need_half_their_bound(network):
    graph = network()
    assert nbp.compile(graph, threads=1).plan.arena_bytes <= live_bound(graph) / 2


@pytest.mark.parametrize("name", ["swin", "segformer"])
def test_networks_that_pass_between_images_and_tokens_do_too(name):
    feed, path = inputs.make(name), models.path(name)
    graph = nbp.load(path)
    model = nbp.compile(graph, threads=1)
    assert model.plan.arena_bytes <= survey.live_bound(graph) / 2
    assert accuracy.error(model.run(feed), engines.oracle(path)(feed)) < accuracy.LIMIT
