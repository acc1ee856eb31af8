"""A user's pass that goes wrong is named, with its line and its op."""

import ast
import sys

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.passes import DEFAULT_PIPELINE


def failure(*passes):
    with pytest.raises(nbp.PassError) as caught:
        nbp.DfgPassManager(passes).run(nbp.zoo.teaching())
    return str(caught.value)


def on_graph(graph):
    for each in graph.nodes:
        if each.op == "pool2d":
            each.attrs["window"]


def on_node(node):
    if node.op == "pool2d":
        node.attrs["window"]


def on_match(graph, record):
    pool = nbp.GraphPatternDetector("y = pool2d(x)")
    pool.apply(graph, lambda match: match["window"], record)


@pytest.mark.parametrize(("function", "offset"), [(on_graph, 3), (on_node, 2), (on_match, 2)])
def test_an_error_names_the_pass_the_line_and_the_op(function, offset):
    message = failure(function)
    assert message.startswith(f"`{function.__name__}` failed")
    assert f"line {function.__code__.co_firstlineno + offset}," in message
    assert '["window"]' in message and "`pool` (pool2d)" in message


def test_the_node_manager_blames_the_member_once():
    with pytest.raises(nbp.PassError) as caught:
        nbp.NodePassManager([on_node]).run(nbp.zoo.teaching())
    assert str(caught.value) == failure(on_node)


def test_exiting_is_an_error():
    assert "SystemExit: 3" in failure(lambda graph: sys.exit(3))


@pytest.mark.parametrize("op", ["conv2d", "pool2d", "relu"])
def test_a_misspelt_attribute_is_blamed_on_the_pass_that_set_it(op):
    def misspell(node):
        if node.op == op:
            node.attrs["strides"] = (1, 1)

    message = failure(misspell, *DEFAULT_PIPELINE)
    assert message.startswith("`misspell`") and "strides" in message


def test_notes_are_text():
    def refuse(graph, record):
        record.refused(graph.nodes[0], KeyError("why"))

    result = nbp.DfgPassManager([refuse]).run(nbp.zoo.teaching())
    assert result.about("stem")[0][1].text == "'why'"
    assert "a note is about a node" in failure(lambda graph, record: record.did("stem", "x"))


def required(graph, *, limit):
    pass


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (("recompute_pass", {"extra_work": "much"}), "must be a number"),
        (("stream_pass", {"skip": 5}), "must be a list of names"),
        (("stream_pass", {"skip": [None]}), "must be a list of names"),
        (("slice_heads_pass", {"groups": [1]}), "must be a whole number"),
        (("stream_pass", {"skips": ()}), "has no option `skips`"),
        (required, "needs a value for its option `limit`"),
    ],
)
def test_bad_options(entry, message):
    assert message in failure(entry)


def test_options_may_be_dicts_and_arrays():
    seen = []

    def tabled(graph, table={"a": 1}, scale=np.ones(2)):  # noqa: B006, B008
        seen.append((table, scale.sum()))

    result = nbp.DfgPassManager([(tabled, {"table": {"b": 2}})]).run(nbp.zoo.teaching())
    assert seen == [({"b": 2}, 2)] and "(tabled, {'table': {'b': 2}})" in result.code


def test_the_code_of_a_lambda_is_its_source():
    manager = nbp.DfgPassManager([lambda graph: None, lambda node: node.hints.update(seen=1)])
    rebuilt = eval(manager.code, {"nbp": nbp})
    assert all(node.hints["seen"] for node in rebuilt.run(nbp.zoo.teaching()).graph.nodes)
    assert "lambda graph: None" in manager.code
    ast.parse(rebuilt.code)  # These lambdas have no source.
