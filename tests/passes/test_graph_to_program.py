import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.formats.paddle.blocks import Variable
from tests.formats.paddle.graphs import X, control_feeds, control_graph, op, program

REUSED_NAME = (
    op("relu", "t", X="x"),
    op("sigmoid", "s", X="x"),
    op("exp", "u", X="t"),
    op("tanh", "t", X="x"),
    op("sum", "y", X="u t s"),
)


def run(graph, *passes):
    return nbp.DfgPassManager(passes).run(graph)


def test_cleaning_removes_the_control_variables_and_counts_the_ops():
    graph = program(*REUSED_NAME).to_graph()
    result = run(graph, "infer_clean_graph_pass")
    assert len(graph.attrs["control_vars"]) == 2 and "control_vars" not in result.graph.attrs
    assert result.graph.attrs["op_count"] == 6
    assert "__control_var@1" in result[0].record.actions[1].text
    assert not run(result.graph, "infer_clean_graph_pass").changed


@pytest.mark.parametrize(
    ("sort", "order"), [("TS", "relu sigmoid exp tanh"), ("TDFS", "relu exp tanh sigmoid")]
)
def test_no_sort_reorders_the_writes_to_a_reused_name(sort, order):
    graph = program(*REUSED_NAME).to_graph()
    written = run(
        graph, "infer_clean_graph_pass", ("graph_to_program_pass", {"sort": sort})
    ).program
    kinds = [each.type for each in written.blocks[0].ops]
    assert [kind for kind in kinds if kind in order.split()] == order.split()
    assert kinds.count("elementwise_add") == 2
    expected = np.exp(np.maximum(X, 0)) + np.tanh(X) + 1 / (1 + np.exp(-X))
    np.testing.assert_allclose(
        nbp.interpret(written.to_graph(), {"x": X})["y"], expected, rtol=1e-6
    )


def test_only_variables_that_no_op_uses_can_be_removed():
    idle = [Variable(name, np.dtype("float32"), (2,)) for name in ("kept", "gone")]
    graph = program(*REUSED_NAME, declare=idle).to_graph()
    graph.attrs["variables_to_remove"] = {"gone"}
    result = run(graph, ("graph_to_program_pass", {"variables_to_remove": ["u"]}))
    variables = result.program.blocks[0].variables
    assert "kept" in variables and "u" in variables and "gone" not in variables
    assert [note.text for note in result[0].record.refusals] == [
        "`u` stays declared: an op still uses it"
    ]


def test_pool_reuse_reaches_the_program_and_its_blocks():
    graph = control_graph()
    written = run(graph, "memory_optimize_pass", "graph_to_program_pass").program
    assert len(written.used_names) < len(nbp.Program.from_graph(graph).used_names)
    assert written.used_names == {name for block in written.blocks for name in block.variables}
    for feed in control_feeds():
        actual = nbp.interpret(written.to_graph(), feed)
        np.testing.assert_allclose(actual["y"], nbp.interpret(graph, feed)["y"], rtol=1e-5)


def test_a_graph_that_paddle_cannot_hold_is_refused_by_name():
    b = nbp.GraphBuilder()
    result = run(b.build(y=b.cumprod(b.input("x", (3,)))), "graph_to_program_pass")
    with pytest.raises(nbp.PassError, match="cumprod"):
        _ = result.program
