import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ir import Fused
from nbpasses.ops import constant, emit, flops, overwritable, unfuse


def node_of(op, *shapes, **attrs):
    graph = nbp.Graph()
    return emit(graph, op, [graph.add_input("x", np.float32, shape) for shape in shapes], attrs)


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "expected"),
    [
        ("add", [("n", 1), (4,)], {}, ("n", 4)),
        ("add", [("n",), ("m",)], {}, ("?",)),
        ("add", [("n",), (3,)], {}, (3,)),
        ("relu", [None], {}, None),
        ("reshape", [("n", 4, 6)], {"shape": (0, -1)}, ("n", 24)),
        ("reshape", [None], {"shape": (0, 5, -1)}, ("?", 5, "?")),
        ("conv2d", [("n", 3, "h", 9), (8, 3, 3, 3)], {"stride": (2, 2)}, ("n", 8, "?", 4)),
        (
            "pool2d",
            [(1, 1, 5, 5)],
            {"kernel": (2, 2), "stride": (2, 2), "ceil_mode": True},
            (1, 1, 3, 3),
        ),
        ("matmul", [("n", 1, 2, 3), (5, 3, 4)], {}, ("n", 5, 2, 4)),
        ("matmul", [(3,), (3,)], {}, ()),
        ("einsum", [("n", 2, 3), (3, 4)], {"equation": "...j,jk"}, ("n", 2, 4)),
        ("nonzero", [(2, 3)], {}, ("?", 2)),
        ("arange", [], {"start": 5, "end": -2, "step": -3}, (3,)),
    ],
)
def test_shapes(op, shapes, attrs, expected):
    assert node_of(op, *shapes, **attrs).output.shape == expected


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "cause"),
    [
        ("add", [(2,), (3,)], {}, "do not broadcast"),
        ("reshape", [(2, 3)], {"shape": (4, -1)}, "do not fill"),
        ("conv2d", [(1, 4, 8, 8), (8, 3, 3, 3)], {}, "channels"),
        ("conv2d", [(1, 3, 2, 2), (8, 3, 3, 3)], {}, "does not fit"),
        ("softmax", [(2, 3)], {"axis": 2}, "out of range"),
        ("topk", [(2, 3)], {"k": 4}, "4 of 3"),
        ("gather", [(2, 3), (1,)], {}, "must be integers"),
        ("rellu", [(1,)], {}, "did you mean relu"),
        ("relu", [(1,)], {"alpha": 1}, "alpha"),
    ],
)
def test_refusals(op, shapes, attrs, cause):
    with pytest.raises(nbp.GraphError, match=cause):
        node_of(op, *shapes, **attrs)


def flattening():
    """`x.reshape(x.shape[0], -1)`, and positions up to `x.shape[1]`."""
    graph = nbp.Graph()
    x = graph.add_input("x", np.float32, ("batch", "length", 2))
    shape = emit(graph, "shape", [x]).output
    batch, length = emit(graph, "split", [shape], {"sections": (1, 1, 1)}).outputs[:2]
    target = emit(graph, "concat", [batch, graph.add_weight("rest", [-1])]).output
    graph.set_output("y", emit(graph, "reshape", [x], {"shape": target}).output)
    graph.set_output("positions", emit(graph, "arange", [], {"end": length}).output)
    graph.set_output("target", target)
    return graph


def test_shape_arithmetic_carries_labels_and_then_numbers():
    graph = flattening()
    assert [v.shape for v in graph.outputs.values()] == [("batch", "?"), ("length",), (2,)]
    assert constant(graph.outputs["target"]) is None
    bound = nbp.with_shapes(graph, {"batch": 3, "length": 5})
    assert [v.shape for v in bound.outputs.values()] == [(3, 10), (5,), (2,)]
    assert constant(bound.outputs["target"]).tolist() == [3, -1]
    assert nbp.with_shapes(bound, {"x": [4, 1, 2]}).outputs["y"].shape == (4, 2)
    assert graph.inputs[0].shape == ("batch", "length", 2)


@pytest.mark.parametrize(
    "shapes", [{"z": 1}, {"x": (1, 2)}, {"x": (1, 2, 3)}, {"x": 3}, {"batch": 1.5}, [(1, 2, 2)]]
)
def test_bad_shapes(shapes):
    with pytest.raises(nbp.InputError):
        nbp.with_shapes(flattening(), shapes)


def test_an_operand_that_may_be_broadcast_is_never_overwritten():
    def allowed(*shapes):
        node = node_of("add", *shapes)
        return [node.inputs.index(value) for value in overwritable(node)]

    assert allowed((3, 4), (3, 4)) == [0, 1]
    assert allowed((1, 4), (3, 4)) == [1]
    assert allowed(("n", 4), ("n", 4)) == []
    assert allowed(("n", 4), (4,)) == [0]


def test_flops():
    assert flops(node_of("conv2d", (1, 4, 5, 5), (6, 2, 3, 3), groups=2)) == 2 * 6 * 9 * 18
    assert flops(node_of("matmul", (2, 3, 4), (4, 5))) == 2 * 30 * 4
    assert flops(node_of("transpose", (2, 3), perm=(1, 0))) == 0


def test_fused_steps_give_the_same_numbers_unfused():
    graph = nbp.Graph()
    x, y = (graph.add_input(name, np.float32, (3,)) for name in "xy")
    post = [(Fused("subtract", binary=True, swapped=True), y), (Fused("clip", {"min": 0}), None)]
    graph.set_output("z", emit(graph, "square", [x], epilogue=post).output)
    feeds = {"x": [1.0, 2.0, 3.0], "y": [5.0, 5.0, 5.0]}
    assert nbp.interpret(graph, feeds)["z"].tolist() == [4, 1, 0]
    unfuse(graph)
    nbp.verify(graph)
    assert [node.label for node in graph.nodes] == ["square", "subtract", "clip"]
    assert nbp.interpret(graph, feeds)["z"].tolist() == [4, 1, 0]


def test_the_verifier_checks_types_and_storage():
    graph = nbp.Graph()
    x = graph.add_input("x", np.float32, (3,))
    a = emit(graph, "relu", [x], name="a").output
    b = emit(graph, "exp", [a], name="b").output
    graph.set_output("y", emit(graph, "add", [a, b], name="c").output)
    b.storage = "a"
    with pytest.raises(nbp.GraphError, match="`b` writes `b` over `a`, which `c` reads later"):
        nbp.verify(graph)
    b.storage, a.storage = "b", "x"
    with pytest.raises(nbp.GraphError, match="is an input"):
        nbp.verify(graph)
    a.storage, b.shape = "a", (4,)
    with pytest.raises(nbp.ShapeError, match=r"declared float32\[4\]"):
        nbp.verify(graph)


@pytest.mark.parametrize("index", [3, -4, 2**40])
def test_an_index_out_of_range_is_an_input_error(index):
    graph = nbp.Graph()
    operands = [graph.add_weight("table", np.ones((3, 2))), graph.add_input("ids", np.int64, (1,))]
    graph.set_output("y", emit(graph, "gather", operands, name="embed").output)
    with pytest.raises(nbp.InputError, match="`embed`"):
        nbp.interpret(graph, {"ids": [index]})
