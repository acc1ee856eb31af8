import nbpasses as nbp
from nbpasses.analysis import variable_bytes


def paddle_example():
    b = nbp.GraphBuilder()
    a = b.input("a", (2, 2))
    d = b.add(b.assign(a, name="b"), b.assign(a, name="c"), name="d")
    return b.build(b.assign(d, name="e"))


def table(graph):
    return [tuple("".join(sorted(names)) for names in row[1:]) for row in nbp.Liveness(graph)]


def test_paddles_known_answer():
    assert table(paddle_example()) == [
        ("a", "b", "a", "ab"),
        ("a", "c", "ab", "bc"),
        ("bc", "d", "bc", "d"),
        ("d", "e", "d", ""),
    ]


def test_bytes_leave_out_inputs_and_outputs():
    graph = paddle_example()
    assert nbp.Liveness(graph).live_bytes == [16, 32, 48, 16]
    assert variable_bytes(graph) == 48
    assert repr(nbp.Liveness(graph)).splitlines()[:2] == [
        "<Liveness: 4 ops, at most 48 B live>",
        "  b: {a} -> {a, b}",
    ]


def test_a_shared_variable_is_dead_between_its_versions():
    b = nbp.GraphBuilder()
    value = b.input("x", (4,))
    for name in "abcde":
        value = b.tanh(value, name=name)
    graph = b.build(value)
    graph.nodes[3].output.storage = "a"
    assert [row[3] for row in table(graph)] == ["a", "b", "c", "a", ""]
    assert nbp.Liveness(graph).live_bytes == [16, 32, 32, 32, 16]
    assert variable_bytes(graph) == 48
