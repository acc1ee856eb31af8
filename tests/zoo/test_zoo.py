import numpy as np
import pytest

import nbpasses as nbp
from nbpasses import zoo

NETWORKS = {
    "teaching": zoo.teaching,
    "mobilenet_v2": lambda **options: zoo.mobilenet_v2(64, **options),
    "resnet18": lambda **options: zoo.resnet((48, 33), depth=18, channels=16, **options),
    "resnet50": lambda **options: zoo.resnet(32, channels=16, **options),
    "unet": lambda **options: zoo.unet(32, channels=8, **options),
    "transformer": lambda **options: zoo.transformer(9, width=32, **options),
    "vit": lambda **options: zoo.vit(32, width=24, **options),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_outputs_are_seeded_of_moderate_size_and_follow_the_input(name):
    graph = NETWORKS[name](batch=2)
    nbp.verify(graph)
    feeds = zoo.sample_inputs(graph)
    y = nbp.interpret(graph, feeds)["y"]
    assert 0.05 < np.abs(y).max() < 100
    assert np.abs(y[0] - y[1]).max() > 0.02 * np.abs(y).max()
    np.testing.assert_array_equal(nbp.interpret(NETWORKS[name](batch=2), feeds)["y"], y)
    assert not np.allclose(nbp.interpret(NETWORKS[name](batch=2, seed=1), feeds)["y"], y)


def test_networks_have_their_published_sizes():
    def parameters(graph):
        # Published counts leave out the running statistics, the last two operands of a batch norm.
        norms = sum(node.inputs[1].size for node in graph.nodes if node.op == "batch_norm")
        return sum(value.size for value in graph.weights) - 2 * norms

    assert len(zoo.teaching()) == 10
    assert parameters(zoo.mobilenet_v2()) == 3_504_872
    assert parameters(zoo.resnet()) == 25_557_032


def test_sample_indices_stay_inside_their_table():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.weight(np.ones((7, 2)))[b.input("ids", (200,), "int64")])
    assert set(zoo.sample_inputs(graph)["ids"]) == set(range(7))
    with pytest.raises(nbp.Error, match="open dimensions"):
        zoo.sample_inputs(zoo.teaching(batch="n"))


def test_a_network_takes_another_size_later():
    resized, built = (
        nbp.with_shapes(zoo.teaching(), {"x": (2, 3, 8, 6)}),
        zoo.teaching((8, 6), batch=2),
    )
    feeds = zoo.sample_inputs(built)
    np.testing.assert_array_equal(
        nbp.interpret(resized, feeds)["y"], nbp.interpret(built, feeds)["y"]
    )
