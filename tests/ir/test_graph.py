import pickle

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ops import emit


def diamond():
    graph = nbp.Graph("diamond")
    x = graph.add_input("x", np.float32, ("batch", 3))
    w = graph.add_weight("w", np.arange(3, dtype=np.float32))
    a = emit(graph, "relu", [x], name="a").output
    b = emit(graph, "multiply", [a, w], name="b").output
    graph.set_output("y", emit(graph, "add", [a, b], name="c").output)
    return graph


def chain(length):
    graph = nbp.Graph()
    value = graph.add_input("x", np.float32, (1,))
    for _ in range(length):
        value = emit(graph, "scale", [value], {"bias": 1.0}).output
    graph.set_output("y", value)
    return graph


def test_the_text_form():
    assert str(diamond()).splitlines() == [
        "graph diamond(x: float32[batch, 3]):",
        "  a: float32[batch, 3] = relu(x)",
        "  b: float32[batch, 3] = multiply(a, w)",
        "  c: float32[batch, 3] = add(a, b)",
        "  return y=c",
    ]
    assert repr(diamond()).startswith("<Graph diamond: x[batch, 3] -> y[batch, 3]; 3 ops, 12 ")


def test_names_are_handed_out_once():
    graph = nbp.Graph()
    names = [graph.new_value(name, np.float32, ()).name for name in ("v", "v_1", "v", "v_2")]
    assert len(set(names)) == 4
    value = graph.new_value("w", np.float32, ())
    graph.rename(value, "v")
    assert value.storage == value.name not in names


def test_a_node_in_use_cannot_be_removed():
    graph = diamond()
    with pytest.raises(nbp.GraphError, match="`b` still reads `a`"):
        graph.remove(graph.nodes[0])
    with pytest.raises(nbp.GraphError, match="the caller"):
        graph.remove(graph.nodes[2])
    nbp.verify(graph)


def test_replacing_a_value_reaches_readers_and_outputs():
    graph = diamond()
    a, b, c = graph.nodes
    graph.replace_uses(b.output, a.output)
    graph.remove(b)
    assert c.inputs == (a.output, a.output) and not graph.weights
    graph.replace_uses(c.output, a.output)
    assert dict(graph.outputs) == {"y": a.output} and not graph.is_output(c.output)


def test_order():
    graph = diamond()
    a, b, c = graph.nodes
    assert (graph.after(a), graph.last, graph.since(a)) == (b, c, [b, c])
    graph.move(c, before=b)
    with pytest.raises(nbp.GraphError, match="`c` reads `b` before `b` has made it"):
        nbp.verify(graph)
    graph.reorder([a, b, c])
    nbp.verify(graph)
    with pytest.raises(nbp.GraphError, match="each node"):
        graph.reorder([a, b, b])


def test_the_verifier_sees_links_made_by_hand():
    graph = diamond()
    graph.nodes[2].inputs = (graph.inputs[0], graph.inputs[0])
    with pytest.raises(nbp.GraphError, match="set_inputs"):
        nbp.verify(graph)
    graph.set_inputs(graph.nodes[2], [diamond().inputs[0]] * 2)
    with pytest.raises(nbp.GraphError, match="nothing in this graph makes"):
        nbp.verify(graph)


def test_a_copy_shares_only_weights():
    graph = diamond()
    before, twin = str(graph), graph.copy()
    assert str(twin) == before and twin.weights[0].weight is graph.weights[0].weight
    twin.nodes[0].attrs["changed"] = True
    twin.nodes[0].hints["changed"] = True
    twin.nodes[1].output.storage = "a"
    assert str(graph) == before and not graph.nodes[0].hints


def test_extracting_nodes():
    graph = diamond()
    a, b, _ = graph.nodes
    part = graph.extract([b], [a.output], [b.output])
    result = nbp.interpret(part, {"a": np.ones((1, 3))})
    np.testing.assert_array_equal(result["b"], [[0, 1, 2]])


def test_a_long_graph_is_copied_and_pickled_without_recursion():
    graph = pickle.loads(pickle.dumps(chain(1500).copy()))
    nbp.verify(graph)
    assert nbp.interpret(graph, {"x": [0.0]})["y"] == 1500


def test_dims_refuses_an_unknown_shape():
    with pytest.raises(nbp.ShapeError, match=r"`x` has the unknown shape \[batch, 3\]"):
        _ = diamond().inputs[0].dims
